package engine

import (
	"errors"
	"time"

	"github.com/redlatch/redlatch/internal/batch"
	"github.com/redlatch/redlatch/scripts"
)

const repeatEvery = 100 * time.Millisecond

// RepeatUntilConfirmed is Background for an operation that a failover must not
// lose, and that does no harm when it runs again.
func (s *Server) RepeatUntilConfirmed(op scripts.Op) {
	repetition{server: s, op: op, until: time.Now().Add(batch.UndoWithin)}.send()
}

type repetition struct {
	*giving // so that Shutdown waits for an attempt that is under way
	server  *Server
	op      scripts.Op
	until   time.Time
}

func (r repetition) send() {
	r.giving = r.server.client.newGiving()
	r.server.Send(r.op, batch.Insistent|batch.Confirmed, nil, r)
}

func (r repetition) Done(answer Answer) {
	mayBeLost := errors.Is(answer.Err, batch.ErrUnconfirmed) || errors.Is(answer.Err, batch.ErrUnreachable)
	if mayBeLost && time.Now().Before(r.until) {
		time.AfterFunc(repeatEvery, r.send)
	}
	r.giving.Done(answer)
}
