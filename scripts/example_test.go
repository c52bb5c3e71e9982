package scripts_test

import (
	"context"
	"fmt"
	"log"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/scripts"
)

// Clients load scripts as they need them. Loading them ahead only saves the
// first calls a round trip.
func ExampleAll() {
	server, err := miniredis.Run()
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer rdb.Close()

	for _, script := range scripts.All() {
		if sha, err := rdb.ScriptLoad(context.Background(), script.Source).Result(); sha != script.SHA {
			fmt.Println(script.Name, "was not loaded:", err)
		}
	}
	fmt.Println("done")
	// Output: done
}
