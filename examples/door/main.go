// Door uses a count-down latch: the caretaker locks the school door once three
// classes have left.
//
//	go run ./examples/door
//	go run ./examples/door -redis redis://localhost:6379 -serve localhost:8080
//	curl localhost:8080/lockDoor   # waits for /gogogo/1, /gogogo/2 and /gogogo/3
package main

import (
	"context"
	"net/http"

	"github.com/redlatch/redlatch/examples/internal/demo"
	"github.com/redlatch/redlatch/latch"
)

const classes = 3

func main() { demo.Main(story, routes) }

// A school is one process's view of the building.
type school struct {
	*demo.Process
	door *latch.Latch
}

func newSchool(p *demo.Process) school {
	return school{p, latch.New(p.Client, "door")}
}

// startCount leaves a count that is under way alone, so that a second
// caretaker waits for the same classes.
func (s school) startCount(ctx context.Context) error {
	_, err := s.door.TrySetCount(ctx, classes)
	return err
}

func (s school) lockDoor(ctx context.Context) error {
	s.Say("waits for the classes to leave")
	if err := s.door.Wait(ctx); err != nil {
		return err
	}
	s.Say("locks the door")
	return nil
}

// leave counts each class once, however often it reports.
func (s school) leave(ctx context.Context, class string) error {
	s.Say("class %q leaves", class)
	return s.door.CountDownOnce(ctx, class)
}

func routes(_ context.Context, env *demo.Env) (http.Handler, error) {
	s := newSchool(env.Process("school"))
	mux := http.NewServeMux()
	mux.Handle("/lockDoor", demo.Text(func(r *http.Request) (string, error) {
		if err := s.startCount(r.Context()); err != nil {
			return "", err
		}
		return "door locked", s.lockDoor(r.Context())
	}))
	mux.Handle("/gogogo/{id}", demo.Text(func(r *http.Request) (string, error) {
		class := r.PathValue("id")
		return "class " + class + " has left", s.leave(r.Context(), class)
	}))
	return mux, nil
}
