// Package embedded starts the in-process Redis that tests and examples run on.
package embedded

import (
	"sync"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
)

// Redis is a miniredis whose keys expire, but never in the middle of a script,
// where a real server's do not either. Its clock moves with each client's command.
type Redis struct {
	*miniredis.Miniredis
	clients sync.Map // of *server.Peer

	clock   sync.Mutex
	stopped bool
}

// Start returns an empty server, and the function that stops it.
func Start() (r *Redis, stop func(), err error) {
	m, err := miniredis.Run()
	if err != nil {
		return nil, nil, err
	}
	r = &Redis{Miniredis: m}
	r.tick()
	m.ClockTTL(true)
	connections := m.Server()
	connections.SetPreHook(func(peer *server.Peer, _ string, _ ...string) (handled bool) {
		if r.isClient(peer) {
			r.tick()
		}
		return false
	})
	return r, func() {
		// An INFO that runs during m.Close panics, so the connections go first.
		m.CtxCancel()
		connections.Close()
		m.Close()
	}, nil
}

// SetTime stops the clock at t.
func (r *Redis) SetTime(t time.Time) {
	r.clock.Lock()
	defer r.clock.Unlock()
	r.stopped = true
	r.Miniredis.SetTime(t)
}

// tick waits for any running script, since that has the server's lock.
func (r *Redis) tick() {
	r.clock.Lock()
	defer r.clock.Unlock()
	if !r.stopped {
		r.Miniredis.SetTime(time.Now())
	}
}

// isClient tells a connection from a script, whose commands come on peers that have
// a context from the start.
func (r *Redis) isClient(peer *server.Peer) bool {
	_, known := r.clients.Load(peer)
	if known || peer.Ctx != nil {
		return known
	}
	r.clients.Store(peer, nil)
	peer.OnDisconnect(func() { r.clients.Delete(peer) })
	return true
}
