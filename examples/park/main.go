// Park shares three parking spaces through a semaphore. A fourth car waits
// until one leaves, and the request that frees a space is not the one that
// took it. The same tool caps a service at 10,000 requests in flight.
//
//	go run ./examples/park
//	go run ./examples/park -redis redis://localhost:6379 -serve localhost:8080
//	curl localhost:8080/setPosition   # then /park and /go
package main

import (
	"context"
	"fmt"
	"net/http"

	"github.com/redlatch/redlatch/examples/internal/demo"
	"github.com/redlatch/redlatch/semaphore"
)

const spaces = 3

func main() { demo.Main(story, routes) }

// A gate is one process's way into the car park.
type gate struct {
	*demo.Process
	free *semaphore.Semaphore
}

func newGate(p *demo.Process) gate {
	return gate{p, semaphore.New(p.Client, "park")}
}

// open marks out the spaces. Only the first call in the fleet does anything.
func (g gate) open(ctx context.Context) (bool, error) {
	return g.free.TrySetPermits(ctx, spaces)
}

func (g gate) park(ctx context.Context) error {
	g.Say("a car arrives")
	if err := g.free.Acquire(ctx, 1); err != nil {
		return err
	}
	g.Say("the car parks")
	return nil
}

// leave frees a space. Permits have no owner, so any process may call it, and
// a call for a car that never parked adds a space.
func (g gate) leave(ctx context.Context) error {
	g.Say("a car leaves")
	return g.free.Release(ctx, 1)
}

func routes(_ context.Context, env *demo.Env) (http.Handler, error) {
	g := newGate(env.Process("gate"))
	mux := http.NewServeMux()
	mux.Handle("/setPosition", demo.Text(func(r *http.Request) (string, error) {
		if opened, err := g.open(r.Context()); !opened {
			return "already open", err
		}
		return fmt.Sprint(spaces, " spaces"), nil
	}))
	mux.Handle("/park", demo.Text(func(r *http.Request) (string, error) {
		return "parked", g.park(r.Context())
	}))
	mux.Handle("/go", demo.Text(func(r *http.Request) (string, error) {
		return "left", g.leave(r.Context())
	}))
	return mux, nil
}
