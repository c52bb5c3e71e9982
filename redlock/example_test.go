package redlock_test

import (
	"context"
	"fmt"
	"log"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/internal/embedded"
	"github.com/redlatch/redlatch/redlock"
)

func Example() {
	var nodes []redis.UniversalClient
	for range 5 {
		server, stop, err := embedded.Start() // stands in for a Redis of its own
		if err != nil {
			log.Panic(err)
		}
		defer stop()
		node := redis.NewClient(&redis.Options{Addr: server.Addr()})
		defer node.Close()
		nodes = append(nodes, node)
	}

	quorum, err := redlock.NewQuorum(nodes)
	if err != nil {
		log.Panic(err)
	}
	defer quorum.Close()

	err = redlock.New(quorum, "payout").Do(context.Background(), func(context.Context) error {
		fmt.Println("a majority has granted the lock")
		return nil
	})
	fmt.Println(err)
	// Output:
	// a majority has granted the lock
	// <nil>
}
