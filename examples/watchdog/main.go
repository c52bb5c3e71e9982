// Watchdog holds a lock for as long as the work takes: the 30 s lease is reset
// to 30 s every 10 s. A second caller waits, and if the holder is killed the
// lock frees itself. The story runs ten times faster, and also shows re-entry.
//
//	go run ./examples/watchdog
//	go run ./examples/watchdog -redis redis://localhost:6379 -serve localhost:8080
//	curl localhost:8080/hello
package main

import (
	"context"
	"net/http"
	"time"

	"github.com/redlatch/redlatch"
	"github.com/redlatch/redlatch/examples/internal/demo"
	"github.com/redlatch/redlatch/rlock"
)

const (
	lockName = "my-lock"
	workTime = 30 * time.Second
)

func main() { demo.Main(story, routes) }

// hello does work under the lock. Renewal needs no code, and work's context
// ends before anyone else can get the lock.
func hello(ctx context.Context, p *demo.Process, work func(context.Context) error) error {
	p.Say("wants %s", lockName)
	return rlock.New(p.Client, lockName).Do(ctx, func(ctx context.Context) error {
		p.Say("holds it, with fence %d", redlatch.HoldFrom(ctx).Fence())
		defer p.Say("stops working")
		return work(ctx)
	})
}

func handler(p *demo.Process, work func(context.Context) error) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/hello", demo.Text(func(r *http.Request) (string, error) {
		return "hello", hello(r.Context(), p, work)
	}))
	return mux
}

func routes(_ context.Context, env *demo.Env) (http.Handler, error) {
	work := func(ctx context.Context) error { return demo.Sleep(ctx, workTime) }
	return handler(env.Process("server"), work), nil
}
