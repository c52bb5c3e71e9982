package main

import (
	"context"
	"fmt"
	"time"

	"github.com/redlatch/redlatch/examples/internal/demo"
)

func story(ctx context.Context, env *demo.Env) error {
	if err := fourCars(ctx, env); err != nil {
		return err
	}
	return rushHour(ctx, env)
}

func fourCars(ctx context.Context, env *demo.Env) error {
	north := newGate(env.Process("north gate"))
	south := newGate(env.Process("south gate"))
	exit := newGate(env.Process("exit"))

	opened, err := north.open(ctx)
	if err := demo.Expect("opened", opened, true, err); err != nil {
		return err
	}
	north.Say("marks out %d spaces", spaces)
	for range spaces {
		if err := north.park(ctx); err != nil {
			return err
		}
	}

	fourth := demo.Go(func() error { return south.park(ctx) })
	if err := fourth.Blocks(time.Second); err != nil {
		return fmt.Errorf("the fourth car: %w", err)
	}
	south.Say("the car is still waiting")
	if err := exit.leave(ctx); err != nil {
		return err
	}
	if err := fourth.Wait(); err != nil {
		return err
	}
	free, err := exit.free.Available(ctx)
	return demo.Expect("free spaces", free, 0, err)
}
