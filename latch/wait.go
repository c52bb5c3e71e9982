package latch

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/redlatch/redlatch/internal/engine"
	"github.com/redlatch/redlatch/internal/hub"
	"github.com/redlatch/redlatch/internal/line"
	"github.com/redlatch/redlatch/scripts"
)

// Wait returns nil when the count has reached zero, or at once if it is not set.
func (l *Latch) Wait(ctx context.Context) error {
	if l.named.Err != nil {
		return l.named.Fail("wait for", l.named.Err)
	}
	err := l.waitForRound(ctx)
	for errors.Is(err, errForgotten) {
		err = l.waitForRound(ctx)
	}
	return l.named.Fail("wait for", err)
}

var errForgotten = errors.New("a restart or a failover has lost the round")

func (l *Latch) waitForRound(ctx context.Context) error {
	// Each waiter learns its round for itself. Then those of one round share a watch.
	var round scripts.Round
	look := l.newWatch("")
	look.Read = func(a *engine.Answer) { a.Granted, round = true, scripts.ParseRound(a.Reply) }
	err := l.named.Await(ctx, engine.Wait{Source: look, Manner: engine.Separately, Unobserved: true})
	if err == nil && round.Ended == "" {
		key := line.Key{Kind: "latch", Name: round.ID}
		err = l.named.Await(ctx, engine.Wait{Source: l.newWatch(round.ID), Manner: engine.AllAtOnce, Line: key})
	}
	return err
}

// watch follows one round.
type watch struct {
	engine.ScriptedSource
	// Whether Java reached zero or deleted the latch shows only in its message.
	// prompt is what was heard before the last attempt, and heard what was since.
	prompt, heard atomic.Int32
}

const (
	heardNothing = iota
	heardClosed  // Redisson's message for both a set and a delete
	heardZero
)

func (l *Latch) newWatch(round string) *watch {
	w := new(watch)
	w.Spot = engine.Spot{Server: l.named.Server(), Key: l.named.Key, Channel: l.ops.Channel}
	w.Op = func(scripts.Attempt) scripts.Op { return l.ops.Watch(round) }
	w.Read = w.read
	return w
}

func (w *watch) Listen(since time.Time, wake func()) (stop func()) {
	return w.Server.Hub.ListenAsJava(w.Channel, w.Key, since, func(kind hub.Kind, payload string) {
		switch {
		case kind == hub.Broken:
			return
		case payload == "0":
			w.heard.Store(heardZero)
		case payload == "1":
			w.heard.CompareAndSwap(heardNothing, heardClosed)
		}
		wake()
	})
}

func (w *watch) Ask(a engine.Attempt, to engine.Receiver) engine.Pending {
	w.prompt.Store(w.heard.Swap(heardNothing))
	return w.ScriptedSource.Ask(a, to)
}

func (w *watch) read(a *engine.Answer) {
	round := scripts.ParseRound(a.Reply)
	a.Granted, a.Listen = round.Ended != "", true
	heard := max(w.prompt.Load(), w.heard.Load())
	switch {
	case round.Ended == scripts.RoundDeleted, round.Ended == scripts.RoundUnset && heard == heardClosed:
		a.Err = ErrDeleted
	case round.Ended == scripts.RoundExpired:
		a.Err = ErrExpired
	case round.Ended == scripts.RoundForgotten:
		a.Err = errForgotten
	case round.Left >= 0:
		a.Retry = round.Left + time.Millisecond
	}
}
