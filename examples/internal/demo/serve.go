package demo

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"time"
)

// drainLimit is how long requests get to unlock after Ctrl-C.
const drainLimit = 5 * time.Second

// Text is an HTTP handler that answers with a line of text, or with status 500
// and its error.
type Text func(*http.Request) (string, error)

func (fn Text) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	line, err := fn(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	fmt.Fprintln(w, line)
}

// serve runs until ctx ends, which also ends the requests' contexts.
func serve(ctx context.Context, env *Env, addr string, handler http.Handler) error {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return fmt.Errorf("-serve wants an address such as localhost:8080: %w", err)
	}
	server := &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: 10 * time.Second,
		BaseContext:       func(net.Listener) context.Context { return ctx },
	}
	env.Logf("", "serving on http://%s", listener.Addr())

	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	drain, cancel := context.WithTimeout(context.Background(), drainLimit)
	defer cancel()
	return server.Shutdown(drain)
}
