package engine

import (
	"errors"
	"time"

	"github.com/redlatch/redlatch/internal/batch"
	"github.com/redlatch/redlatch/internal/hub"
	"github.com/redlatch/redlatch/scripts"
)

// Send runs an operation whose reply is a verdict, and returns at once. If read
// is not nil, it makes the answer from a reply of some other form.
func (s *Server) Send(op scripts.Op, traits batch.Traits, read func(*Answer), to Receiver) Pending {
	r := &relay{Request: batch.Request{Op: op, Traits: traits}, read: read, to: to}
	r.Receiver = r
	s.Submit(&r.Request)
	return r
}

// relay turns a request's results into answers.
type relay struct {
	batch.Request
	read    func(*Answer)
	to      Receiver
	excused bool
}

func (r *relay) answer(result batch.Result) Answer {
	answer := Answer{Result: result}
	switch {
	case result.Reply == "":
	case r.read == nil:
		answer.Verdict = scripts.ParseVerdict(result.Reply, result.Now)
	default:
		custom := answer // only this branch should pay for an escape to the heap
		r.read(&custom)
		return custom
	}
	return answer
}

func (r *relay) Done(result batch.Result) {
	answer := r.answer(result)
	if errors.Is(answer.Err, batch.ErrUnconfirmed) && !answer.Granted {
		answer.Err = nil // a refusal needs no confirming
	}
	r.excused = result.Err != nil && answer.Err == nil // a receiver that has had no error may be reused
	r.to.Done(answer)
}

func (r *relay) Settled(result batch.Result) {
	if !r.excused {
		r.to.Settled(r.answer(result))
	}
}

// Spot is a key on a server, and the channel on which it announces changes.
type Spot struct {
	Server       *Server
	Key, Channel string
}

// Listen implements Signals.
func (s *Spot) Listen(since time.Time, wake func()) (stop func()) {
	return s.Server.Hub.ListenAsJava(s.Channel, s.Key, since, func(kind hub.Kind, _ string) {
		if kind != hub.Broken {
			wake()
		}
	})
}

// Trouble implements Signals.
func (s *Spot) Trouble() error { return s.Server.Trouble(s.Key) }

// ScriptedSource is a Source that one script operation decides.
type ScriptedSource struct {
	Spot
	Traits batch.Traits
	Op     func(scripts.Attempt) scripts.Op
	Read   func(*Answer)                 // optional, as for Server.Send
	Undo   func(scripts.Attempt, Answer) // optional
}

// Ask implements Source.
func (s *ScriptedSource) Ask(a Attempt, to Receiver) Pending {
	return s.Server.Send(s.Op(a.Attempt), s.Traits|a.traits(), s.Read, to)
}

// Withdraw implements Source.
func (s *ScriptedSource) Withdraw(a Attempt, last Answer) {
	if s.Undo != nil {
		s.Undo(a.Attempt, last)
	}
}

// LockOps builds a lock's operations, as [scripts.Lock] does.
type LockOps interface {
	Take(a scripts.Attempt, lease time.Duration) scripts.Op
	Renew(owner string, lease time.Duration) scripts.Op
	Count(owner string, delta int64, lease time.Duration) scripts.Op
	Release(owner string, lastFence int64) scripts.Op
}

// ScriptedStore is a Store on one Redis.
type ScriptedStore struct {
	Spot
	Ops LockOps
}

// Send implements Store.
func (s *ScriptedStore) Send(c Command, to Receiver) Pending {
	var op scripts.Op
	switch c.Verb {
	case Take:
		op = s.Ops.Take(c.Attempt.Attempt, c.Lease)
	case Renew:
		op = s.Ops.Renew(c.Owner, c.Lease)
	case Count:
		op = s.Ops.Count(c.Owner, c.Delta, c.Lease)
	case Release:
		op = s.Ops.Release(c.Owner, c.LastFence)
	}
	return s.Server.Send(op, c.Traits(), nil, to)
}
