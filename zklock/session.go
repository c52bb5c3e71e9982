package zklock

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/redlatch/redlatch"
	"github.com/redlatch/redlatch/internal/engine"
)

const connectWithin, handshakeWithin = 10 * time.Second, 4 * time.Second

// Session is one process's connection to an ensemble. If its ZooKeeper session
// expires, its holds are lost and it goes on with a new one. It is safe for
// concurrent use.
type Session struct {
	client  *engine.Client
	conn    *zk.Conn
	timeout atomic.Int64 // in ms, as the server granted it
	watches sync.Map     // a node's path → the channel that is closed when its watch fires

	mu      sync.Mutex
	pauses  map[string]*pause // by parent
	hurried bool
}

// Option configures a [Session].
type Option func(*engine.Config)

// WithSessionTimeout sets how long a dead holder keeps others out. The default is
// 30 s. The server may grant another: by default from 2 to 20 of its ticks.
func WithSessionTimeout(d time.Duration) Option {
	return func(c *engine.Config) {
		if c.Lease = d; d < engine.MinWatchdogTimeout || d > 24*time.Hour {
			c.Err = fmt.Errorf("the session timeout of %v is out of range: the least is 100ms, and the most a day", d)
		}
	}
}

// WithLogger is as [redlatch.WithLogger].
func WithLogger(l *slog.Logger) Option { return Option(redlatch.WithLogger(l)) }

// WithObserver is as [redlatch.WithObserver].
func WithObserver(o redlatch.Observer) Option { return Option(redlatch.WithObserver(o)) }

// Connect starts a session on one of the servers, each "host:port". It gives up
// after 10 s.
func Connect(servers []string, opts ...Option) (*Session, error) {
	config, err := engine.Configure(opts)
	if err != nil {
		return nil, fmt.Errorf("zklock: %w", err)
	}
	s, log := &Session{pauses: make(map[string]*pause)}, &lastWord{}
	conn, events, err := zk.Connect(servers, config.Lease, zk.WithDialer(s.dial), zk.WithLogger(log), zk.WithLogInfo(false))
	if err != nil {
		return nil, fmt.Errorf("zklock: connect to %q: %w", servers, err)
	}
	for deadline := time.After(connectWithin); conn.State() != zk.StateHasSession; {
		select {
		case <-events:
		case <-deadline:
			conn.Close()
			return nil, fmt.Errorf("zklock: connect to %q: no session after %v: %s", servers, connectWithin, log)
		}
	}
	config.Lease = s.lease()
	s.client, s.conn = engine.NewClient(config), conn
	return s, nil
}

// lease is how long a reply from the leader vouches for the session. The rest of
// the timeout allows for a follower that dies before it passes a heartbeat on.
func (s *Session) lease() time.Duration {
	return time.Duration(s.timeout.Load()) * time.Millisecond * 2 / 3
}

// Shutdown is as [redlatch.Client.Shutdown].
func (s *Session) Shutdown(ctx context.Context) error {
	defer s.conn.Close()
	s.hurry()
	return s.client.Shutdown(ctx)
}

// Close ends every wait and every hold's context with [redlatch.ErrClosed], and
// then the session, which frees its locks at once.
func (s *Session) Close() error {
	s.hurry()
	s.client.Close()
	s.conn.Close()
	return nil
}

var errNoSession = errors.New("not connected to ZooKeeper")

func (s *Session) trouble() error {
	if s.conn.State() != zk.StateHasSession {
		return errNoSession
	}
	return nil
}

// watchNode returns a channel that is closed when a node may have gone. Callers
// share a watch, since one cannot be taken back when its caller gives up.
func (s *Session) watchNode(node string) (<-chan struct{}, error) {
	if fired, ok := s.watches.Load(node); ok {
		return fired.(chan struct{}), nil
	}
	_, _, events, err := s.conn.GetW(node) // unlike ExistsW, it leaves no watch on a missing node
	if err != nil {
		return nil, err
	}
	fired := make(chan struct{})
	s.watches.Store(node, fired)
	go func() {
		select {
		case <-events:
		case <-s.client.Closed():
		}
		s.watches.CompareAndDelete(node, fired)
		close(fired)
	}()
	return fired, nil
}

func (s *Session) dial(network, address string, timeout time.Duration) (net.Conn, error) {
	conn, err := net.DialTimeout(network, address, timeout)
	if err != nil {
		return nil, err
	}
	// Package zk would wait minutes for a server that accepts and then says nothing.
	return &handshake{Conn: conn, timeout: &s.timeout, giveUp: time.AfterFunc(handshakeWithin, func() { _ = conn.Close() })}, nil
}

// handshake reads the granted timeout, which package zk keeps to itself. A server's
// first reply starts with three 32-bit numbers: its length, a version, and that.
type handshake struct {
	net.Conn
	timeout *atomic.Int64
	start   []byte
	giveUp  *time.Timer
}

func (h *handshake) Read(p []byte) (int, error) {
	const size = 12
	n, err := h.Conn.Read(p)
	if len(h.start) < size {
		h.giveUp.Stop()
		h.start = append(h.start, p[:min(n, size-len(h.start))]...)
		if len(h.start) == size && binary.BigEndian.Uint32(h.start[8:]) > 0 { // 0 is for a session that has expired
			h.timeout.Store(int64(binary.BigEndian.Uint32(h.start[8:])))
		}
	}
	return n, err
}

// lastWord is package zk's logger. It keeps the last message, for Connect's error.
type lastWord struct{ text atomic.Pointer[string] }

func (l *lastWord) Printf(format string, args ...any) {
	l.text.Store(new(fmt.Sprintf(format, args...)))
}

func (l *lastWord) String() string {
	if text := l.text.Load(); text != nil {
		return *text
	}
	return "no reply"
}
