package cache

import (
	"context"
	"crypto/rand"
	"hash/maphash"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/redlatch/redlatch/internal/batch"
	"github.com/redlatch/redlatch/internal/engine"
	"github.com/redlatch/redlatch/internal/hub"
	"github.com/redlatch/redlatch/scripts"
)

const (
	beatEvery = time.Second
	maxLag    = 3 * time.Second
	// firstWait is how long after New a read waits for the subscription, so that
	// its value can be kept.
	firstWait = 250 * time.Millisecond
)

// tier is the entries that this process keeps. A nil one keeps nothing.
//
// A subscription can be alive and still hear nothing, as on a primary that has been
// replaced. So the tier sends itself a beat by the way that invalidations take, and
// is trusted only for maxLag after the last beat that came back was sent.
type tier[V any] struct {
	entries *otter.Cache[string, *kept[V]]
	epoch   time.Time
	seed    maphash.Seed

	era        atomic.Uint64 // entries of an earlier one do not count
	trustUntil atomic.Int64  // since the epoch
	stripes    [1024]stripe
	subscribed *future[struct{}]

	mu       sync.Mutex
	live     bool
	lastBeat int64 // the number of the last that came back
}

// stripe counts the invalidations of some keys.
type stripe struct {
	sync.Mutex
	drops atomic.Uint64
}

// ticket is taken before a read, and lets its value in if nothing was dropped since.
type ticket struct{ era, drops uint64 }

type kept[V any] struct {
	item
	value   V // in place of the bytes, if it can be shared
	era     uint64
	expires time.Duration // since the epoch
}

func newTier[V any](life context.Context, server *engine.Server, ops *scripts.Cache, size int) *tier[V] {
	t := &tier[V]{
		entries: otter.Must(&otter.Options[string, *kept[V]]{MaximumSize: size}),
		epoch:   time.Now(), seed: maphash.MakeSeed(), subscribed: newFuture[struct{}](),
	}
	go t.follow(life, server, ops)
	return t
}

// follow listens and sends beats until the cache is closed. Beat n is sent no
// earlier than n periods after the epoch.
func (t *tier[V]) follow(life context.Context, server *engine.Server, ops *scripts.Cache) {
	beats := "redlatch:beat:" + rand.Text()
	defer server.Hub.Listen(beats, "", time.Time{}, t.onBeat)()
	defer server.Hub.Listen(ops.Tiers, "", time.Time{}, t.onInvalidation)()
	defer t.entries.InvalidateAll()
	time.AfterFunc(firstWait, func() { t.subscribed.set(struct{}{}) })

	for beat := int64(1); ; beat = int64(time.Since(t.epoch)/beatEvery) + 1 {
		select {
		case <-time.After(time.Until(t.epoch.Add(time.Duration(beat) * beatEvery))):
			server.Run(life, ops.Tell(beats, strconv.FormatInt(beat, 10)), batch.Hasty)
		case <-life.Done():
			return
		}
	}
}

func (t *tier[V]) onInvalidation(kind hub.Kind, message string) {
	if kind == hub.Message && len(message) > 0 && message != scripts.AllKeys {
		t.drop(message[1:])
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.dropAll()
	switch kind {
	case hub.Broken:
		t.live = false
		t.trustUntil.Store(0)
	case hub.Subscribed:
		now := time.Since(t.epoch)
		t.live, t.lastBeat = true, int64(now/beatEvery)
		t.trustUntil.Store(int64(now + maxLag))
		t.subscribed.set(struct{}{})
	case hub.Message:
	}
}

func (t *tier[V]) onBeat(kind hub.Kind, message string) {
	beat, err := strconv.ParseInt(message, 10, 64)
	t.mu.Lock()
	defer t.mu.Unlock()
	if kind != hub.Message || err != nil || !t.live || beat <= t.lastBeat {
		return
	}
	if beat != t.lastBeat+1 { // invalidations may have gone missing with it
		t.dropAll()
	}
	t.lastBeat = beat
	t.trustUntil.Store(beat*int64(beatEvery) + int64(maxLag))
}

func (t *tier[V]) stripe(text string) *stripe {
	return &t.stripes[maphash.String(t.seed, text)%uint64(len(t.stripes))]
}

func (t *tier[V]) get(text string) *kept[V] {
	if t == nil {
		return nil
	}
	k, ok := t.entries.GetIfPresent(text)
	if !ok {
		return nil
	}
	// The trust is read first: it comes back only after the era has moved on.
	if now := time.Since(t.epoch); int64(now) >= t.trustUntil.Load() || now >= k.expires || k.era != t.era.Load() {
		return nil
	}
	return k
}

func (t *tier[V]) ticket(ctx context.Context, text string) ticket {
	if t == nil {
		return ticket{}
	}
	if t.trustUntil.Load() == 0 {
		_, _ = t.subscribed.wait(ctx) // the read reports a context that has ended
	}
	return ticket{t.era.Load(), t.stripe(text).drops.Load()}
}

func (t *tier[V]) put(text string, since ticket, k *kept[V]) {
	k.era, k.expires = since.era, k.freshTo.Sub(t.epoch)
	s := t.stripe(text)
	s.Lock()
	defer s.Unlock()
	if s.drops.Load() == since.drops {
		t.entries.Set(text, k)
	}
}

func (t *tier[V]) drop(text string) {
	if t == nil {
		return
	}
	s := t.stripe(text)
	s.Lock()
	defer s.Unlock()
	s.drops.Add(1)
	t.entries.Invalidate(text)
}

func (t *tier[V]) dropAll() {
	if t != nil {
		t.era.Add(1)
	}
}
