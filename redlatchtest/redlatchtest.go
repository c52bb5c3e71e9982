// Package redlatchtest gives tests a working redlatch client with no Redis
// installed.
//
// The server is a miniredis inside the test process, on a loopback port. It
// runs the same scripts as a real one, and its keys expire in real time but never
// within a script, so leases lapse as they do in production. It has no replicas
// and no Cluster. Servers and clients are closed when the test ends.
package redlatchtest

import (
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch"
	"github.com/redlatch/redlatch/internal/embedded"
)

// New returns a client on an empty server of its own.
func New(t testing.TB, opts ...redlatch.Option) *redlatch.Client {
	t.Helper()
	return NewServer(t).Client(opts...)
}

// Start is [New] for code that has no test at hand, such as an Example. It panics
// where New would fail the test. stop closes the client and the server.
func Start(opts ...redlatch.Option) (client *redlatch.Client, stop func()) {
	server, stopServer, err := embedded.Start()
	if err != nil {
		panic(err)
	}
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	client, err = redlatch.New(rdb, opts...)
	if err != nil {
		panic(err)
	}
	return client, func() {
		_, _ = client.Close(), rdb.Close()
		stopServer()
	}
}

// A Server is an embedded Redis that several clients share, each standing for
// one process of a fleet.
type Server struct {
	t    testing.TB
	addr string
}

// NewServer starts an empty server.
func NewServer(t testing.TB) *Server {
	t.Helper()
	m, stop, err := embedded.Start()
	if err != nil {
		t.Fatalf("redlatchtest: %v", err)
	}
	t.Cleanup(stop)
	return &Server{t: t, addr: m.Addr()}
}

// Addr returns the server's host and port, for code that dials by itself.
func (s *Server) Addr() string { return s.addr }

// Client returns a new client with connections of its own. A bad option fails
// the test that started the server.
func (s *Server) Client(opts ...redlatch.Option) *redlatch.Client {
	s.t.Helper()
	rdb := redis.NewClient(&redis.Options{Addr: s.addr})
	s.t.Cleanup(func() { _ = rdb.Close() })
	c, err := redlatch.New(rdb, opts...)
	if err != nil {
		s.t.Fatalf("redlatchtest: %v", err)
	}
	s.t.Cleanup(func() { _ = c.Close() })
	return c
}
