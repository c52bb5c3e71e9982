package demo

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// A Task is a step of a story that runs beside the rest.
type Task struct {
	done chan struct{}
	err  error
}

// Go starts fn.
func Go(fn func() error) *Task {
	t := &Task{done: make(chan struct{})}
	go func() {
		defer close(t.done)
		t.err = fn()
	}()
	return t
}

// Wait returns the task's result.
func (t *Task) Wait() error {
	<-t.done
	return t.err
}

// Reaches waits until the task signals event, and fails if it ends first.
func (t *Task) Reaches(event <-chan struct{}) error {
	select {
	case <-event:
		return nil
	case <-t.done:
		return errors.Join(errors.New("ended too early"), t.err)
	}
}

// Blocks watches the task for d, and fails if it has ended by then.
func (t *Task) Blocks(d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-t.done:
		return errors.Join(fmt.Errorf("went ahead when it should have waited for %v", d), t.err)
	}
}

// Sleep stands for d of work that stops when ctx ends.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Expect returns err if there is one, and otherwise an error unless got is want.
func Expect[T comparable](what string, got, want T, err error) error {
	if err == nil && got != want {
		return fmt.Errorf("%s: got %v, want %v", what, got, want)
	}
	return err
}

// A Pause is work that lasts until the story ends it, so that what happens
// meanwhile does not depend on the machine's speed.
type Pause struct {
	Begun chan struct{} // closed by Do
	ended chan struct{}
}

// NewPause returns a Pause for one call of Do.
func NewPause() *Pause {
	return &Pause{Begun: make(chan struct{}), ended: make(chan struct{})}
}

// Do returns after End, or when ctx ends.
func (p *Pause) Do(ctx context.Context) error {
	close(p.Begun)
	select {
	case <-p.ended:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// End lets Do return.
func (p *Pause) End() { close(p.ended) }
