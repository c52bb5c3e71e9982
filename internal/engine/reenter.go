package engine

import (
	"bytes"
	"context"
	"runtime"
	"slices"
	"strconv"
	"time"
)

// heldIn returns the innermost live holds in ctx of this lock: one with the same
// access or, failing that, one of its other side.
func (l *Lock) heldIn(ctx context.Context) (same, other *Hold) {
	h := HoldFrom(ctx)
	if h == nil || l.Access == Permits {
		return nil, nil
	}
	l.Client.mu.Lock()
	defer l.Client.mu.Unlock()
	for ; h != nil; h = h.parent {
		part := h.part(l.Name)
		if part == nil {
			continue
		}
		held := part.lease.lock
		if held.Client != l.Client || held.Kind != l.Kind || part.released || part.lease.lost != nil {
			continue
		}
		if held.Access == l.Access {
			return part, nil
		}
		if other == nil {
			other = part
		}
	}
	return nil, other
}

// reenter adds a hold to the lease of outer.
func (l *Lock) reenter(ctx context.Context, outer *Hold, try bool) (*Hold, error) {
	c, ls := l.Client, outer.lease
	try = try || l.Bounded && l.MaxWait == 0
	var entered *Hold
	if l.Access == Exclusive {
		if err := l.takeTurn(ctx, outer, try); err != nil {
			return nil, err
		}
		entered = outer
	}

	c.mu.Lock()
	if outer.released || ls.lost != nil || c.draining {
		err := errAgain
		if c.draining {
			err = ErrClosed
		}
		entered.leaveTurn()
		c.mu.Unlock()
		return nil, err
	}
	command := ls.command(Count)
	command.Delta, command.Brief = 1, try
	if l.Fixed || ls.lapsing {
		command.Lease = l.leaseTime()
	}
	if ls.refs++; !l.Fixed {
		ls.renewers++
	}
	ls.passable = false // a count may still be on its way when the last hold goes
	c.mu.Unlock()

	q := &question{c: c, source: (*entry)(ls), signal: make(chan struct{}, 1)}
	waitCtx := ctx
	if l.Bounded && !try {
		var cancel context.CancelFunc
		waitCtx, cancel = withMaxWait(ctx, l.MaxWait)
		defer cancel()
	}
	err := q.wait(waitCtx, ls.lock.Store.Send(command, q))
	if q.answered.Load() && isGone(q.answer) {
		ls.lose(errGone)
		err = errGone
	} else if err == nil && command.Lease > 0 {
		// The renewal finds out whether it is wanted, and when the next is due.
		if !c.dog.Extend(&ls.watch, q.answer.Sent.Add(usable(command.Lease)), time.Now()) {
			ls.Expire()
		}
	}

	c.mu.Lock()
	if err != nil {
		entered.leaveTurn()
		ls.unref(!l.Fixed, false)
		return nil, err
	}
	return ls.addHold(ctx, l, entered)
}

// entry is a lease as the subject of a re-entry that failed.
type entry lease

func (e *entry) Withdraw(_ Attempt, last Answer) {
	if last.Granted {
		command := (*lease)(e).command(Count)
		command.Delta = -1
		e.lock.Store.Send(command, ignored{})
	}
}

// entryTurn lets one goroutine at a time re-enter an exclusive hold. It keeps
// the turn until its holds, and all that re-entered those, are released.
// Client.mu guards it.
type entryTurn struct {
	goroutine uint64
	depth     int
	waiting   []*turnWaiter
}

type turnWaiter struct {
	goroutine uint64
	ready     chan struct{}
}

func (t *entryTurn) vacant() bool { return t == nil || t.depth == 0 }

func (l *Lock) takeTurn(ctx context.Context, outer *Hold, try bool) error {
	c, me := l.Client, goroutineNumber()
	c.mu.Lock()
	if outer.released {
		c.mu.Unlock()
		return errAgain
	}
	if outer.turn == nil {
		outer.turn = new(entryTurn)
	}
	t := outer.turn
	if t.vacant() || t.goroutine == me {
		t.goroutine = me
		t.depth++
		c.mu.Unlock()
		return nil
	}
	if try {
		c.mu.Unlock()
		return ErrBusy
	}
	w := &turnWaiter{me, make(chan struct{})}
	t.waiting = append(t.waiting, w)
	c.mu.Unlock()

	var expired <-chan time.Time
	if l.Bounded {
		expired = time.After(l.MaxWait)
	}
	var err error
	select {
	case <-w.ready:
		return nil
	case <-expired:
		err = ErrBusy
	case <-ctx.Done():
		err = both(ContextError(ctx), ErrBusy)
	case <-c.closing:
		err = ErrClosed
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if i := slices.Index(t.waiting, w); i >= 0 {
		t.waiting = slices.Delete(t.waiting, i, i+1)
	} else {
		outer.leaveTurn()
	}
	return err
}

// leaveTurn undoes one takeTurn on h, which may be nil. The caller holds Client.mu.
func (h *Hold) leaveTurn() {
	for ; h != nil; h = h.entered {
		t := h.turn
		if t.depth--; t.depth > 0 {
			return
		}
		if len(t.waiting) > 0 {
			next := t.waiting[0]
			t.waiting, t.goroutine, t.depth = t.waiting[1:], next.goroutine, 1
			close(next.ready)
			return
		}
		if !h.released {
			return
		}
		// h kept its own turn only for the sake of those that had re-entered it.
	}
}

// goroutineNumber reads the number from a stack trace's "goroutine 12 [running]".
func goroutineNumber() uint64 {
	var buf [40]byte
	trace := bytes.TrimPrefix(buf[:runtime.Stack(buf[:], false)], []byte("goroutine "))
	digits, _, _ := bytes.Cut(trace, []byte(" "))
	n, _ := strconv.ParseUint(string(digits), 10, 64)
	return n
}
