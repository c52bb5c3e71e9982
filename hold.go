package redlatch

import (
	"context"
	"fmt"
	"time"

	"github.com/redlatch/redlatch/internal/engine"
)

// Locker is any lock that hands out holds.
type Locker interface {
	// Lock waits for the lock. ctx bounds the wait, not the hold. The wait rides
	// out a restart or a failover, unless the server has never been reached, has
	// been silent for a whole lease, or refuses for good.
	Lock(ctx context.Context) (*Hold, error)

	// TryLock does not wait for a holder, but returns ErrBusy.
	TryLock(ctx context.Context) (*Hold, error)

	// Do runs fn under the lock, and releases it on return and on panic. fn's
	// context ends when ctx does or the hold is lost. If the hold was lost, the
	// error matches ErrLost, even if fn returned nil.
	Do(ctx context.Context, fn func(context.Context) error) error
}

// Hold is one acquisition. Any goroutine may use or release it.
type Hold engine.Hold

// Context returns a context that carries the owner's token, so that locking the
// same name under it re-enters. It has the values of the acquiring context, but
// not its deadline or cancellation.
//
// It ends on Unlock; with a cause that matches [ErrLost] before anyone else can
// get the lock, or when a hold that this one was taken under is lost; and with
// [ErrClosed] when the client shuts down. The hold still needs its Unlock.
func (h *Hold) Context() context.Context { return (*engine.Hold)(h).Context() }

// Fence returns the hold's fencing token, which is below 2^53. Each exclusive
// hold of a name has a larger one than the last, and a shared hold has one above
// every earlier exclusive hold's. Re-entry keeps the token. A multi-lock's is that
// of its first name in sorted order.
func (h *Hold) Fence() int64 { return (*engine.Hold)(h).Fence() }

// FenceOf returns the fencing token for one name of a multi-lock, or 0 if the
// hold is not for that name.
func (h *Hold) FenceOf(name string) int64 { return (*engine.Hold)(h).FenceOf(name) }

// Unlock releases the hold, even if ctx has already ended. It returns [ErrLost]
// if the hold was lost, and [ErrNotHeld] the second time.
//
// It retries by itself, for a lease and at least 5 s. If the server is still
// silent then, or half a second after ctx has ended, it returns
// [ErrOutcomeUnknown]; the retries go on in the background until that limit.
func (h *Hold) Unlock(ctx context.Context) error {
	if h == nil {
		return fmt.Errorf("redlatch: unlock: the hold is nil: %w", ErrNotHeld)
	}
	return (*engine.Hold)(h).Unlock(ctx)
}

// HoldFrom returns the innermost hold in ctx, or nil. It lets the function that
// Do runs reach its fence.
func HoldFrom(ctx context.Context) *Hold { return (*Hold)(engine.HoldFrom(ctx)) }

// WithoutHolds returns ctx with its holds hidden, for a goroutine that should
// queue for a lock and not re-enter it. It still ends when ctx does.
func WithoutHolds(ctx context.Context) context.Context { return engine.WithoutHolds(ctx) }

// Holder describes an owner of a lock, as Redis has it.
type Holder struct {
	Owner string        // "<client UUID>:<token>"
	Count int64         // of its holds, with re-entries
	TTL   time.Duration // left of its lease

	// Foreign is set for a holder that is not redlatch, such as Redisson. The
	// fields below are then unknown.
	Foreign bool
	Host    string
	PID     int
	Age     time.Duration // since Redis granted it the lock
}
