package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redlatch/redlatch/examples/internal/demo"
)

type action func(board, context.Context) (string, error)

// A pair is two requests, the second made while the first holds the lock.
type pair struct {
	title         string
	first, second action
	together      bool
	sameMessage   bool
}

func story(ctx context.Context, env *demo.Env) error {
	a, b := env.Process("A"), env.Process("B")
	for _, p := range []pair{
		{title: "write, then read: the read waits", first: board.write, second: board.read, sameMessage: true},
		{title: "read, then read: together", first: board.read, second: board.read, sameMessage: true, together: true},
		{title: "read, then write: the write waits", first: board.read, second: board.write},
		{title: "write, then write: the second waits", first: board.write, second: board.write},
	} {
		env.Logf("", "-- %s", p.title)
		if err := p.play(ctx, a, b); err != nil {
			return fmt.Errorf("%s: %w", p.title, err)
		}
	}
	return nil
}

func (p pair) play(ctx context.Context, a, b *demo.Process) error {
	var firstMsg, secondMsg string
	work := demo.NewPause()
	first := demo.Go(func() (err error) {
		firstMsg, err = p.first(newBoard(a, work.Do), ctx)
		return err
	})
	if err := first.Reaches(work.Begun); err != nil {
		return err
	}

	second := demo.Go(func() (err error) {
		secondMsg, err = p.second(newBoard(b, noWork), ctx)
		return err
	})
	var err error
	if p.together {
		err = second.Wait()
	} else {
		err = second.Blocks(time.Second)
	}
	work.End()

	err = errors.Join(err, first.Wait(), second.Wait())
	return demo.Expect("both saw one message", firstMsg == secondMsg, p.sameMessage, err)
}

func noWork(context.Context) error { return nil }
