package bloom_test

import (
	"context"
	"fmt"
	"log"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch"
	"github.com/redlatch/redlatch/bloom"
)

func Example() {
	server, err := miniredis.Run()
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer rdb.Close()
	client, err := redlatch.New(rdb)
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	ctx := context.Background()

	users, err := bloom.New(client, "users", 10_000, 0.01)
	if err != nil {
		log.Fatal(err)
	}
	err = users.Rebuild(ctx, func(yield func(string, error) bool) {
		for _, name := range []string{"ada", "grace"} { // run the database query here
			if !yield(name, nil) {
				return
			}
		}
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := users.Add(ctx, "edsger"); err != nil {
		log.Fatal(err)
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
