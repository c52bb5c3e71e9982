package main

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/redlatch/redlatch/examples/internal/demo"
	"github.com/redlatch/redlatch/semaphore"
)

const maxInFlight = 10_000

var errOverloaded = errors.New("too many requests in flight")

// capped runs handle unless the fleet is at its limit. A process that dies
// here keeps its permits; semaphore.NewLeased gets them back.
func capped(ctx context.Context, slots *semaphore.Semaphore, handle func()) (err error) {
	ok, err := slots.TryAcquire(ctx, 1)
	if err != nil {
		return err
	}
	if !ok {
		return errOverloaded
	}
	defer func() { err = slots.Release(ctx, 1) }()
	handle()
	return nil
}

// rushHour sends two servers more requests at once than the cap allows.
func rushHour(ctx context.Context, env *demo.Env) error {
	const requests = maxInFlight + 50
	servers := []*semaphore.Semaphore{
		semaphore.New(env.Process("server 1").Client, "in-flight"),
		semaphore.New(env.Process("server 2").Client, "in-flight"),
	}
	if _, err := servers[0].TrySetPermits(ctx, maxInFlight); err != nil {
		return err
	}
	env.Logf("", "%d requests reach two servers that share a cap of %d", requests, maxInFlight)

	var served atomic.Int64
	var undecided sync.WaitGroup // no request ends until all are in or turned away
	undecided.Add(requests)
	arriving := make(chan struct{}, 500) // the embedded server is slow, and TryAcquire does not wait long
	tasks := make([]*demo.Task, requests)
	for i := range tasks {
		arriving <- struct{}{}
		tasks[i] = demo.Go(func() error {
			decided := sync.OnceFunc(func() { <-arriving; undecided.Done() })
			defer decided()
			return capped(ctx, servers[i%len(servers)], func() {
				served.Add(1)
				decided()
				undecided.Wait()
			})
		})
	}
	for _, task := range tasks {
		if err := task.Wait(); err != nil && !errors.Is(err, errOverloaded) {
			return err
		}
	}
	env.Logf("", "%d were in flight together, %d were turned away", served.Load(), requests-served.Load())

	free, err := servers[0].Available(ctx)
	return errors.Join(
		demo.Expect("requests in flight", served.Load(), maxInFlight, nil),
		demo.Expect("permits given back", free, maxInFlight, err),
	)
}
