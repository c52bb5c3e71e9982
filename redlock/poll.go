package redlock

import (
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/redlatch/redlatch/internal/batch"
	"github.com/redlatch/redlatch/internal/engine"
	"github.com/redlatch/redlatch/scripts"
)

// splitPause is the longest that a TryLock stands back after a split vote.
const splitPause = 40 * time.Millisecond

// poll carries out one command, in one round or two.
type poll struct {
	engine.Command
	store *store
	claim *claim
	to    engine.Receiver
	began time.Time // no server's lease can have started earlier
	round *round
	ended atomic.Bool // it was answered or cancelled
}

func (p *poll) start() {
	switch {
	case p.claim.released: // the release has overtaken it
		p.answer(scripts.Verdict{Gone: true})
	case p.Verb == engine.Take:
		p.take()
	case p.Verb == engine.Release:
		p.release()
	default:
		p.claim.count += p.Delta
		p.keep()
	}
}

func (p *poll) take() {
	q := p.store.quorum
	proposal := q.propose(p.began)
	vote := request{op: p.store.ops.Vote(p.Attempt.Attempt, proposal, p.Lease), traits: p.Traits(), lease: p.Lease}
	p.ask(vote, func(r *round, o outcome) {
		switch {
		case o == failed:
			p.fail(r.failure())
		case o != won && r.contested: // these may all be votes that are being taken back
			p.yield(r)
			p.answer(scripts.Verdict{Paused: true, Retry: rand.N(splitPause)})
		case o != won:
			p.yield(r)
			p.answer(scripts.Verdict{Retry: r.retry})
		case r.least == 0:
			p.claim.fence = proposal
			p.answer(scripts.Verdict{Granted: true, Fence: proposal})
		default:
			// The next majority shares a server with this one, which must know the fence.
			p.claim.fence = max(r.least, q.propose(time.Now()))
			p.ask(p.adopting(), p.confirmFence)
		}
	})
}

func (p *poll) confirmFence(r *round, o outcome) {
	switch o {
	case won:
		p.answer(scripts.Verdict{Granted: true, Fence: p.claim.fence})
	case failed:
		p.fail(r.failure())
	default: // a voter has gone since, and a rival has the others
		p.yield(new(round))
		p.answer(scripts.Verdict{Retry: time.Millisecond})
	}
}

// yield takes back the votes of an attempt that lost, those still to come too.
func (p *poll) yield(lost *round) {
	undo := request{op: p.store.ops.Yield(p.Owner), traits: batch.Insistent, undoes: true}
	for i := range p.claim.seats {
		// A server that said no to this attempt has nothing from an earlier one.
		if !lost.no.has(i) {
			p.claim.seats[i].send(undo)
		}
	}
}

func (p *poll) keeping() request {
	op := p.store.ops.Keep(p.Owner, max(p.claim.count, 1), p.claim.fence, p.Lease)
	return request{op: op, traits: p.Traits() &^ batch.Grows, lease: p.Lease}
}

// adopting is keeping that also puts the hold on servers that lack it. That is safe
// while the lease lasts: its voters refuse every rival, and one that has forgotten it rests.
func (p *poll) adopting() request {
	r := p.keeping()
	r.adopts = new(p.store.ops.Adopt(p.Owner, max(p.claim.count, 1), p.claim.fence, p.Lease))
	return r
}

// keep renews and spreads the hold, so that it outlives the loss of a voter and a
// rolling restart.
func (p *poll) keep() {
	adopt := p.adopting()
	p.ask(p.keeping(), func(r *round, o outcome) {
		switch {
		case o == refused, r.yes == 0 && r.lacking().size() == len(p.claim.seats):
			p.answer(scripts.Verdict{Gone: true})
		case r.yes == 0:
			p.fail(r.failure())
		case p.Lease == 0: // it only counts a re-entry
			p.answer(scripts.Verdict{Granted: true})
		case o == won:
			p.spread(r, adopt)
			p.answer(scripts.Verdict{Granted: true})
		case p.claim.released:
			p.answer(scripts.Verdict{Gone: true})
		default:
			p.ask(adopt, func(r *round, o outcome) {
				if o == won {
					p.answer(scripts.Verdict{Granted: true})
				} else {
					p.fail(r.failure())
				}
			})
		}
	})
}

// spread sends adopt to the servers that lack the hold, and to those that say so later.
func (p *poll) spread(r *round, adopt request) {
	r.onLacking = func(server int) {
		if seat := &p.claim.seats[server]; !p.claim.released && !seat.deleted {
			seat.send(adopt)
		}
	}
	for i := range p.claim.seats {
		if r.lacking().has(i) {
			r.onLacking(i)
		}
	}
}

func (p *poll) release() {
	p.claim.released = true
	p.ask(request{op: p.store.ops.Release(p.Owner), traits: p.Traits(), undoes: true}, func(r *round, o outcome) {
		if o == failed {
			p.fail(r.failure())
		} else {
			p.answer(scripts.Verdict{Granted: o != refused, Gone: o == refused})
		}
	})
}

func (p *poll) answer(v scripts.Verdict) {
	if !p.ended.Swap(true) {
		p.to.Done(engine.Answer{Result: batch.Result{Sent: p.began, MayHaveRun: true}, Verdict: v})
	}
}

func (p *poll) fail(err error) {
	if !p.ended.Swap(true) {
		p.to.Done(engine.Answer{Result: batch.Result{Err: err, MayHaveRun: true}})
		p.settle()
	}
}

// settle has the command undone at once: the seats keep the undoing behind it.
func (p *poll) settle() {
	p.to.Settled(engine.Answer{Result: batch.Result{MayHaveRun: true}, Verdict: scripts.Verdict{Granted: true}})
}

// Cancel implements engine.Pending.
func (p *poll) Cancel() bool {
	if p.ended.Swap(true) {
		return false
	}
	p.store.serially(func() {
		if p.round != nil {
			p.round.stop()
		}
	})
	p.settle()
	return true
}
