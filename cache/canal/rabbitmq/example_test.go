package rabbitmq_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/redlatch/redlatch/cache"
	"github.com/redlatch/redlatch/cache/canal"
	"github.com/redlatch/redlatch/cache/canal/rabbitmq"
	"github.com/redlatch/redlatch/redlatchtest"
)

func ExampleConsumer_Run() {
	client, stop := redlatchtest.Start()
	defer stop()
	shops, err := cache.New(client, "shop", func(context.Context, int64) (string, error) { return "Tea house", nil })
	if err != nil {
		log.Panic(err)
	}
	defer shops.Close()
	router, err := canal.NewRouter(time.Second, canal.Rows("tb_shop", shops, canal.Int[int64]("id")))
	if err != nil {
		log.Panic(err)
	}
	defer router.Close()

	ctx, shutDown := context.WithCancel(context.Background())
	shutDown() // a service would on SIGTERM; until then Run goes on
	fmt.Println(rabbitmq.Consumer{URL: "amqp://localhost", Router: router}.Run(ctx))
	// Output: <nil>
}
