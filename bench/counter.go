package main

import (
	"bytes"
	"context"
	"net"
	"sync/atomic"
)

type dialer = func(ctx context.Context, network, addr string) (net.Conn, error)

// A commandCounter counts what a client sends. It reads the wire because the
// server's statistics mix in what scripts call, and go-redis's hooks miss
// subscription connections.
type commandCounter struct{ atomic.Int64 }

func (c *commandCounter) around(dial dialer) dialer {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return countedConn{conn, c}, nil
	}
}

type countedConn struct {
	net.Conn
	counter *commandCounter
}

// Write counts the lines that open an array, as each command does. An argument
// that looks like one can only make the count too high.
func (c countedConn) Write(data []byte) (int, error) {
	for line := range bytes.Lines(data) {
		if line[0] == '*' {
			c.counter.Add(1)
		}
	}
	return c.Conn.Write(data)
}
