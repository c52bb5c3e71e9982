package rwlock_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch"
	"github.com/redlatch/redlatch/rwlock"
)

// A writer publishes new prices, then downgrades: it goes on reading what it
// wrote, other readers may join it, and no writer can come between.
func Example() {
	server, err := miniredis.Run() // stands in for your Redis
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer rdb.Close()
	client, err := redlatch.New(rdb)
	if err != nil {
		fmt.Println(err)
		return
	}
	defer client.Close()

	ctx := context.Background()
	prices := rwlock.New(client, "prices")

	var reading *redlatch.Hold
	err = prices.Do(ctx, func(ctx context.Context) (err error) {
		fmt.Println("writing alone")
		reading, err = prices.RLock(ctx)
		return err
	})
	if err != nil {
		fmt.Println(err)
		return
	}
	defer reading.Unlock(ctx)

	err = prices.RLocker().Do(ctx, func(context.Context) error {
		fmt.Println("a second reader joins")
		return nil
	})
	if err != nil {
		fmt.Println(err)
	}

	_, err = prices.TryLock(ctx)
	fmt.Println("a writer is kept out:", errors.Is(err, redlatch.ErrBusy))
	_, err = prices.Lock(reading.Context())
	fmt.Println("a reader cannot upgrade:", errors.Is(err, rwlock.ErrUpgrade))
	// Output:
	// writing alone
	// a second reader joins
	// a writer is kept out: true
	// a reader cannot upgrade: true
}
