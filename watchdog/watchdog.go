// Package watchdog renews any number of leases and reports those that run out.
//
// It knows nothing of where a lease is kept: a [Keeper] does the talking. One
// timer serves all leases, and no goroutine runs while nothing is due. A lease
// runs out by the local monotonic clock alone, whether or not a renewal has
// returned.
package watchdog

import (
	"container/heap"
	"sync"
	"time"
)

// Keeper acts for one lease. Its methods must not block.
type Keeper interface {
	// Renew starts a renewal, whose result goes to [Watchdog.Extend] or
	// [Watchdog.Retry]. It is not called again before then.
	Renew()
	// Expire reports that the lease has run out. It is called at most once.
	Expire()
}

// Lease is a watchdog's record of one lease. The zero value is ready for
// [Watchdog.Watch], and must not be copied afterwards.
type Lease struct {
	keeper            Keeper
	renewAt, deadline time.Duration // since the watchdog's epoch
	index             int32         // in the schedule
	watched           bool
}

const never = time.Duration(1<<63 - 1)

func (l *Lease) due() time.Duration { return min(l.renewAt, l.deadline) }

// Watchdog is a schedule of leases. It is safe for concurrent use, and calls
// keepers from its timer with no lock held.
type Watchdog struct {
	epoch  time.Time
	gather time.Duration

	mu       sync.Mutex
	schedule schedule
	timer    *time.Timer
	armedFor time.Duration
}

// New returns a watchdog that starts renewals up to gather early, so that those
// which fall due close together can share a request.
func New(gather time.Duration) *Watchdog {
	return &Watchdog{epoch: time.Now(), gather: gather, armedFor: never}
}

// Watch starts on a lease that runs out at deadline. It is first renewed at
// renewAt, or never if that is the zero time.
func (w *Watchdog) Watch(l *Lease, k Keeper, deadline, renewAt time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	*l = Lease{keeper: k, deadline: w.offset(deadline), renewAt: w.offset(renewAt), watched: true}
	heap.Push(&w.schedule, l)
	w.arm()
}

// Extend moves a lease's deadline out, never in, and sets its next renewal as
// Watch does. It reports false, and changes nothing, if the lease has run out or
// been forgotten.
func (w *Watchdog) Extend(l *Lease, deadline, renewAt time.Time) bool {
	return w.update(l, w.offset(deadline), w.offset(renewAt))
}

// Retry sets the next renewal of a lease, after one that failed.
func (w *Watchdog) Retry(l *Lease, at time.Time) { w.update(l, 0, w.offset(at)) }

func (w *Watchdog) update(l *Lease, deadline, renewAt time.Duration) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.live(l) {
		return false
	}
	l.deadline, l.renewAt = max(l.deadline, deadline), renewAt
	heap.Fix(&w.schedule, int(l.index))
	w.arm()
	return true
}

// Live reports whether a lease is watched and short of its deadline. It reads
// the clock, so it is right even when the timer is late.
func (w *Watchdog) Live(l *Lease) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.live(l)
}

func (w *Watchdog) live(l *Lease) bool { return l.watched && time.Since(w.epoch) < l.deadline }

// Forget stops watching a lease. A call to its keeper may still be under way.
func (w *Watchdog) Forget(l *Lease) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if l.watched {
		heap.Remove(&w.schedule, int(l.index))
	}
}

// Stop forgets every lease and stops the timer.
func (w *Watchdog) Stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, l := range w.schedule {
		l.watched = false
	}
	w.schedule, w.armedFor = nil, never
	if w.timer != nil {
		w.timer.Stop()
	}
}

func (w *Watchdog) offset(t time.Time) time.Duration {
	if t.IsZero() {
		return never
	}
	return t.Sub(w.epoch)
}

// arm only ever brings the timer forward: a needless firing now and then costs
// less than a reset for each lease.
func (w *Watchdog) arm() {
	if len(w.schedule) == 0 || w.schedule[0].due() >= w.armedFor {
		return
	}
	w.armedFor = w.schedule[0].due()
	wait := w.armedFor - time.Since(w.epoch)
	if w.timer == nil {
		w.timer = time.AfterFunc(wait, w.fire)
	} else {
		w.timer.Reset(wait)
	}
}

// sweepLimit bounds the time for which one firing keeps the lock.
const sweepLimit = 4096

func (w *Watchdog) fire() {
	var expired, renew []Keeper

	w.mu.Lock()
	now := time.Since(w.epoch)
sweep:
	for len(w.schedule) > 0 && len(expired)+len(renew) < sweepLimit {
		switch l := w.schedule[0]; {
		case l.deadline <= now:
			heap.Pop(&w.schedule)
			expired = append(expired, l.keeper)
		case l.renewAt <= now || len(renew) > 0 && l.renewAt <= now+w.gather:
			l.renewAt = never
			heap.Fix(&w.schedule, 0)
			renew = append(renew, l.keeper)
		default:
			break sweep
		}
	}
	w.armedFor = never
	w.arm()
	w.mu.Unlock()

	for _, k := range expired {
		k.Expire()
	}
	for _, k := range renew {
		k.Renew()
	}
}
