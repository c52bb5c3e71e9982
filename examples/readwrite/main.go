// Readwrite guards a message with a read-write lock. Two reads run together;
// in every other pair the second waits for the first.
//
//	go run ./examples/readwrite
//	go run ./examples/readwrite -redis redis://localhost:6379 -serve localhost:8080
//	curl localhost:8080/write & curl localhost:8080/read
package main

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch"
	"github.com/redlatch/redlatch/examples/internal/demo"
	"github.com/redlatch/redlatch/rwlock"
)

const (
	lease    = 30 * time.Second
	workTime = 10 * time.Second
)

func main() { demo.Main(story, routes) }

// A board is one process's view of the message.
type board struct {
	*demo.Process
	lock *rwlock.RWMutex
	work func(context.Context) error // the slow part of a read or a write
}

func newBoard(p *demo.Process, work func(context.Context) error) board {
	// A fixed lease is never renewed: work that outlasts it has its context
	// cancelled, and Do reports redlatch.ErrLost.
	return board{p, rwlock.New(p.Client, "wr-lock", redlatch.WithLease(lease)), work}
}

func (b board) write(ctx context.Context) (string, error) {
	msg := uuid.NewString()
	b.Say("wants to write")
	return msg, b.lock.Do(ctx, func(ctx context.Context) error {
		b.Say("is writing")
		if err := b.work(ctx); err != nil {
			return err
		}
		if err := b.DB.Set(ctx, b.Key("myMsg"), msg, 0).Err(); err != nil {
			return err
		}
		b.Say("wrote %q", msg)
		return nil
	})
}

// read returns the message, which is empty before the first write.
func (b board) read(ctx context.Context) (msg string, err error) {
	b.Say("wants to read")
	err = b.lock.RLocker().Do(ctx, func(ctx context.Context) error {
		b.Say("is reading")
		if err := b.work(ctx); err != nil {
			return err
		}
		stored, err := b.DB.Get(ctx, b.Key("myMsg")).Result()
		if err != nil && !errors.Is(err, redis.Nil) {
			return err
		}
		msg = stored
		b.Say("read %q", msg)
		return nil
	})
	return msg, err
}

func (b board) handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/write", demo.Text(func(r *http.Request) (string, error) { return b.write(r.Context()) }))
	mux.Handle("/read", demo.Text(func(r *http.Request) (string, error) { return b.read(r.Context()) }))
	return mux
}

func routes(_ context.Context, env *demo.Env) (http.Handler, error) {
	work := func(ctx context.Context) error { return demo.Sleep(ctx, workTime) }
	return newBoard(env.Process("board"), work).handler(), nil
}
