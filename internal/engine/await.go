package engine

import (
	"context"
	"errors"
	"math"
	"sync/atomic"
	"time"

	"github.com/redlatch/redlatch/internal/batch"
	"github.com/redlatch/redlatch/internal/line"
	"github.com/redlatch/redlatch/scripts"
)

// Manner is how the goroutines of one process wait for the same thing.
type Manner int

// The manners.
const (
	// OneByOne queues them, and only the first asks the server.
	OneByOne Manner = iota
	// AsRoomAllows has each ask for itself until one is refused. Then they queue,
	// and go when the first has been served and there is room for their weight.
	AsRoomAllows
	// AllAtOnce queues them, and they share the first one's outcome.
	AllAtOnce
	// Separately gives each its own place in the server's queue.
	Separately
)

// Wait describes one call that may have to wait.
type Wait struct {
	Source Source
	Line   line.Key
	Manner Manner
	Weight int64 // for AsRoomAllows

	// Try makes one attempt, and Bounded gives up after MaxWait. Both end in ErrBusy.
	Try, Bounded bool
	MaxWait      time.Duration

	Unobserved bool // it is only a step of some other wait

	key string // of the primitive

	// These are for locks.
	lease     time.Duration // that a grant starts
	inherits  bool          // a release may grant it unasked, for as long as its queue entry lasts
	accepts   bool          // a local holder may pass it on
	unlimited bool          // a grant leaves room for any number of others
	token     uint64        // to use, if not a new one
	writer    string
}

// Await waits until the source grants what is asked for. If it returns an error,
// whatever the source may have granted is withdrawn in the background.
func (n *Named) Await(ctx context.Context, w Wait) error {
	w.key = n.Key
	s := n.Client.newSeeker(w)
	defer s.finish()
	err := s.run(ctx)
	if !w.Unobserved {
		n.observeSince(ctx, EventWait, w.Line.Kind, s.began.Sub(n.Client.epoch), err)
	}
	return err
}

// seeker carries out one Wait after another: reusing it takes a third off the
// cost of a free lock.
type seeker struct {
	mailbox
	spare *question // one that was answered, and so is the seeker's again
	search
}

// mailbox is how other goroutines reach a seeker. They may still wake one that has
// gone on to another wait, which does no harm.
type mailbox struct {
	signal chan struct{}
	woken  atomic.Bool
	offer  atomic.Pointer[scripts.Notice] // set only while it is registered
}

// search is the state of one Wait, and belongs to the waiting goroutine.
type search struct {
	Wait
	c       *Client
	place   line.Waiter[*lease]
	attempt Attempt
	began   time.Time

	delayed    bool // it has been parked or refused
	registered bool // with the inbox
	queued     bool // the server may have something of this owner's
	busy       bool // the last answer was a refusal
	trouble    error
	unlisten   func()
	expired    <-chan time.Time // MaxWait is over

	// What run came to.
	answer    Answer
	took      time.Duration // from began to the answer, if it granted a lease
	inherited bool          // the lease is the queue entry's
	obeyed    bool          // the line gave it its outcome
	passed    *lease
}

// maxWaitGrace lets a request that is in flight when MaxWait ends come back.
const maxWaitGrace = time.Second

var (
	errMaxWait  = errors.New("the maximum wait is over")
	errNoAnswer = both(context.DeadlineExceeded, batch.ErrUnreachable)
)

func withMaxWait(ctx context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, min(d, MaxLease)+maxWaitGrace, errNoAnswer)
}

func (c *Client) newSeeker(w Wait) *seeker {
	c.active.Add(1)
	s, _ := c.seekers.Get().(*seeker)
	if s == nil {
		s = &seeker{mailbox: mailbox{signal: make(chan struct{}, 1)}}
	}
	s.Wait, s.c, s.began = w, c, c.now()
	s.Try = w.Try || w.Bounded && w.MaxWait == 0
	s.place.Accepts = w.accepts
	if w.Manner == AsRoomAllows {
		s.place.Weight = w.Weight
	}
	s.attempt.Brief, s.attempt.Writer = s.Try, w.writer
	s.becomeOwner(w.token)
	return s
}

func (s *seeker) becomeOwner(token uint64) {
	if token == 0 {
		token = s.c.tokens.Add(1)
	}
	s.attempt.Token, s.attempt.Owner = token, s.c.owner(token)
}

