// Package hub shares pub/sub connections among all of a client's waiters.
//
// There is one connection, opened when it is first needed and closed a moment
// after its last listener has gone. On a Cluster it goes to the server of the key
// that it is first needed for, since a message from another may take 40 ms to cross
// the Cluster's bus. Channels that Java may use with sharded pub/sub have a second
// subscription, on one connection for each shard.
//
// Messages are hints, and can be lost. Listeners hear of every subscription, the
// first and each after a break, and should then look at the state again.
//
// One goroutine decides which connection carries which channel; each connection
// has one that writes and one that reads. Hub.mu guards all their state.
package hub

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/internal/keys"
	"github.com/redlatch/redlatch/internal/slim"
)

const (
	tick   = 250 * time.Millisecond
	linger = time.Second // saves a busy name from subscribing for each wait
)

// Kind is what happened on a channel.
type Kind int

// The kinds of event.
const (
	Message    Kind = iota
	Subscribed      // messages before now may have been missed
	Broken          // messages are being missed, until the next Subscribed
)

// Handler hears of events. It runs on the hub's goroutines and must not block.
type Handler func(kind Kind, payload string)

// Hub is one client's subscriptions to one server, Sentinel group or Cluster.
type Hub struct {
	rdb     redis.UniversalClient
	cluster *redis.ClusterClient // nil unless rdb is one
	logger  *slog.Logger
	ctx     context.Context // ends on Close
	stop    context.CancelFunc
	kick    chan struct{}

	mu         sync.Mutex
	topics     slim.Map[topicKey, *topic]
	unplaced   []*topic
	links      map[string]*link // "" for classic pub/sub, or a shard's address
	running    bool
	noSharded  bool // the servers are older than Redis 7
	unanswered int  // links in a row that were ended for want of a pong
	toldACL    sync.Once
}

type topicKey struct {
	channel string
	sharded bool
}

type topic struct {
	topicKey
	near      string // a key on the server that its messages come from, if that is known
	handlers  map[*Handler]struct{}
	link      *link
	live      bool // the server has confirmed it
	lastEvent time.Time
	idleSince time.Time // when the last handler went
}

// New returns a hub. It does no I/O and starts no goroutine.
func New(rdb redis.UniversalClient, logger *slog.Logger) *Hub {
	h := &Hub{
		rdb:    rdb,
		logger: logger,
		kick:   make(chan struct{}, 1),
		links:  make(map[string]*link),
	}
	h.ctx, h.stop = context.WithCancel(context.Background())
	h.cluster, _ = rdb.(*redis.ClusterClient)
	return h
}

// Close ends every subscription.
func (h *Hub) Close() { h.stop() }

// Listen has a handler hear of a channel's events until stop is called. It does
// not wait. since is when the caller last looked at the state: if the channel was
// subscribed already and has had an event after that, the handler gets Subscribed
// at once. key is what the messages are likely to be about, or empty.
func (h *Hub) Listen(channel, key string, since time.Time, handler Handler) (stop func()) {
	return h.listen(topicKey{channel: channel}, key, since, &handler)
}

// ListenAsJava is Listen for the channel of a key that Java may share, and on a
// Cluster publish to in either way.
func (h *Hub) ListenAsJava(channel, key string, since time.Time, handler Handler) (stop func()) {
	stopClassic := h.Listen(channel, key, since, handler)
	if h.cluster == nil || keys.Slot(channel) != keys.Slot(key) {
		return stopClassic
	}
	stopSharded := h.listen(topicKey{channel, true}, key, since, &handler)
	return func() { stopClassic(); stopSharded() }
}

func (h *Hub) listen(key topicKey, near string, since time.Time, handler *Handler) (stop func()) {
	h.mu.Lock()
	t := h.topics.Get(key)
	if t == nil {
		t = &topic{topicKey: key, near: near, handlers: make(map[*Handler]struct{}, 1)}
		h.topics.Put(key, t)
		h.unplaced = append(h.unplaced, t)
		signal(h.kick)
	}
	t.handlers[handler] = struct{}{}
	missed := t.live && !t.lastEvent.Before(since)
	if !h.running {
		h.running = true
		go h.run()
	}
	h.mu.Unlock()

	if missed {
		(*handler)(Subscribed, "")
	}
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if delete(t.handlers, handler); len(t.handlers) == 0 {
			t.idleSince = time.Now()
		}
	}
}

// run places new topics at once, and tidies up on a slow tick, which also spaces
// out attempts to reconnect. It ends on Close, or when no topic is left.
func (h *Hub) run() {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for {
		h.place()
		select {
		case <-h.kick:
		case <-ticker.C:
			if !h.tidy() {
				return
			}
		case <-h.ctx.Done():
			return
		}
	}
}

func (h *Hub) place() {
	h.mu.Lock()
	topics := h.unplaced
	h.unplaced = nil
	h.mu.Unlock()

	for _, t := range topics {
		addr, rdb, err := h.serverOf(t)
		h.mu.Lock()
		switch {
		case h.topics.Get(t.topicKey) != t || t.sharded && h.noSharded:
		case err != nil:
			h.unplaced = append(h.unplaced, t)
		default:
			if h.links[addr] == nil {
				h.links[addr] = h.newLink(addr, rdb)
			}
			h.links[addr].add(t)
		}
		h.mu.Unlock()
	}
}

func (h *Hub) serverOf(t *topic) (addr string, rdb redis.UniversalClient, err error) {
	if h.cluster == nil || t.near == "" {
		return "", h.rdb, nil
	}
	switch primary, err := h.cluster.MasterForKey(h.ctx, t.near); {
	case err == nil && t.sharded:
		return primary.Options().Addr, primary, nil
	case err == nil:
		return "", primary, nil
	case t.sharded:
		return "", nil, err
	}
	return "", h.rdb, nil // any server will do
}

// tidy drops idle topics and connections, checks on the rest, and reports whether
// any topic is left.
func (h *Hub) tidy() bool {
	now := time.Now()
	h.mu.Lock()
	for t := range h.topics.Values() {
		if len(t.handlers) == 0 && now.Sub(t.idleSince) >= linger {
			h.topics.Delete(t.topicKey)
			if t.link != nil {
				t.link.drop(t)
			}
		}
	}
	var ended []*link
	for _, l := range h.links {
		if len(l.topics) == 0 || !l.healthy(now) {
			ended = append(ended, l)
		}
	}
	h.running = h.topics.Len() > 0
	running := h.running
	h.mu.Unlock()

	for _, l := range ended {
		l.end()
	}
	return running
}

// note records an event on a topic, and returns the handlers to call. The caller
// holds Hub.mu.
func (t *topic) note(kind Kind) []*Handler {
	t.live = kind != Broken
	t.lastEvent = time.Now()
	return slices.Collect(maps.Keys(t.handlers))
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
