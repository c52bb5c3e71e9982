package cache_test

import (
	"context"
	"fmt"
	"log"

	"github.com/redlatch/redlatch/cache"
	"github.com/redlatch/redlatch/redlatchtest"
)

func Example() {
	client, stop := redlatchtest.Start()
	defer stop()
	ctx := context.Background()

	database := map[int]string{1: "Tea house"}
	shops, err := cache.New(client, "shop", func(_ context.Context, id int) (string, error) {
		fmt.Println("query", id)
		if name, ok := database[id]; ok {
			return name, nil
		}
		return "", cache.ErrNotFound
	})
	if err != nil {
		log.Panic(err)
	}
	defer shops.Close()

	fmt.Println(shops.Get(ctx, 1))
	fmt.Println(shops.Get(ctx, 1))
	err = shops.Update(ctx, 1, func(context.Context) error {
		database[1] = "Noodle bar"
		return nil
	})
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(shops.Get(ctx, 1))
	// Output:
	// query 1
	// Tea house <nil>
	// Tea house <nil>
	// query 1
	// Noodle bar <nil>
}
