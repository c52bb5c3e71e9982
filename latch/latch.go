// Package latch has the count-down latch, Redisson's RCountDownLatch.
//
// A latch does not know who is to count it down, so a worker that dies leaves it
// closed: give it a TTL, or Wait a deadline.
//
// Each setting of the count is a round. Waiters belong to the round that they
// first saw, and go when it reaches zero, even if the latch is set again at once.
package latch

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/redlatch/redlatch"
	"github.com/redlatch/redlatch/internal/batch"
	"github.com/redlatch/redlatch/internal/engine"
	"github.com/redlatch/redlatch/scripts"
)

// Wait returns one of these if the count ended without reaching zero.
var (
	// ErrDeleted is for Delete, and for a server that has lost the latch.
	ErrDeleted = errors.New("the latch was deleted before it reached zero")
	// ErrExpired is for the end of the time that WithTTL gave.
	ErrExpired = errors.New("the latch expired before it reached zero")
)

// Latch lets processes wait until a count reaches zero. It is cheap to make, and
// goroutines may share one.
type Latch struct {
	named engine.Named
	ops   scripts.Latch
	ttl   time.Duration
}

// Option configures a [Latch].
type Option func(*Latch)

// WithTTL makes a count expire d after TrySetCount. The least is 10 ms. Its
// waiters get [ErrExpired], and after that the latch is unset.
func WithTTL(d time.Duration) Option {
	return func(l *Latch) {
		l.ttl = d
		l.named.Refuse(engine.CheckDuration("TTL", d, engine.MinLease))
	}
}

// New returns the latch with the given name. One that is not set is open.
func New(c *redlatch.Client, name string, opts ...Option) *Latch {
	named := engine.Name((*engine.Client)(c), name)
	l := &Latch{named: named, ops: scripts.NewLatch(named.Key)}
	for _, opt := range opts {
		if opt == nil {
			l.named.Refuse(errors.New("an option is nil"))
			continue
		}
		opt(l)
	}
	return l
}

// TrySetCount sets the count, up to 2^53-1, if the latch is not set, and reports
// whether it did. A count of 0 leaves the latch open and unset.
func (l *Latch) TrySetCount(ctx context.Context, n int64) (bool, error) {
	if err := engine.CheckCount("count", n); err != nil {
		return false, l.named.Fail("set count of", err)
	}
	return l.named.Write(ctx, "set count of", l.ops.Set(n, l.ttl), batch.Grows)
}

// CountDown takes one from the count, if there is one. Like
// [redlatch.Hold.Unlock] it runs even if ctx has ended, and retries by itself: do
// not call it again after [redlatch.ErrOutcomeUnknown].
func (l *Latch) CountDown(ctx context.Context) error {
	return l.named.GiveBack(ctx, "count down", l.ops.Down())
}

// CountDownOnce is CountDown for work that may be repeated: each id counts once
// in a round. An id is 1 to 8,192 bytes. A round with no TTL forgets its ids after
// 30 days without a new one or a waiter.
func (l *Latch) CountDownOnce(ctx context.Context, id string) error {
	if err := engine.CheckText("id", id); err != nil {
		return l.named.Fail("count down", err)
	}
	return l.named.GiveBack(ctx, "count down", l.ops.DownOnce(id))
}

// Count returns the count, which is 0 for a latch that is not set.
func (l *Latch) Count(ctx context.Context) (int64, error) {
	result, err := l.named.Read(ctx, "read count of", l.ops.Count())
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(result.Reply, 10, 64)
}

// Delete unsets the latch, and reports whether it was set. Go waiters get
// [ErrDeleted]. Java's stay blocked, as they do when Java deletes it.
func (l *Latch) Delete(ctx context.Context) (bool, error) {
	return l.named.Write(ctx, "delete", l.ops.Delete(), 0)
}
