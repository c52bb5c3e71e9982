package cache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/redlatch/redlatch/internal/batch"
	"github.com/redlatch/redlatch/internal/engine"
)

// claimRounds is how many loads of other processes a caller waits for. If they all
// leave it nothing, the database fails or the value is too large to store, and
// each process asks for itself rather than wait for every other.
const claimRounds = 3

const filterRest = 10 * time.Second

// warmBatch is how many keys Warm reads at a time.
const warmBatch = 512

// item is a value or an absence, in the form from which each caller gets its own.
type item struct {
	bytes   string
	absent  bool
	freshTo time.Time // zero if it is not to be kept locally
}

// lookup is one key on its way through the tiers.
type lookup[K comparable] struct {
	key    K
	text   string
	ticket ticket
	read   read
	seen   reading
	err    error // Redis did not answer
}

// Get returns the value of a key, or [ErrNotFound]. ctx bounds this caller's wait,
// and not the load, which others may be waiting for.
func (c *Cache[K, V]) Get(ctx context.Context, key K) (value V, err error) {
	text, err := c.textOf(key)
	if err == nil {
		err = c.check(ctx)
	}
	if err != nil {
		return value, c.fail("get", text, err)
	}
	if kept := c.local.get(text); kept != nil {
		value, err = c.fromLocal(ctx, kept)
		return value, c.fail("get", text, err)
	}

	l := lookup[K]{key: key, text: text, ticket: c.local.ticket(ctx, text)}
	if !c.backlog.has(text) {
		l.read = c.reader.start(text)
	}
	value, hit, err := c.fromRedis(ctx, &l, c.stale > 0)
	if !hit {
		value, err = c.fromDatabase(ctx, l)
	}
	return value, c.fail("get", text, err)
}

// GetMany returns the values of those keys that have one. Its hits take one round
// trip together, and its misses load side by side.
func (c *Cache[K, V]) GetMany(ctx context.Context, keys ...K) (map[K]V, error) {
	values := make(map[K]V, len(keys))
	var mu sync.Mutex
	err := c.getEach(ctx, keys, c.stale > 0, func(key K, value V) {
		mu.Lock()
		defer mu.Unlock()
		values[key] = value
	})
	if err != nil {
		return nil, err
	}
	return values, nil
}

