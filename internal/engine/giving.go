package engine

import (
	"context"
	"errors"
	"time"

	"github.com/redlatch/redlatch/internal/batch"
)

// giving receives the answer to something that is being given back. Shutdown
// waits for it, even if its caller no longer does.
type giving struct {
	client *Client
	gone   bool
	err    error
	done   chan struct{} // gets one value
}

func (c *Client) newGiving() *giving {
	c.active.Add(1)
	if g, ok := c.givings.Get().(*giving); ok {
		return g
	}
	return &giving{client: c, done: make(chan struct{}, 1)}
}

func (g *giving) Done(answer Answer) {
	g.gone, g.err = answer.Gone, Unknown(answer.Result)
	if !answer.MayHaveRun && errors.Is(answer.Err, batch.ErrUnreachable) {
		g.err = both(ErrOutcomeUnknown, answer.Err)
	}
	g.client.active.Add(-1)
	g.done <- struct{}{}
}

func (*giving) Settled(Answer) {}

// GiveBackGrace is how long a give-back is waited for once its context has ended.
const GiveBackGrace = 500 * time.Millisecond

// wait may be called once, and g is not to be used after it.
func (g *giving) wait(ctx context.Context) (gone bool, err error) {
	select {
	case <-g.done:
	case <-ctx.Done():
		select {
		case <-g.done:
		case <-time.After(GiveBackGrace):
			return false, both(ErrOutcomeUnknown, ContextError(ctx))
		}
	}
	gone, err = g.gone, g.err
	g.client.givings.Put(g)
	return gone, err
}
