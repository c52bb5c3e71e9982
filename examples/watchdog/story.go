package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redlatch/redlatch"
	"github.com/redlatch/redlatch/examples/internal/demo"
	"github.com/redlatch/redlatch/rlock"
)

// storyLease is a tenth of the default.
const storyLease = 3 * time.Second

func story(ctx context.Context, env *demo.Env) error {
	for _, act := range []demo.Story{killedHolder, reentry, lateUnlock} {
		if err := act(ctx, env); err != nil {
			return err
		}
	}
	return nil
}

func killedHolder(ctx context.Context, env *demo.Env) error {
	env.Logf("", "-- a %v lease is renewed until its holder dies", storyLease)
	a := env.Process("A", redlatch.WithWatchdogTimeout(storyLease))
	b := env.Process("B", redlatch.WithWatchdogTimeout(storyLease))

	endless := demo.NewPause()
	holder := demo.Go(func() error { return hello(ctx, a, endless.Do) })
	if err := holder.Reaches(endless.Begun); err != nil {
		return err
	}
	waiter := demo.Go(func() error { return hello(ctx, b, noWork) })

	for start := time.Now(); time.Since(start) < storyLease*4/3; {
		if err := waiter.Blocks(storyLease / 7); err != nil {
			return fmt.Errorf("the second caller: %w", err)
		}
		left, err := b.DB.PTTL(ctx, env.Key(lockName)).Result()
		if err != nil {
			return err
		}
		env.Logf("redis", "the lease has %.1fs left", left.Seconds())
	}

	if err := a.Kill(); err != nil {
		return err
	}
	stopped := holder.Wait()
	return demo.Expect("the holder's work was stopped", errors.Is(stopped, redlatch.ErrClosed), true, waiter.Wait())
}

func reentry(ctx context.Context, env *demo.Env) error {
	env.Logf("", "-- re-entry is counted in a hash, which goes at zero")
	c := env.Process("C")
	lock := rlock.New(c.Client, lockName)
	show := func(want string) error {
		hash, err := c.DB.HGetAll(ctx, env.Key(lockName)).Result()
		if err == nil && len(hash) == 0 {
			env.Logf("redis", "%s is gone", lockName)
			return demo.Expect("entries", "none", want, nil)
		}
		var count string
		for field, value := range hash {
			if strings.HasPrefix(field, c.Client.ID()+":") {
				env.Logf("redis", "%s has field %s = %s", lockName, field, value)
				count = value
			}
		}
		return demo.Expect("entries", count, want, err)
	}

	// The context that Do passes down is what makes the inner call a re-entry.
	err := lock.Do(ctx, func(ctx context.Context) error {
		return errors.Join(
			show("1"),
			lock.Do(ctx, func(context.Context) error { return show("2") }),
			show("1"),
		)
	})
	return errors.Join(err, show("none"))
}

func lateUnlock(ctx context.Context, env *demo.Env) error {
	env.Logf("", "-- nobody can release another's lock")
	d, e := env.Process("D"), env.Process("E")

	late, err := rlock.New(d.Client, lockName, redlatch.WithLease(time.Second)).Lock(ctx)
	if err != nil {
		return err
	}
	d.Say("takes %s with a fixed lease of 1s, and overruns it", lockName)

	return hello(ctx, e, func(context.Context) error {
		unlocked := late.Unlock(ctx)
		d.Say("unlocks too late: %v", unlocked)
		exists, err := e.DB.Exists(ctx, env.Key(lockName)).Result()
		return errors.Join(
			demo.Expect("the late unlock is ErrLost", errors.Is(unlocked, redlatch.ErrLost), true, nil),
			demo.Expect("the new holder's key exists", exists, 1, err),
		)
	})
}

func noWork(context.Context) error { return nil }
