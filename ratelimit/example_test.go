package ratelimit_test

import (
	"context"
	"fmt"
	"time"

	"github.com/redlatch/redlatch/ratelimit"
	"github.com/redlatch/redlatch/redlatchtest"
)

func Example() {
	client, stop := redlatchtest.Start()
	defer stop()

	logins := ratelimit.New(client, "login:ada", 2, time.Hour)
	for range 3 {
		ok, retryAfter, err := logins.Allow(context.Background(), 1)
		fmt.Println(ok, retryAfter.Round(time.Minute), err)
	}
	// Output:
	// true 0s <nil>
	// true 0s <nil>
	// false 1h0m0s <nil>
}
