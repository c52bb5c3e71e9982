package main

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch"
	"github.com/redlatch/redlatch/semaphore"
)

var (
	acquirePermit = baselineScript("acquire")
	releasePermit = baselineScript("release")
)

func init() {
	register(
		workload{"semaphore/ample", "acquire and release one of 10,000 permits", shape{1, 256, 1, 0}, true, semaphores(10_000)},
		workload{"semaphore/spread", "acquire and release one of 8 permits", shape{1, 256, nameEach, 0}, false, semaphores(8)},
		workload{"semaphore/scarce", "acquire and release one of 8 permits", shape{4, 16, 1, time.Millisecond}, false, semaphores(8)},
	)
}

func semaphores(permits int) []entrant {
	return []entrant{
		ours(func(ctx context.Context, c *redlatch.Client, w *worker) error {
			s := semaphore.New(c, w.name)
			if err := s.Acquire(ctx, 1); err != nil {
				return err
			}
			w.oneOf(permits)
			return s.Release(ctx, 1)
		}, func(ctx context.Context, c *redlatch.Client, w *worker) error {
			return granted(semaphore.New(c, w.name).TrySetPermits(ctx, int64(permits)))
		}),
		baseline(func(ctx context.Context, rdb redis.UniversalClient, w *worker) error {
			if err := acquirePermit.poll(ctx, rdb, w.name); err != nil {
				return err
			}
			w.oneOf(permits)
			return releasePermit.must(ctx, rdb, w.name)
		}, func(ctx context.Context, rdb redis.UniversalClient, w *worker) error {
			return setCount.must(ctx, rdb, w.name, permits)
		}),
	}
}
