package line

import "time"

// turnLength is how long a lock passes among local waiters before it goes back
// through the server.
const turnLength = 2 * time.Millisecond

// Turn is a line whose first waiter may get the lock from a local holder. The
// zero value has no waiters.
type Turn[T comparable] struct{ line *line[T] }

// Hold takes out a lead that was granted an exclusive lock at the given time, and
// starts its turn. EndTurn must follow.
func (t *Table[T]) Hold(lead *Waiter[T], value T, granted time.Time) Turn[T] {
	t.mu.Lock()
	defer t.mu.Unlock()
	l := lead.line
	if l != nil {
		l.remove(lead)
		l.stopTimer()
		l.holding, l.turnFrom, l.passes, l.busy = value, granted, 0, true
		t.advance(l)
		t.retireOldTurn(l)
	}
	return Turn[T]{l}
}

// retireOldTurn ends a turn of long ago that nobody waits on, so that a lasting
// hold does not keep a line.
func (t *Table[T]) retireOldTurn(newest *line[T]) {
	var none T
	old := t.recent[t.turns]
	t.recent[t.turns] = newest
	t.turns++
	if old != nil && old != newest && old.holding != none && old.first == nil {
		t.endTurn(old)
	}
}

// Pass gives value to the first waiter, and reports false if there is none who
// can have it or the turn is over.
//
// It passes at most once for each microsecond of the turn. Each holder needs a
// larger fence, and the server's next one is its clock.
func (t *Table[T]) Pass(turn Turn[T], value T) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	l := turn.line
	if l == nil || l.holding != value || l.first == nil || l.first.role != Parked || !t.awaitsPass(l) ||
		l.passes+1 >= time.Since(l.turnFrom).Microseconds() {
		return false
	}
	w := l.first
	l.remove(w)
	l.passes++
	w.order(Order[T]{Role: Passed, Value: value})
	t.advance(l)
	return true
}

// EndTurn sends the first waiter to the server, if it was still value's turn.
func (t *Table[T]) EndTurn(turn Turn[T], value T) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if l := turn.line; l != nil && l.holding == value {
		t.endTurn(l)
	}
}

func (t *Table[T]) endTurn(l *line[T]) {
	var none T
	l.holding = none
	l.stopTimer()
	t.advance(l)
}

// awaitsPass reports whether the first waiter should stay parked for the lock to
// pass to it, and if so makes sure that it is woken when the turn ends.
func (t *Table[T]) awaitsPass(l *line[T]) bool {
	var none T
	if l.holding == none || !l.first.Accepts {
		return false
	}
	left := turnLength - time.Since(l.turnFrom)
	if left > 0 && l.timer == nil {
		value := l.holding
		l.timer = time.AfterFunc(left, func() { t.EndTurn(Turn[T]{l}, value) })
	}
	return left > 0
}

func (l *line[T]) stopTimer() {
	if l.timer != nil {
		l.timer.Stop()
		l.timer = nil
	}
}
