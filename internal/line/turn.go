package line

import "time"

// Hold takes out a lead that was granted an exclusive lock. Until the turn ends,
// the lock can pass to those who wait behind it. EndTurn must follow. A waiter
// that is in no line gets no turn.
func (t *Table[T]) Hold(lead *Waiter[T], value T, turnEnds time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	l := lead.line
	if l == nil {
		return
	}
	l.remove(lead)
	l.stopTimer()
	l.holding, l.turnEnds, l.busy = value, turnEnds, true
	t.advance(l)
}

// Pass gives value to the first waiter, and reports false if there is none who
// can have it or the turn is over.
func (t *Table[T]) Pass(key Key, value T) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	l := t.lines.Get(key)
	if l == nil || l.holding != value || l.first == nil || l.first.role != Parked || !t.awaitsPass(l) {
		return false
	}
	w := l.first
	l.remove(w)
	w.order(Order[T]{Role: Passed, Value: value})
	t.advance(l)
	return true
}

// EndTurn sends the first waiter to the server, if it was value's turn.
func (t *Table[T]) EndTurn(key Key, value T) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if l := t.lines.Get(key); l != nil && l.holding == value {
		var none T
		l.holding = none
		l.stopTimer()
		t.advance(l)
	}
}

// awaitsPass reports whether the first waiter should stay parked for the lock to
// pass to it, and if so makes sure that it is woken when the turn ends.
func (t *Table[T]) awaitsPass(l *line[T]) bool {
	var none T
	if l.holding == none || !l.first.Accepts {
		return false
	}
	left := time.Until(l.turnEnds)
	if left > 0 && l.timer == nil {
		key, value := l.key, l.holding
		l.timer = time.AfterFunc(left, func() { t.EndTurn(key, value) })
	}
	return left > 0
}

func (l *line[T]) stopTimer() {
	if l.timer != nil {
		l.timer.Stop()
		l.timer = nil
	}
}
