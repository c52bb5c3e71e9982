package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"slices"
	"sync/atomic"
	"syscall"
)

// A relay ends its context at a signal until it is given a target, and from then on
// passes signals to that.
type relay struct {
	signals chan os.Signal
	target  atomic.Pointer[func(os.Signal)]
	cancel  context.CancelCauseFunc
}

func newRelay(ctx context.Context) (context.Context, *relay) {
	r := &relay{signals: make(chan os.Signal, len(relayed))}
	ctx, r.cancel = context.WithCancelCause(ctx)
	// One that is ignored, as under nohup, stays so, for the command too.
	signal.Notify(r.signals, slices.DeleteFunc(slices.Clone(relayed), signal.Ignored)...)
	go func() {
		for sig := range r.signals {
			if target := r.target.Load(); target != nil {
				(*target)(sig)
			} else if number, ok := sig.(syscall.Signal); ok {
				r.cancel(endedBy(number))
			}
		}
	}()
	return ctx, r
}

func endedBy(sig syscall.Signal) exit {
	return exit{status: exitSignal + int(sig), interrupted: sig == syscall.SIGINT}
}

func (r *relay) stop() {
	signal.Stop(r.signals)
	close(r.signals)
	r.cancel(nil)
}

func interruptible(ctx context.Context) (_ context.Context, stop func()) {
	ctx, r := newRelay(ctx)
	return ctx, r.stop
}

// interruption replaces an error that a signal caused with that signal's status.
func interruption(ctx context.Context, err error) error {
	if end, ok := errors.AsType[exit](context.Cause(ctx)); ok && errors.Is(err, context.Canceled) {
		return end
	}
	return err
}
