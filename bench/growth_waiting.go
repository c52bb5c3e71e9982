package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/redlatch/redlatch"
	"github.com/redlatch/redlatch/latch"
	"github.com/redlatch/redlatch/rlock"
	"github.com/redlatch/redlatch/rwlock"
)

func init() {
	perGrant := []string{"Script calls a grant", "Script time a grant", "Server CPU a grant"}
	registerCheck(
		check{
			"waiters", "goroutines of one client waiting for one lock", sizes{1000, 10_000},
			[]string{"Connections", "Of them subscribed", "Commands a second", "Time to serve all"}, manyWaiters,
		},
		check{"queue", "clients waiting for one lock", sizes{100, 1000}, perGrant, longQueue},
		check{"readers", "readers holding one lock, ten to a client", sizes{1000, 10_000}, perGrant, manyReaders},
		check{
			"sleepers", "latch waiters in four clients", sizes{10_000, 100_000},
			[]string{"First awake", "Half awake", "All awake"}, manySleepers,
		},
	)
}

// launch starts n goroutines that are about to wait, and gives them -duration to settle.
func (r *round) launch(ctx context.Context, n int, wait func(ctx context.Context, i int) error) (*errgroup.Group, error) {
	var started sync.WaitGroup
	started.Add(n)
	group, groupCtx := errgroup.WithContext(ctx)
	for i := range n {
		group.Go(func() error {
			started.Done()
			return wait(groupCtx, i)
		})
	}
	started.Wait()
	return group, sleep(ctx, r.duration)
}

// blocker takes the round's first name on a client of its own, whose
// connections do not carry the round's name.
func (r *round) blocker(ctx context.Context) (*rlock.Mutex, *redlatch.Hold, error) {
	c, err := r.redlatch(func(o *redis.UniversalOptions) { o.ClientName = "" })
	if err != nil {
		return nil, nil, err
	}
	mutex := rlock.New(c, r.name(0))
	hold, err := mutex.Lock(ctx)
	return mutex, hold, err
}

func manyWaiters(ctx context.Context, r *round, n int) ([]string, error) {
	_, hold, err := r.blocker(ctx)
	if err != nil {
		return nil, err
	}
	var sent commandCounter
	c, err := r.redlatch(func(o *redis.UniversalOptions) { o.Dialer = sent.around(o.Dialer) })
	if err != nil {
		return nil, err
	}
	mutex := rlock.New(c, r.name(0))
	waiters, err := r.launch(ctx, n, func(ctx context.Context, _ int) error { return lockAndUnlock(ctx, mutex, func() {}) })
	if err != nil {
		return nil, err
	}

	before, window := sent.Load(), 5*r.duration
	if err := sleep(ctx, window); err != nil {
		return nil, err
	}
	rate := float64(sent.Load()-before) / window.Seconds()
	connections, subscribed, err := r.connections(ctx)
	if err != nil {
		return nil, err
	}

	start := time.Now()
	if err := hold.Unlock(ctx); err != nil {
		return nil, err
	}
	err = waiters.Wait()
	return []string{grouped(connections), grouped(subscribed), fmt.Sprintf("%.1f", rate), brief(time.Since(start))}, err
}

// connections counts those that carry the round's name.
func (r *round) connections(ctx context.Context) (all, subscribed int, err error) {
	for _, node := range r.primaries {
		clients, err := node.ClientList(ctx).Result()
		if err != nil {
			return 0, 0, err
		}
		for line := range strings.Lines(clients) {
			if strings.Contains(line, " name="+r.prefix+" ") {
				all++
				if !strings.Contains(line, " sub=0 ") {
					subscribed++
				}
			}
		}
	}
	return all, subscribed, nil
}

func longQueue(ctx context.Context, r *round, n int) ([]string, error) {
	mutex, hold, err := r.blocker(ctx)
	if err != nil {
		return nil, err
	}
	clients, err := r.redlatches(n)
	if err != nil {
		return nil, err
	}
	waiters, err := r.launch(ctx, n, func(ctx context.Context, i int) error {
		return lockAndUnlock(ctx, rlock.New(clients[i], r.name(0)), func() {})
	})
	if err != nil {
		return nil, err
	}
	if err := await(ctx, "every client to queue", func() (bool, error) {
		info, err := mutex.Info(ctx)
		return info.Waiters >= n, err
	}); err != nil {
		return nil, err
	}
	return r.costOfGrants(ctx, n, func() error {
		if err := hold.Unlock(ctx); err != nil {
			return err
		}
		return waiters.Wait()
	})
}

// manyReaders measures one more reader, in another client, coming and going.
func manyReaders(ctx context.Context, r *round, n int) ([]string, error) {
	const perClient, grants = 10, 1000
	clients, err := r.redlatches((n+perClient-1)/perClient + 1)
	if err != nil {
		return nil, err
	}
	holds := make([]*redlatch.Hold, n)
	if err := spread(ctx, n, func(ctx context.Context, i int) (err error) {
		holds[i], err = rwlock.New(clients[1+i/perClient], r.name(0)).RLock(ctx)
		return err
	}); err != nil {
		return nil, err
	}
	if err := sleep(ctx, 2*r.duration); err != nil { // long holders subscribe
		return nil, err
	}
	visitor := rwlock.New(clients[0], r.name(0)).RLocker()
	figures, err := r.costOfGrants(ctx, grants, func() (err error) {
		for i := 0; i < grants && err == nil; i++ {
			err = lockAndUnlock(ctx, visitor, func() {})
		}
		return err
	})
	return figures, errors.Join(err, spread(ctx, n, func(ctx context.Context, i int) error { return holds[i].Unlock(ctx) }))
}

func (r *round) costOfGrants(ctx context.Context, grants int, grant func() error) ([]string, error) {
	server, err := r.usageOf(ctx, grant)
	scripts, n := server.scripts(), time.Duration(grants)
	return []string{fmt.Sprintf("%.2f", float64(scripts.calls)/float64(grants)), brief(scripts.time / n), brief(server.cpu / n)}, err
}

// manySleepers times the waiters from just before the last count-down.
func manySleepers(ctx context.Context, r *round, n int) ([]string, error) {
	clients, err := r.redlatches(5)
	if err != nil {
		return nil, err
	}
	door, sleeping := latch.New(clients[0], r.name(0)), clients[1:]
	if err := granted(door.TrySetCount(ctx, 1)); err != nil {
		return nil, err
	}
	woke := make([]time.Time, n)
	waiters, err := r.launch(ctx, n, func(ctx context.Context, i int) error {
		err := latch.New(sleeping[i%len(sleeping)], r.name(0)).Wait(ctx)
		woke[i] = time.Now()
		return err
	})
	if err != nil {
		return nil, err
	}

	start := time.Now()
	if err := door.CountDown(ctx); err != nil {
		return nil, err
	}
	if err := waiters.Wait(); err != nil {
		return nil, err
	}
	slices.SortFunc(woke, time.Time.Compare)
	if woke[0].Before(start) {
		return nil, errors.New("a waiter woke before the count-down")
	}
	return []string{brief(woke[0].Sub(start)), brief(woke[n/2].Sub(start)), brief(woke[n-1].Sub(start))}, nil
}
