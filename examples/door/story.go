package main

import (
	"context"
	"fmt"
	"time"

	"github.com/redlatch/redlatch/examples/internal/demo"
)

func story(ctx context.Context, env *demo.Env) error {
	caretaker := newSchool(env.Process("caretaker"))
	if err := caretaker.startCount(ctx); err != nil {
		return err
	}
	locked := demo.Go(func() error { return caretaker.lockDoor(ctx) })

	// Class 2 reports twice, which must not shut class 3 in.
	for _, class := range []string{"1", "2", "2", "3"} {
		if err := locked.Blocks(500 * time.Millisecond); err != nil {
			return fmt.Errorf("the caretaker, before class %s left: %w", class, err)
		}
		teacher := newSchool(env.Process("teacher " + class))
		if err := teacher.leave(ctx, class); err != nil {
			return err
		}
	}
	return locked.Wait()
}
