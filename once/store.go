package once

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/redlatch/redlatch/internal/batch"
	"github.com/redlatch/redlatch/internal/engine"
	"github.com/redlatch/redlatch/scripts"
)

var errRecursive = errors.New("the job called Do with its own name, and would wait for itself")

// store is the engine.Store of one call of Do. A job that is done already counts
// as a grant of nothing, which Redis need not hear of again.
type store struct {
	engine.Spot
	ops      scripts.Once
	remember time.Duration

	doneBefore atomic.Bool // Redis has said so
	succeeded  atomic.Bool // the release is to record a success
	finishing  atomic.Bool // that release has been sent
}

func newStore(named *engine.Named, remember time.Duration) *store {
	ops := scripts.NewOnce(named.Key)
	return &store{Spot: engine.Spot{Server: named.Server(), Key: named.Key, Channel: ops.Channel}, ops: ops, remember: remember}
}

// Send implements engine.Store.
func (s *store) Send(c engine.Command, to engine.Receiver) engine.Pending {
	switch {
	case s.doneBefore.Load():
		return answer(to, nil)
	case c.Verb == engine.Count:
		return answer(to, errRecursive)
	case c.Verb == engine.Take:
		return s.Server.Send(s.ops.Take(c.Attempt.Attempt, c.Lease), c.Traits(), s.readTake, to)
	case c.Verb == engine.Renew:
		return s.Server.Send(s.ops.Renew(c.Owner, c.Lease), c.Traits(), nil, to)
	case s.succeeded.Load():
		s.finishing.Store(true)
		return s.Server.Send(s.ops.Finish(c.Owner, s.remember), batch.Confirmed|batch.Insistent, nil, to)
	}
	return s.Server.Send(s.ops.Abandon(c.Owner), batch.Insistent, nil, to)
}

func (s *store) readTake(a *engine.Answer) {
	if a.Reply != scripts.OnceDone {
		a.Verdict = scripts.ParseVerdict(a.Reply, a.Now)
		return
	}
	s.doneBefore.Store(true)
	a.Granted, a.Err = true, nil // it wrote nothing for a replica to confirm
}

// answer answers a command without asking Redis.
func answer(to engine.Receiver, err error) engine.Pending {
	to.Done(engine.Answer{Result: batch.Result{Err: err, Sent: time.Now()}, Verdict: scripts.Verdict{Granted: err == nil}})
	return answered{}
}

type answered struct{}

func (answered) Cancel() bool { return false }
