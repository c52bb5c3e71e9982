package rlock_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/redlatch/redlatch"
	"github.com/redlatch/redlatch/redlatchtest"
	"github.com/redlatch/redlatch/rlock"
)

func Example() {
	client, stop := redlatchtest.Start()
	defer stop()

	err := rlock.New(client, "order:42").Do(context.Background(), func(ctx context.Context) error {
		// ctx ends if the lock is lost: pass it to whatever the lock guards.
		fmt.Println("shipping order 42")
		return ctx.Err()
	})
	fmt.Println("error:", err)
	// Output:
	// shipping order 42
	// error: <nil>
}

// The context says who the owner is. Under a hold's context a call re-enters,
// and under any other it is a rival, even on the same goroutine.
func ExampleMutex_Lock() {
	client, stop := redlatchtest.Start()
	defer stop()
	ctx := context.Background()
	mu := rlock.New(client, "order:42")

	outer, err := mu.Lock(ctx)
	if err != nil {
		fmt.Println(err)
		return
	}
	defer outer.Unlock(ctx)

	inner, err := mu.Lock(outer.Context())
	if err != nil {
		fmt.Println(err)
		return
	}
	defer inner.Unlock(ctx)

	info, err := mu.Info(ctx)
	fmt.Println("entries:", info.Count, err)

	_, err = mu.TryLock(ctx)
	fmt.Println("busy for others:", errors.Is(err, redlatch.ErrBusy))
	// Output:
	// entries: 2 <nil>
	// busy for others: true
}

func ExampleMutex_ForceUnlock() {
	client, stop := redlatchtest.Start()
	defer stop()
	ctx := context.Background()
	mu := rlock.New(client, "import")

	stuck, err := mu.Lock(ctx)
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(mu.ForceUnlock(ctx))
	fmt.Println("the holder lost it:", errors.Is(stuck.Unlock(ctx), redlatch.ErrLost))
	// Output:
	// true <nil>
	// the holder lost it: true
}
