package canal_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/redlatch/redlatch/cache"
	"github.com/redlatch/redlatch/cache/canal"
	"github.com/redlatch/redlatch/redlatchtest"
)

func Example() {
	client, stop := redlatchtest.Start()
	defer stop()
	ctx := context.Background()

	row := "Tea house"
	shops, err := cache.New(client, "shop", func(context.Context, int64) (string, error) { return row, nil })
	if err != nil {
		log.Panic(err)
	}
	defer shops.Close()
	router, err := canal.NewRouter(time.Second, canal.Rows("tb_shop", shops, canal.Int[int64]("id")))
	if err != nil {
		log.Panic(err)
	}
	defer router.Close()

	fmt.Println(shops.Get(ctx, 7))
	row = "Noodle bar" // someone edits the table by hand, and Canal reports it
	fmt.Println(router.Handle(ctx, []byte(`{"database":"town","table":"tb_shop","type":"UPDATE","data":[{"id":"7"}]}`)))
	fmt.Println(shops.Get(ctx, 7))
	// Output:
	// Tea house <nil>
	// <nil>
	// Noodle bar <nil>
}
