package batch

import (
	"slices"
	"sync"
	"time"

	"github.com/redlatch/redlatch/internal/keys"
	"github.com/redlatch/redlatch/scripts"
)

const (
	lanes       = 2   // one flight is prepared while the server runs the other
	callLimit   = 128 // operations in a script call, which blocks the server
	flightLimit = 512
)

type queueKey struct {
	addr   string
	urgent bool
}

// queue holds the requests for one server. Batcher.mu guards it.
type queue struct {
	b     *Batcher
	ready sync.Cond

	waiting    []*Request
	flights    []*flight
	unstarted  int // lanes that have no goroutine yet
	delivering int // results on their way to receivers, which may submit more

	trouble  error // of the last attempt, if it failed
	failures int   // attempts in a row that failed
	answered time.Time
}

func newQueue(b *Batcher, key queueKey) *queue {
	q := &queue{b: b, unstarted: lanes}
	q.ready.L = &b.mu
	if key.urgent {
		q.unstarted = 1
	}
	return q
}

func (q *queue) push(r *Request) {
	q.waiting = append(q.waiting, r)
	if q.unstarted > 0 {
		q.unstarted--
		go q.serve()
	} else if len(q.waiting) == 1 {
		q.ready.Signal()
	}
}

// serve is a lane. It ends on Close, or when another goroutine has taken the
// lane over because this one was stuck.
func (q *queue) serve() {
	for f := q.next(); f != nil && f.fly(0); f = q.next() { //nolint:revive // the loop's clauses do the work
	}
}

// next waits for requests and makes a flight of them.
func (q *queue) next() *flight {
	q.b.mu.Lock()
	defer q.b.mu.Unlock()
	for !q.b.closed {
		if f := q.board(); f != nil {
			return f
		}
		q.ready.Wait()
	}
	return nil
}

func (q *queue) board() *flight {
	if len(q.waiting) == 0 {
		return nil
	}
	taken := q.waiting[:min(len(q.waiting), flightLimit)]
	calls := q.b.group(taken)
	clear(taken)
	if len(taken) < len(q.waiting) {
		q.waiting = q.waiting[len(taken):]
		q.ready.Signal()
	} else if q.waiting = q.waiting[:0]; cap(q.waiting) > 4*flightLimit {
		q.waiting = nil
	}
	if len(calls) == 0 {
		return q.board()
	}

	now := time.Now()
	f := &flight{q: q, calls: calls, open: len(calls), began: now, attempted: now, hasLane: true}
	q.flights = append(q.flights, f)
	return f
}

type callKey struct {
	script *scripts.Script
	slot   int
}

// group sorts requests into calls, leaving out those that were cancelled.
func (b *Batcher) group(requests []*Request) []*call {
	var calls []*call
	var last *call
	filling := map[callKey]*call{}
	bySlot := b.bySlot.Load()
	for i, r := range requests {
		if !r.state.CompareAndSwap(queued, sent) {
			continue
		}
		key := callKey{script: r.Script}
		if bySlot {
			key.slot = keys.Slot(r.Key)
		}
		if last == nil || last.callKey != key {
			last = filling[key]
		}
		if last == nil || len(last.requests) == callLimit || r.solo || last.requests[0].solo {
			last = b.newCall(key, bySlot)
			if !bySlot {
				last.requests = make([]*Request, 0, min(len(requests)-i, callLimit))
			}
			filling[key], calls = last, append(calls, last)
		}
		last.requests = append(last.requests, r)
		last.confirmed = last.confirmed || r.Traits&Confirmed != 0
		last.insistent = last.insistent || r.Traits&Insistent != 0
		last.forced = last.forced || r.Traits&Grows == 0
	}
	for _, c := range calls {
		gather(c.requests)
	}
	return calls
}

func (q *queue) remove(f *flight) {
	q.flights = slices.DeleteFunc(q.flights, func(other *flight) bool { return other == f })
}
