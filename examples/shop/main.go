// Shop is a service that reads shops through a cache. With no arguments it stages
// penetration, an avalanche and a breakdown, against a naive cache and against this
// one, and counts the queries.
//
//	go run -C examples/shop .
//	go run -C examples/shop . -redis redis://localhost:6379 -serve localhost:8080
//	curl localhost:8080/shop-type/list localhost:8080/category/tree
//	curl localhost:8080/shop/ID                      # it prints some ids as it starts
//	curl -X PUT localhost:8080/shop -d '{"id":"ID","name":"Noodle bar","area":"Quay","typeId":1}'
//
// The database is SQLite, in memory, unless -mysql gives a DSN. Set SHOP_ID_KEY to
// a secret, or the ids that it shows change with each start.
//
// It is a module of its own, so that the drivers stay out of the library's.
package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"flag"
	"net/http"
	"os"

	"github.com/redlatch/redlatch/examples/internal/demo"
)

var (
	mysqlDSN = flag.String("mysql", "", "`DSN` of a MySQL database, such as user:password@tcp(localhost:3306)/town")
	canalURL = flag.String("canal", "", "with -serve: follow canal.queue on the RabbitMQ at `URL`")
)

func main() { demo.Main(story, routes) }

func routes(ctx context.Context, env *demo.Env) (http.Handler, error) {
	db, err := openDatabase(ctx, *mysqlDSN)
	if err != nil {
		return nil, err
	}
	env.OnClose(db.Close)
	if *mysqlDSN == "" { // a database in memory is this process's alone, so its cache must be too
		env.Isolate()
	}
	p := env.Process("shop")
	s, err := newService(p, db)
	if err != nil {
		return nil, err
	}
	if err := s.shops.RebuildFilter(ctx, db.shopIDs(ctx)); err != nil {
		return nil, err
	}
	if *canalURL != "" {
		if err := s.followCanal(ctx, *canalURL); err != nil {
			return nil, err
		}
	}

	ids := newIDCodec(cmp.Or(os.Getenv("SHOP_ID_KEY"), rand.Text()))
	shown := 0
	for id, err := range db.shopIDs(ctx) {
		if shown++; err != nil || shown > 3 {
			break
		}
		p.Say("try /shop/%s", ids.show(id))
	}
	return api{s, ids}.handler(), nil
}
