package redlatch_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch"
	"github.com/redlatch/redlatch/rlock"
)

// embeddedRedis stands in for the go-redis client that a program already has.
func embeddedRedis() (rdb *redis.Client, stop func()) {
	server := miniredis.NewMiniRedis()
	if err := server.Start(); err != nil {
		log.Fatal(err)
	}
	rdb = redis.NewClient(&redis.Options{Addr: server.Addr()})
	return rdb, func() { rdb.Close(); server.Close() }
}

func Example() {
	rdb, stop := embeddedRedis()
	defer stop()
	client, err := redlatch.New(rdb)
	if err != nil {
		panic(err)
	}
	defer client.Close()

	err = rlock.New(client, "lock:stock").Do(context.Background(), func(ctx context.Context) error {
		// The lease is renewed while this runs, and ctx ends if the lock is lost.
		return rdb.Set(ctx, "stock", 99, 0).Err()
	})
	fmt.Println("error:", err)
	// Output: error: <nil>
}

// A store that remembers the largest fence it has seen can refuse a holder
// that was paused and woke up after its lease.
func ExampleHoldFrom() {
	rdb, stop := embeddedRedis()
	defer stop()
	client, err := redlatch.New(rdb)
	if err != nil {
		panic(err)
	}
	defer client.Close()

	var largest int64 // in SQL: UPDATE ... SET fence = ? WHERE fence <= ?
	write := func(fence int64) error {
		if fence < largest {
			return errors.New("refused a stale write")
		}
		largest = fence
		return nil
	}

	var fences []int64
	for range 2 {
		fmt.Println(rlock.New(client, "account:7").Do(context.Background(), func(ctx context.Context) error {
			fence := redlatch.HoldFrom(ctx).Fence()
			fences = append(fences, fence)
			return write(fence)
		}))
	}
	fmt.Println(write(fences[0]))
	// Output:
	// <nil>
	// <nil>
	// refused a stale write
}

// A periodic job skips its turn if the last run is still going.
func ExampleWithMaxWait() {
	rdb, stop := embeddedRedis()
	defer stop()
	client, err := redlatch.New(rdb)
	if err != nil {
		panic(err)
	}
	defer client.Close()

	ctx := context.Background()
	job := rlock.New(client, "reindex", redlatch.WithMaxWait(0))
	running, err := job.Lock(ctx)
	if err != nil {
		panic(err)
	}
	defer running.Unlock(ctx)

	if _, err := job.Lock(ctx); errors.Is(err, redlatch.ErrBusy) {
		fmt.Println("skipped")
	}
	// Output: skipped
}

// Shutdown asks the holders to stop, and waits until they have let go.
func ExampleClient_Shutdown() {
	rdb, stop := embeddedRedis()
	defer stop()
	client, err := redlatch.New(rdb)
	if err != nil {
		panic(err)
	}

	hold, err := rlock.New(client, "leader").Lock(context.Background())
	if err != nil {
		panic(err)
	}
	go func() {
		defer hold.Unlock(hold.Context())
		<-hold.Context().Done()
		fmt.Println("asked to stop:", errors.Is(context.Cause(hold.Context()), redlatch.ErrClosed))
	}()

	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	fmt.Println("error:", client.Shutdown(ctx))
	// Output:
	// asked to stop: true
	// error: <nil>
}