// run waits, and leaves the seeker in its line if it was served; finish follows.
func (s *seeker) run(ctx context.Context) error {
	switch {
	case ctx.Err() != nil:
		return ContextError(ctx)
	case isClosed(s.c.closing):
		return ErrClosed
	case s.Try:
		return s.try(ctx)
	}

	if s.Bounded {
		var cancel context.CancelFunc
		ctx, cancel = withMaxWait(ctx, s.MaxWait)
		defer cancel()
		s.expired = time.After(s.MaxWait)
	}
	err := s.wait(ctx)
	if err == nil || s.obeyed {
		return err
	}
	if s.queued {
		s.withdraw()
	}
	busy := s.c.lines.Busy(&s.place) || s.busy
	if !s.c.lines.Leave(&s.place) {
		return s.obey(<-s.place.Orders) // the wait was over after all
	}

	maxWait := errors.Is(err, errMaxWait)
	if !maxWait && (ctx.Err() == nil || !errors.Is(err, ctx.Err())) {
		return err
	}
	trouble := s.Source.Trouble()
	switch {
	case maxWait && (trouble != nil || s.trouble != nil):
		err = context.DeadlineExceeded
	case maxWait && busy:
		return ErrBusy
	case maxWait:
		s.newOwner()
		return s.try(ctx) // it was parked behind a lead that has no answer yet
	case busy && trouble == nil && s.trouble == nil && !errors.Is(err, errNoAnswer):
		return both(err, ErrBusy)
	}
	if s.trouble != nil {
		err = both(err, s.trouble)
	}
	return withTrouble(err, trouble)
}

// try makes one attempt, or a few if the lock is only standing back for Java or
// the vote was split.
func (s *seeker) try(ctx context.Context) error {
	for pauses := 0; ; pauses++ {
		if err := s.ask(ctx, 0); err != nil || s.answer.Granted {
			return err
		}
		if !s.answer.Paused || pauses == 8 {
			return ErrBusy
		}
		s.expired = nil
		if err := s.sleep(ctx, s.answer.Retry); ctx.Err() != nil {
			return both(ContextError(ctx), ErrBusy)
		} else if err != nil {
			return err
		}
	}
}

func (s *seeker) wait(ctx context.Context) error {
	lines := &s.c.lines
	if s.Manner == Separately {
		return s.lead(ctx)
	}
	if s.Manner == AsRoomAllows && !lines.Blocks(s.Line) {
		if served, err := s.probe(ctx); served || err != nil {
			return err
		}
	}

	for role := lines.Join(s.Line, &s.place); ; {
		switch role {
		case line.Parked:
			order, err := s.park(ctx)
			if err != nil {
				return err
			}
			if role = order.Role; role == line.Passed || role == line.Dismissed {
				return s.obey(order)
			}
		case line.Probe:
			if served, err := s.probe(ctx); served || err != nil {
				return err
			}
			role = lines.Refused(&s.place)
		default:
			err := s.lead(ctx)
			// Each of the others would spend as long again to learn the same.
			serverDown := errors.Is(err, batch.ErrUnreachable) && ctx.Err() == nil
			if serverDown || s.Manner == AllAtOnce && s.answer.Granted {
				lines.Dismiss(&s.place, err)
			}
			return err
		}
	}
}

func (s *seeker) obey(order line.Order[*lease]) error {
	s.obeyed, s.passed = true, order.Value
	return order.Err
}

func (s *seeker) park(ctx context.Context) (line.Order[*lease], error) {
	var none line.Order[*lease]
	s.delayed = true
	select {
	case order := <-s.place.Orders:
		return order, nil
	case <-s.expired:
		return none, errMaxWait
	case <-ctx.Done():
		return none, ContextError(ctx)
	case <-s.c.closing:
		return none, ErrClosed
	}
}

// finish takes the seeker out of its line, if it is still there, and lets go of
// all that it held.
func (s *seeker) finish() {
	room := s.answer.Room
	if s.unlimited {
		room = math.MaxInt64
	}
	s.c.lines.Served(&s.place, room)
	s.stopListening()
	s.unregister()
	c := s.c
	s.search = search{}
	c.seekers.Put(s)
	c.active.Add(-1)
}
