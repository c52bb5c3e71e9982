package batch

import (
	"maps"
	"slices"
	"time"
)

const (
	briefFailures = 4
	briefSilence  = 5 * time.Second
	resendAfter   = 500 * time.Millisecond
	insistAfter   = 200 * time.Millisecond // within the time that a give-back waits with no context
)

// watch arms the supervisor. The caller holds b.mu. A slow tick that stops when
// there is no work costs less than a timer for each request.
func (b *Batcher) watch() {
	if !b.watching {
		b.watching, b.ticked = true, time.Since(b.epoch)
		time.AfterFunc(min(50*time.Millisecond, b.Lease/12), b.supervise)
	}
}

// supervise does what a lane cannot while go-redis has it blocked, which may be
// for ever: it resends on another connection, and it gives up.
func (b *Batcher) supervise() {
	type expiry struct {
		*flight
		err error
	}
	var expired []expiry
	var troubled []*queue
	now := time.Now()

	b.mu.Lock()
	for q := range maps.Values(b.queues) {
		slow := false
		for _, f := range q.flights {
			switch {
			case now.Sub(f.began) >= b.life:
				expired = append(expired, expiry{f, unreachable(f.lastErr)})
			case !f.attempted.IsZero() && now.Sub(f.attempted) >= b.patienceFor(f):
				f.resend(now)
			}
			if q.trouble == nil && now.Sub(f.began) >= resendAfter && now.Sub(q.answered) >= resendAfter {
				q.trouble = errSilent
			}
			slow = slow || f.pilot > 0 || f.lastErr != nil
		}
		if slow {
			troubled = append(troubled, q)
		}
	}
	if b.watching = false; !b.closed && !b.idle() {
		b.watch()
	}
	b.mu.Unlock()

	for _, e := range expired {
		e.fail(e.err)
	}
	for _, q := range troubled {
		b.giveUpOnHopeless(q, false)
	}
}

// patienceFor returns how long a flight's attempt may take before another is
// made. The caller holds b.mu.
func (b *Batcher) patienceFor(f *flight) time.Duration {
	patience := resendAfter
	if f.pilot == 0 && slices.ContainsFunc(f.calls, func(c *call) bool { return c.traits&Insistent != 0 }) {
		patience = insistAfter
	}
	return min(patience, b.Lease/6) << min(f.pilot, 2)
}

// resend starts another goroutine on a flight. The caller holds Batcher.mu.
func (f *flight) resend(now time.Time) {
	q := f.q
	f.pilot++
	f.attempted = now
	go func(pilot int) {
		if q.b.cluster != nil {
			q.b.cluster.ReloadState(q.b.ctx)
		}
		if f.fly(pilot) {
			q.serve()
		}
	}(f.pilot)
}

// giveUpOnHopeless fails the requests that have waited for as long as their
// traits allow, and sheds cancelled ones, so that an outage piles nothing up.
func (b *Batcher) giveUpOnHopeless(q *queue, justFailed bool) {
	type verdict struct {
		*Request
		cause error
	}
	var hopeless []verdict
	now := time.Now()

	b.mu.Lock()
	unknown := b.reached == 0
	refusing := justFailed && (q.failures >= briefFailures || unknown && isDialError(q.trouble))
	judge := func(requests []*Request, since time.Time, cause error) {
		for _, r := range requests {
			brief := unknown && r.Traits&Insistent == 0 || r.Traits&(Brief|Hasty) != 0
			limit := b.Lease
			switch {
			case r.Traits&Hasty != 0:
				limit = 0
			case brief:
				limit = briefSilence
			case r.Traits&Insistent != 0, r.submitted <= b.reached: // a first exchange takes several round trips
				limit = b.life
			}
			// A short lease is no reason to take a busy machine for a dead server.
			limit = max(limit, time.Second)
			if brief && refusing || now.Sub(b.epoch)-r.submitted >= limit && now.Sub(since) >= limit {
				hopeless = append(hopeless, verdict{r, cause})
			}
		}
	}
	q.waiting = slices.DeleteFunc(q.waiting, func(r *Request) bool { return r.state.Load() != queued })
	judge(q.waiting, q.answered, q.trouble)
	for _, f := range q.flights {
		for _, c := range f.calls {
			if !c.done {
				judge(c.requests, time.Time{}, f.lastErr)
			}
		}
	}
	b.mu.Unlock()

	for _, h := range hopeless {
		if state := h.state.Load(); state == queued || state == sent {
			h.abandon(unreachable(h.cause))
		}
	}
}
