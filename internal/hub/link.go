package hub

import (
	"context"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	pingEvery = time.Second
	// pongWithin starts short, and doubles with each link in a row that was never
	// answered, so that a slow network works too.
	pongWithin = 2 * time.Second
)

// link is one pub/sub connection. At the first sign of trouble it is closed, and
// its topics are placed afresh: go-redis would reconnect by itself, but it cannot
// see a dead link, follow a slot, or resubscribe to sharded channels.
type link struct {
	h      *Hub
	addr   string
	pubsub *redis.PubSub
	cancel context.CancelFunc
	kick   chan struct{}

	// Guarded by Hub.mu.
	topics     map[string]*topic
	changes    map[string]bool // channel → subscribe, or else unsubscribe
	pingDue    bool
	pinged     time.Time // when the last ping fell due
	heardUntil time.Time // the same, of the last one that was answered
	ended      bool
}

// newLink is called with h.mu held.
func (h *Hub) newLink(addr string, rdb redis.UniversalClient) *link {
	ctx, cancel := context.WithCancel(h.ctx)
	l := &link{
		h:       h,
		addr:    addr,
		pubsub:  rdb.Subscribe(ctx), // with no channels it does not connect
		cancel:  cancel,
		kick:    make(chan struct{}, 1),
		topics:  make(map[string]*topic),
		changes: make(map[string]bool),
		pingDue: true,
		pinged:  time.Now(),
	}
	context.AfterFunc(ctx, func() { _ = l.pubsub.Close() }) // nothing else ends a read
	go l.write(ctx)
	return l
}

func (l *link) sharded() bool { return l.addr != "" }

// add, drop and healthy are called with Hub.mu held.

func (l *link) add(t *topic) {
	t.link, l.topics[t.channel], l.changes[t.channel] = l, t, true
	signal(l.kick)
}

func (l *link) drop(t *topic) {
	delete(l.topics, t.channel)
	l.changes[t.channel] = false
	signal(l.kick)
}

func (l *link) healthy(now time.Time) bool {
	if l.heardUntil.Before(l.pinged) {
		if now.Sub(l.pinged) < pongWithin<<l.h.unanswered {
			return true
		}
		l.h.unanswered = min(l.h.unanswered+1, 3)
		return false
	}
	if now.Sub(l.pinged) >= pingEvery {
		l.pingDue, l.pinged = true, now
		signal(l.kick)
	}
	return true
}

func (l *link) end() {
	h := l.h
	var handlers []*Handler
	h.mu.Lock()
	if l.ended {
		h.mu.Unlock()
		return
	}
	l.ended = true
	delete(h.links, l.addr)
	for _, t := range l.topics {
		if t.live {
			handlers = append(handlers, t.note(Broken)...)
		}
		t.link = nil
		h.unplaced = append(h.unplaced, t)
	}
	broke := len(l.topics) > 0
	l.topics = nil
	h.mu.Unlock()

	l.cancel()
	for _, handler := range handlers {
		(*handler)(Broken, "")
	}
	if broke && h.cluster != nil && h.ctx.Err() == nil {
		h.cluster.ReloadState(h.ctx)
	}
}

func (l *link) write(ctx context.Context) {
	defer l.end()
	for reading := false; ; reading = true {
		select {
		case <-l.kick:
		case <-ctx.Done():
			return
		}
		l.h.mu.Lock()
		changes, ping := l.changes, l.pingDue
		l.changes, l.pingDue = make(map[string]bool), false
		l.h.mu.Unlock()

		// One command for each channel: the server refuses a command as a whole.
		for channel, subscribe := range changes {
			if l.command(subscribe)(ctx, channel) != nil {
				return
			}
		}
		if ping && l.pubsub.Ping(ctx) != nil {
			return
		}
		if !reading {
			go l.read(ctx)
		}
	}
}

func (l *link) command(subscribe bool) func(context.Context, ...string) error {
	switch {
	case l.sharded() && subscribe:
		return l.pubsub.SSubscribe
	case l.sharded():
		return l.pubsub.SUnsubscribe
	case subscribe:
		return l.pubsub.Subscribe
	}
	return l.pubsub.Unsubscribe
}

func (l *link) read(ctx context.Context) {
	defer l.end()
	for {
		received, err := l.pubsub.Receive(ctx)
		if err != nil && !l.tolerate(err) {
			return
		}
		switch received := received.(type) {
		case *redis.Message:
			l.dispatch(received.Channel, Message, received.Payload)
		case *redis.Subscription:
			if !strings.Contains(received.Kind, "unsubscribe") {
				l.dispatch(received.Channel, Subscribed, "")
			} else if l.sharded() && l.carries(received.Channel) {
				return // its slot has moved
			}
		case *redis.Pong:
			l.ponged()
		}
	}
}

// tolerate reports whether the link can go on after an error.
func (l *link) tolerate(err error) bool {
	h, text := l.h, err.Error()
	if l.sharded() && strings.Contains(text, "unknown command") {
		h.mu.Lock()
		h.noSharded = true
		h.mu.Unlock()
	}
	if !redis.IsPermissionError(err) {
		return false
	}
	if strings.Contains(text, "'ping'") {
		l.ponged() // a refusal shows as well that the link is alive
		return true
	}
	h.toldACL.Do(func() {
		h.logger.Warn("redlatch: the ACL refuses a subscription, so waiters poll and Java is not woken; allow +@pubsub &redlatch:* &redisson_*",
			"error", err)
	})
	return true
}

func (l *link) ponged() {
	l.h.mu.Lock()
	defer l.h.mu.Unlock()
	l.heardUntil = l.pinged
	if time.Since(l.pinged) < pongWithin/2 {
		l.h.unanswered = 0
	}
}

func (l *link) carries(channel string) bool {
	l.h.mu.Lock()
	defer l.h.mu.Unlock()
	return l.topics[channel] != nil
}

func (l *link) dispatch(channel string, kind Kind, payload string) {
	var handlers []*Handler
	l.h.mu.Lock()
	if t := l.topics[channel]; t != nil {
		handlers = t.note(kind)
	}
	l.h.mu.Unlock()
	for _, handler := range handlers {
		(*handler)(kind, payload)
	}
}
