package redlock

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/redlatch/redlatch/internal/batch"
	"github.com/redlatch/redlatch/internal/engine"
	"github.com/redlatch/redlatch/scripts"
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

// seat sends one owner's requests to one server, each only when the last can no
// longer run. So an undo overtakes neither the vote before it nor the one after.
type seat struct {
	store   *store
	index   int
	current request
	pending engine.Pending // nil while nothing is under way
	next    []request
	touched bool // the server may have something of the owner's
}

// request is one server's part of a round.
type request struct {
	op     scripts.Op
	traits batch.Traits
	round  *round // nil if nobody waits for the answer
	undoes bool   // it is needless on a server that was never touched
}

func (r request) wanted() bool { return r.round != nil && !r.round.over }

// send drops what nobody waits for any more, so that nothing piles up for a server
// that is silent.
func (s *seat) send(r request) {
	if s.pending == nil {
		s.begin(r)
		return
	}
	s.next = append(slices.DeleteFunc(s.next, func(r request) bool { return !r.wanted() }), r)
	if !s.current.wanted() {
		s.pending.Cancel()
	}
}

func (s *seat) begin(r request) {
	if r.undoes && !s.touched {
		r.round.skip(s.index)
		s.proceed()
		return
	}
	s.current = r
	s.pending = s.store.quorum.servers[s.index].Send(r.op, r.traits, nil, s)
}

func (s *seat) proceed() {
	if s.current, s.pending = (request{}), nil; len(s.next) > 0 {
		r := s.next[0]
		s.next = s.next[1:]
		s.begin(r)
	}
}

// Done implements engine.Receiver.
func (s *seat) Done(a engine.Answer) {
	s.store.serially(func() {
		r := s.current
		if a.Err == nil {
			s.touched = true
			s.proceed()
		}
		if r.round != nil {
			r.round.count(s.index, &a)
		}
	})
}

// Settled implements engine.Receiver.
func (s *seat) Settled(a engine.Answer) {
	s.store.serially(func() {
		if s.touched = s.touched || a.MayHaveRun; a.Reply == scripts.VoteBlank {
			s.store.quorum.enrol(func() {})
		}
		s.proceed()
	})
}
