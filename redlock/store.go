package redlock

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/redlatch/redlatch/internal/engine"
)

// store is the engine.Store of one acquisition. It turns each command into a poll
// of all the servers.
//
// Everything that it, its claims and their polls do runs through serially, so none
// of their state needs a lock, and a callback may come from anywhere.
type store struct {
	*Mutex
	own    engine.Lock
	claims []*claim // an acquisition that starts over has a new owner

	mu      sync.Mutex
	steps   []func()
	running bool
}

// serially runs step now, or leaves it to the goroutine that is running one.
func (s *store) serially(step func()) {
	s.mu.Lock()
	if s.running {
		s.steps = append(s.steps, step)
		s.mu.Unlock()
		return
	}
	for s.running = true; s.running; {
		s.mu.Unlock()
		step()
		s.mu.Lock()
		if s.running = len(s.steps) > 0; s.running {
			step, s.steps = s.steps[0], s.steps[1:]
		}
	}
	s.mu.Unlock()
}

// Send implements engine.Store.
func (s *store) Send(c engine.Command, to engine.Receiver) engine.Pending {
	p := &poll{Command: c, store: s, to: to, began: time.Now()}
	s.serially(func() {
		p.claim = s.claimOf(c.Token)
		p.start()
	})
	return p
}

// Listen has nothing to do: the servers wake a waiter through its client's inbox.
func (*store) Listen(time.Time, func()) (stop func()) { return func() {} }

// Trouble implements engine.Signals.
func (s *store) Trouble() error {
	var last error
	well := 0
	for _, server := range s.quorum.servers {
		if err := server.Trouble(s.own.Key); err != nil {
			last = err
		} else {
			well++
		}
	}
	if well >= s.quorum.majority {
		return nil
	}
	return fmt.Errorf("only %d of %d servers answer: %w", well, len(s.quorum.servers), last)
}

// claim is what one owner has on the servers.
type claim struct {
	token        uint64
	count, fence int64
	released     bool
	seats        []seat
}

func (s *store) claimOf(token uint64) *claim {
	if i := slices.IndexFunc(s.claims, func(c *claim) bool { return c.token == token }); i >= 0 {
		return s.claims[i]
	}
	c := &claim{token: token, count: 1, seats: make([]seat, len(s.quorum.servers))}
	for i := range c.seats {
		c.seats[i] = seat{store: s, index: i}
	}
	s.claims = append(slices.DeleteFunc(s.claims, func(c *claim) bool { return c.released }), c)
	return c
}
