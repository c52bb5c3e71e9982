// Package demo is the plumbing that the examples share: flags, an embedded
// Redis, a timeline and an HTTP server. None of it is needed to use redlatch.
package demo

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// storyLimit turns a story that hangs into one that fails.
const storyLimit = time.Minute

// A Story plays a scenario and returns an error if the outcome is wrong.
type Story func(context.Context, *Env) error

// Routes builds the handler that -serve exposes.
type Routes func(context.Context, *Env) (http.Handler, error)

// Main is an example's main function: it plays the story or, with -serve,
// serves the routes, which may be nil. An example with flags of its own
// defines them before it calls Main.
func Main(story Story, routes Routes) {
	url := flag.String("redis", "", "`URL` of a Redis, such as redis://localhost:6379 (default $REDIS_URL, or else an embedded one)")
	var addr string
	if routes != nil {
		flag.StringVar(&addr, "serve", "", "serve the HTTP routes on `ADDR`, such as localhost:8080, with the real times")
	}
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "unexpected argument %q\n", flag.Arg(0))
		flag.Usage()
		os.Exit(2)
	}
	if err := run(cmp.Or(*url, os.Getenv("REDIS_URL")), addr, story, routes); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run(url, addr string, story Story, routes Routes) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // so that a second Ctrl-C kills

	env, err := Open(ctx, url, os.Stdout)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, env.Close()) }()

	if addr == "" {
		return env.Play(ctx, story)
	}
	handler, err := routes(ctx, env)
	if err != nil {
		return err
	}
	return serve(ctx, env, addr, handler)
}

// Play runs a story under names of its own, so that it can run twice, or
// beside real data, on one server.
func (e *Env) Play(ctx context.Context, story Story) error {
	ctx, cancel := context.WithTimeout(ctx, storyLimit)
	defer cancel()
	e.Isolate()
	if err := story(ctx, e); err != nil {
		return err
	}
	e.Logf("", "ok")
	return nil
}
