// Package semaphore has counting semaphores.
//
// The permits of a [Semaphore], Redisson's RSemaphore, have no owner: one request
// can take a permit and another give it back, and a process that dies takes its
// permits with it.
//
// Waiters are served in order, so a large request holds back smaller ones while
// permits keep coming back. After 2 s with none it lets them through for 4 s, so a
// request that can never be met does not jam the rest.
package semaphore

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/redlatch/redlatch"
	"github.com/redlatch/redlatch/internal/batch"
	"github.com/redlatch/redlatch/internal/engine"
	"github.com/redlatch/redlatch/internal/line"
	"github.com/redlatch/redlatch/scripts"
)

// Semaphore counts permits that have no owner. Counts go up to 2^53-1, or to
// 2^31-1 if Java shares them. It is cheap to make, and goroutines may share one.
type Semaphore struct {
	named engine.Named
	ops   scripts.Semaphore
}

// New returns the semaphore with the given name. One that is not set has no permits.
func New(c *redlatch.Client, name string) *Semaphore {
	named := engine.Name((*engine.Client)(c), name)
	return &Semaphore{named, scripts.NewSemaphore(named.Key)}
}

// TrySetPermits sets the number of free permits if the semaphore is not set, and
// reports whether it did.
func (s *Semaphore) TrySetPermits(ctx context.Context, n int64) (bool, error) {
	if err := s.check("set permits of", n); err != nil {
		return false, err
	}
	return s.named.Write(ctx, "set permits of", s.ops.Set(n), batch.Grows)
}

// AddPermits adds delta to the free permits. It may be negative, and so may the result.
func (s *Semaphore) AddPermits(ctx context.Context, delta int64) error {
	if delta < -scripts.MaxCount || delta > scripts.MaxCount {
		return s.named.Fail("add permits to", fmt.Errorf("the change of %d is too large: it would overflow the limit of 2^53-1", delta))
	}
	if delta == 0 {
		return s.check("add permits to", 0)
	}
	_, err := s.named.Write(ctx, "add permits to", s.ops.Add(delta), 0)
	return err
}

// Acquire waits until it can take n permits at once. If it fails, it has taken
// none, or gives them back in the background.
func (s *Semaphore) Acquire(ctx context.Context, n int64) error { return s.acquire(ctx, n, false) }

// TryAcquire takes n permits if it need not wait, and reports whether it did. It
// leaves what the first waiter in each process is due.
func (s *Semaphore) TryAcquire(ctx context.Context, n int64) (bool, error) {
	err := s.acquire(ctx, n, true)
	if errors.Is(err, redlatch.ErrBusy) {
		return false, nil
	}
	return err == nil, err
}

func (s *Semaphore) acquire(ctx context.Context, n int64, try bool) error {
	if err := s.check("acquire", n); err != nil || n == 0 {
		return err
	}
	source := &engine.ScriptedSource{
		Spot:   engine.Spot{Server: s.named.Server(), Key: s.named.Key, Channel: s.ops.Channel},
		Traits: batch.Confirmed | batch.Grows,
		Op:     func(a scripts.Attempt) scripts.Op { return s.ops.Acquire(a, n) },
		Undo:   func(a scripts.Attempt, last engine.Answer) { s.undo(a.Owner, n, last) },
	}
	return s.named.Fail("acquire", s.named.Await(ctx, engine.Wait{
		Source: source, Line: line.Key{Kind: "semaphore", Name: s.named.Key},
		Manner: engine.AsRoomAllows, Weight: n, Try: try,
	}))
}

// undo gives back only what is known to have been granted: a permit too few is
// safe, and a permit too many is not.
func (s *Semaphore) undo(owner string, n int64, last engine.Answer) {
	switch server := s.named.Server(); {
	case !last.Granted:
		server.Background(s.ops.Withdraw(owner, n))
	case last.Record == "":
		server.Background(s.ops.Add(n))
	default: // a failover may keep the grant and lose its refund
		server.RepeatUntilConfirmed(s.ops.Refund(owner, n, last.Record, last.Sequence))
	}
}

// Release gives back n permits, whoever took them. Like [redlatch.Hold.Unlock]
// it runs even if ctx has ended, and retries by itself: do not call it again
// after [redlatch.ErrOutcomeUnknown].
func (s *Semaphore) Release(ctx context.Context, n int64) error {
	if err := s.check("release", n); err != nil || n == 0 {
		return err
	}
	return s.named.GiveBack(ctx, "release", s.ops.Add(n))
}

// Available returns the number of free permits.
func (s *Semaphore) Available(ctx context.Context) (int64, error) {
	result, err := s.named.Read(ctx, "count permits of", s.ops.Available())
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(result.Reply, 10, 64)
}

// Delete unsets the semaphore, and reports whether it was set. Waiters go on waiting.
func (s *Semaphore) Delete(ctx context.Context) (bool, error) {
	return s.named.Write(ctx, "delete", s.ops.Delete(), 0)
}

func (s *Semaphore) check(op string, n int64) error {
	if s.named.Err != nil {
		return s.named.Fail(op, s.named.Err)
	}
	return s.named.Fail(op, engine.CheckCount("number of permits", n))
}
