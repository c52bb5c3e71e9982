package bloom_test

import (
	"context"
	"fmt"
	"log"

	"github.com/redlatch/redlatch/bloom"
	"github.com/redlatch/redlatch/redlatchtest"
)

func Example() {
	client, stop := redlatchtest.Start()
	defer stop()
	ctx := context.Background()

	users, err := bloom.New(client, "users", 10_000, 0.01)
	if err != nil {
		log.Panic(err)
	}
	err = users.Rebuild(ctx, func(yield func(string, error) bool) {
		for _, name := range []string{"ada", "grace"} { // run the database query here
			if !yield(name, nil) {
				return
			}
		}
	})
	if err != nil {
		log.Panic(err)
	}
	if err := users.Add(ctx, "edsger"); err != nil {
		log.Panic(err)
	}

	for _, name := range []string{"ada", "edsger", "nobody"} {
		may, err := users.MayContain(ctx, name)
		fmt.Println(name, may, err)
	}
	// Output:
	// ada true <nil>
	// edsger true <nil>
	// nobody false <nil>
}
