package main

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch"
	"github.com/redlatch/redlatch/rlock"
)

func init() {
	registerCheck(
		check{
			"holds", "holds in one client", sizes{100_000, 1_000_000},
			[]string{"Time to take", "Heap each", "Kept for", "Least lease left (sampled)", "Server CPU"}, manyHolds,
		},
		check{
			"distinct", "distinct names, each locked and unlocked", sizes{1_000_000, 10_000_000},
			[]string{"Time", "Heap gained", "Goroutines gained", "Redis memory gained", "Keys gained"}, manyNames,
		},
	)
}

func manyHolds(ctx context.Context, r *round, n int) ([]string, error) {
	c, err := r.redlatch()
	if err != nil {
		return nil, err
	}
	holds := make([]*redlatch.Hold, n)
	before, start := liveHeap(), time.Now()
	err = spread(ctx, n, func(ctx context.Context, i int) (err error) {
		if holds[i], err = rlock.New(c, r.name(i)).Lock(ctx); err != nil {
			return err
		}
		return holds[i].Context().Err() // a holder uses its context, so that counts too
	})
	if err != nil {
		return nil, err
	}
	taking := time.Since(start)

	var least time.Duration
	server, err := r.usageOf(ctx, func() (err error) {
		least, err = leastLease(ctx, r, n)
		return err
	})
	if err != nil {
		return nil, err
	}
	heap := liveHeap() - before

	// Unlock fails for a hold that lapsed, whether or not its client noticed.
	err = spread(ctx, n, func(ctx context.Context, i int) error { return holds[i].Unlock(ctx) })
	return []string{
		brief(taking), grouped(heap/int64(n)) + " B", brief(r.watch), brief(least),
		fmt.Sprintf("%.1f%%", 100*server.cpu.Seconds()/r.watch.Seconds()),
	}, err
}

// leastLease samples the first n names for r.watch. A renewal that is on time
// leaves about two thirds of the lease.
func leastLease(ctx context.Context, r *round, n int) (time.Duration, error) {
	const sample, interval = 100, 100 * time.Millisecond
	rdb := r.redis()
	least := time.Duration(math.MaxInt64)
	for start := time.Now(); time.Since(start) < r.watch; {
		pipe := rdb.Pipeline()
		for range sample {
			pipe.PTTL(ctx, r.name(rand.IntN(n)))
		}
		cmds, err := pipe.Exec(ctx)
		if err != nil {
			return 0, err
		}
		for _, cmd := range cmds {
			if least = min(least, cmd.(*redis.DurationCmd).Val()); least < 0 {
				return 0, fmt.Errorf("a held lock has no lease: %v", cmd)
			}
		}
		if err := sleep(ctx, interval); err != nil {
			return 0, err
		}
	}
	return least, nil
}

// tidyTime is how long redlatch may take to forget a name.
const tidyTime = 5 * time.Second

// A footprint is what the process and the servers are using.
type footprint struct{ heap, goroutines, server, keys int64 }

func (r *round) footprint(ctx context.Context) (footprint, error) {
	f := footprint{heap: liveHeap(), goroutines: int64(runtime.NumGoroutine())}
	for _, node := range r.primaries {
		keys, err := node.DBSize(ctx).Result()
		if err != nil {
			return f, err
		}
		f.keys += keys
	}
	var err error
	f.server, err = r.infoSum(ctx, "Memory", "used_memory")
	return f, err
}

func manyNames(ctx context.Context, r *round, n int) ([]string, error) {
	c, err := r.redlatch()
	if err != nil {
		return nil, err
	}
	use := func(first, count int) error {
		return spread(ctx, count, func(ctx context.Context, i int) error {
			return lockAndUnlock(ctx, rlock.New(c, r.name(first+i)), func() {})
		})
	}
	const warmUp = 1000 // connections and scripts are not a leak
	if err := use(n, warmUp); err != nil {
		return nil, err
	}
	before, err := r.footprint(ctx)
	if err != nil {
		return nil, err
	}

	start := time.Now()
	if err := use(0, n); err != nil {
		return nil, err
	}
	elapsed := time.Since(start)
	if err := sleep(ctx, tidyTime); err != nil {
		return nil, err
	}
	if err := r.slow.drain(ctx); err != nil { // the log takes server memory too
		return nil, err
	}
	after, err := r.footprint(ctx)
	return []string{
		brief(elapsed), grouped(after.heap-before.heap) + " B", grouped(after.goroutines - before.goroutines),
		grouped(after.server-before.server) + " B", grouped(after.keys - before.keys),
	}, err
}