// Warm loads those of the keys that are missing or past their TTL. It keeps within
// the bound on loads, and stops at the first error. A missing row is none.
func (c *Cache[K, V]) Warm(ctx context.Context, keys ...K) error {
	for some := range slices.Chunk(keys, warmBatch) {
		if err := c.getEach(ctx, some, false, func(K, V) {}); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cache[K, V]) getEach(ctx context.Context, keys []K, staleWillDo bool, found func(K, V)) error {
	texts, err := c.textsOf(keys, c.check(ctx))
	if err != nil {
		return c.named.Fail("get from", err)
	}
	report := func(key K, text string, value V, err error) error {
		if err == nil {
			found(key, value)
		} else if !errors.Is(err, ErrNotFound) {
			return c.fail("get", text, err)
		}
		return nil
	}

	var lookups []lookup[K]
	for i, text := range texts {
		if kept := c.local.get(text); kept == nil {
			lookups = append(lookups, lookup[K]{key: keys[i], text: text, ticket: c.local.ticket(ctx, text)})
		} else if value, err := c.fromLocal(ctx, kept); report(keys[i], text, value, err) != nil {
			return c.fail("get", text, err)
		}
	}
	c.startReads(lookups)

	loads, ctx := errgroup.WithContext(ctx)
	loads.SetLimit(c.concurrent)
	for _, l := range lookups {
		if value, hit, err := c.fromRedis(ctx, &l, staleWillDo); hit {
			_ = report(l.key, l.text, value, err) // a hit fails only as not found
			continue
		}
		loads.Go(func() error {
			value, err := c.fromDatabase(ctx, l)
			return report(l.key, l.text, value, err)
		})
	}
	return loads.Wait()
}

func (c *Cache[K, V]) startReads(lookups []lookup[K]) {
	var requests []*batch.Request
	var generation *engine.Exchange
	for i := range lookups {
		if l := &lookups[i]; !c.backlog.has(l.text) {
			if l.read, requests = c.reader.prepare(l.text, generation, requests); generation == nil {
				generation = l.read.generation
			}
		}
	}
	c.server.Submit(requests...)
}

// textsOf returns refusal, if that is not nil and the keys are good.
func (c *Cache[K, V]) textsOf(keys []K, refusal error) (texts []string, err error) {
	texts = make([]string, len(keys))
	for i, key := range keys {
		if texts[i], err = c.textOf(key); err != nil {
			return nil, err
		}
	}
	return texts, refusal
}

func (c *Cache[K, V]) fromLocal(ctx context.Context, kept *kept[V]) (V, error) {
	c.count(ctx, &c.hits, engine.EventCacheHit)
	if c.sharing && !kept.absent {
		return kept.value, nil
	}
	return c.decode(kept.item)
}

func (c *Cache[K, V]) fromRedis(ctx context.Context, l *lookup[K], staleWillDo bool) (value V, hit bool, err error) {
	if value, hit, err = c.finishRead(ctx, l, staleWillDo); hit {
		c.count(ctx, &c.hits, engine.EventCacheHit)
	}
	return value, hit, err
}

// finishRead leaves in l.seen.Header the header of an entry that does not decode.
func (c *Cache[K, V]) finishRead(ctx context.Context, l *lookup[K], staleWillDo bool) (value V, hit bool, err error) {
	l.seen, l.err = c.reader.finish(ctx, l.read)
	if !l.seen.found {
		return value, false, nil
	}
	it := item{bytes: l.seen.Bytes, absent: l.seen.Absent}
	if l.seen.now != 0 {
		if left := l.seen.FreshFor(l.seen.now); left > 0 {
			it.freshTo = l.seen.sent.Add(left)
		} else if !staleWillDo || it.absent {
			return value, false, nil
		}
	}
	if value, err = c.keep(l, it); err != nil && !it.absent {
		return value, false, nil
	}
	if l.seen.now != 0 && it.freshTo.IsZero() {
		value, err = c.rebuild(ctx, *l, value)
	}
	return value, true, err
}

// keep decodes an item, and puts it in the local tier.
func (c *Cache[K, V]) keep(l *lookup[K], it item) (V, error) {
	value, err := c.decode(it)
	if c.local != nil && !it.freshTo.IsZero() && (err == nil || it.absent) {
		k := &kept[V]{item: it}
		if c.sharing {
			k.value, k.bytes = value, ""
		}
		c.local.put(l.text, l.ticket, k)
	}
	return value, err
}

func (c *Cache[K, V]) decode(it item) (value V, err error) {
	if it.absent {
		return value, ErrNotFound
	}
	if value, err = c.codec.Decode([]byte(it.bytes)); err != nil {
		return *new(V), fmt.Errorf("decode the value: %w", err)
	}
	return value, nil
}

// denies does without the filter for a while, once that has failed.
func (c *Cache[K, V]) denies(ctx context.Context, text string) bool {
	if failed := c.filterFailed.Load(); c.filter == nil || failed != nil && time.Since(*failed) < filterRest {
		return false
	}
	admitted, err := c.filter.MayContain(ctx, text)
	if err != nil && (ctx.Err() == nil || errors.Is(err, batch.ErrUnreachable)) {
		if c.filterFailed.Store(new(time.Now())); c.loads.toldFilter.due() {
			c.named.Client.Config().Logger.Warn("cache: the filter cannot be used, so unknown keys reach the database", "cache", c.named.Name, "cause", err)
		}
	}
	return !admitted
}

// fromDatabase gets a key that Redis lacks, by a load of this process or another's.
func (c *Cache[K, V]) fromDatabase(ctx context.Context, l lookup[K]) (value V, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(c.life, func() { cancel(context.Cause(c.life)) })()

	if l.err == nil && c.denies(ctx, l.text) {
		c.count(ctx, &c.hits, engine.EventCacheHit)
		return value, ErrNotFound
	}
	c.count(ctx, &c.misses, engine.EventCacheMiss)

	for round := 0; ; round++ {
		if err := c.check(ctx); err != nil {
			return value, err
		}
		var ours *future[loaded]
		if l.err != nil || round == claimRounds {
			ours = c.loadAlone(ctx, l)
		} else if ours, l.err = c.claimOrAwait(ctx, l); l.err != nil {
			continue
		}

		if ours != nil {
			result, err := ours.wait(ctx)
			if err == nil && result.err == nil {
				return c.keep(&l, result.item)
			}
			if err = cmp.Or(err, result.err); !errors.Is(err, errNoLoad) {
				return value, err
			}
		}
		l.read = c.reader.start(l.text)
		if value, hit, err := c.finishRead(ctx, &l, c.stale > 0 && round > 0); hit {
			return value, err
		}
	}
}
