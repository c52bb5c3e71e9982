package main

import (
	"bytes"
	"net"
	"sync"
	"time"
)

// A delayedConn delivers each write late without holding up the next one, as a
// long wire would. Every path from a client through the server to a client has
// one write in it, so delaying this direction alone costs what half each way would.
type delayedConn struct {
	net.Conn
	latency time.Duration
	wire    chan packet // drained by deliver, which ends on Close
	closed  chan struct{}
	closing sync.Once
}

type packet struct {
	data []byte
	due  time.Time
}

func delay(conn net.Conn, latency time.Duration) net.Conn {
	c := &delayedConn{Conn: conn, latency: latency, wire: make(chan packet, 256), closed: make(chan struct{})}
	go c.deliver()
	return c
}

func (c *delayedConn) Write(data []byte) (int, error) {
	select {
	case c.wire <- packet{bytes.Clone(data), time.Now().Add(c.latency)}:
		return len(data), nil
	case <-c.closed:
		return 0, net.ErrClosed
	}
}

func (c *delayedConn) deliver() {
	for {
		select {
		case p := <-c.wire:
			time.Sleep(time.Until(p.due))
			if _, err := c.Conn.Write(p.data); err != nil {
				c.Close()
			}
		case <-c.closed:
			return
		}
	}
}

func (c *delayedConn) Close() error {
	c.closing.Do(func() { close(c.closed) })
	return c.Conn.Close()
}
