package zklock_test

import (
	"context"
	"fmt"
	"log"

	"github.com/redlatch/redlatch"
	"github.com/redlatch/redlatch/zklock"
)

// This needs a ZooKeeper, so it is compiled but not run.
func Example() {
	session, err := zklock.Connect([]string{"localhost:2181"})
	if err != nil {
		log.Panic(err)
	}
	defer session.Close()

	err = zklock.New(session, "/locks/payout").Do(context.Background(), func(ctx context.Context) error {
		fmt.Println("holding, with fence", redlatch.HoldFrom(ctx).Fence())
		return nil
	})
	if err != nil {
		log.Panic(err)
	}
}
