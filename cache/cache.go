// Package cache reads through Redis to a database, and protects that database.
//
// It cannot know of a write that it is not told of: an entry is then stale until
// its TTL. Write through [Cache.Update], or feed it the binlog with package canal.
//
// One load in the whole fleet serves all who want a cold key. Missing rows are
// remembered, TTLs are spread, and loads are bounded in time and in number. Once an
// invalidation has returned, no Get that begins later sees the older value, in any
// process; only a local tier in another process lags, as [WithLocal] says. While
// Redis is down, reads go on from the database within the same bounds.
package cache

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync/atomic"
	"time"

	"github.com/redlatch/redlatch"
	"github.com/redlatch/redlatch/internal/engine"
	"github.com/redlatch/redlatch/scripts"
)

var (
	// ErrNotFound is what a loader returns, or wraps, for a missing row. Get returns it too.
	ErrNotFound = errors.New("cache: not found")
	// ErrOverloaded is a load that was shed, as too many were waiting for their turn.
	ErrOverloaded = errors.New("too many loads are waiting")
)

// Cache holds values of type V under keys of type K. It is safe for concurrent
// use, and each caller gets a value of its own.
type Cache[K comparable, V any] struct {
	config
	named   engine.Named
	server  *engine.Server
	ops     scripts.Cache
	loader  func(context.Context, K) (V, error)
	codec   Codec[V]
	textOf  func(K) (string, error)
	sharing bool // a V can be copied, as nothing that it points to can be changed

	life   context.Context // ends when the cache or its client is closed
	end    context.CancelCauseFunc
	closed *future[struct{}] // by Close. Invalidations go on until then, also during a Shutdown

	reader   reader
	local    *tier[V] // nil without WithLocal
	loads    loads
	rebuilds rebuilds
	backlog  backlog

	filterFailed atomic.Pointer[time.Time]

	hits, misses, started, sheds atomic.Uint64
}

// New returns the cache with the given name, which gets what it lacks from load.
// Make one for each name in a process, and close it before its client.
//
// K is a string, an integer, or a type whose MarshalText keeps distinct keys
// distinct. A key's text may have up to 8 KiB.
//
// load runs on a goroutine of its own, for all who wait for the key. Its context
// has the values of one caller's, and ends at the time limit or on Close. Its panic
// reaches the callers as an error.
func New[K comparable, V any](c *redlatch.Client, name string, load func(context.Context, K) (V, error), opts ...Option) (*Cache[K, V], error) {
	named := engine.Name((*engine.Client)(c), name)
	config, err := configure(opts)
	named.Refuse(err)
	textOf, err := keyText[K]()
	named.Refuse(err)
	codec, err := codecOf[V](&config)
	named.Refuse(err)
	if load == nil {
		named.Refuse(errors.New("the loader is nil"))
	}
	if named.Err != nil {
		return nil, named.Fail("make cache", named.Err)
	}

	cache := &Cache[K, V]{
		config: config, named: named, server: named.Server(), ops: scripts.NewCache(named.Key),
		loader: load, codec: codec, textOf: textOf, sharing: immutable[V](),
	}
	cache.life, cache.end = context.WithCancelCause(named.Client.Life())
	cache.closed = newFuture[struct{}]()
	cache.reader.init(cache.server, &cache.ops, &cache.config)
	cache.loads.slots = make(chan struct{}, config.concurrent)
	cache.rebuilds.poolSizes = config.pool
	if config.localEntries > 0 {
		cache.local = newTier[V](cache.life, cache.server, &cache.ops, config.localEntries)
	}
	return cache, nil
}

// Close ends the waits and loads that are under way. It makes a last attempt at
// the invalidations that failed, and returns an error if any is left.
func (c *Cache[K, V]) Close() error {
	c.end(redlatch.ErrClosed)
	c.closed.set(struct{}{})
	return c.named.Fail("close cache", c.retryBacklog(c.life))
}

// RebuildFilter rebuilds the cache's filter from every key that has a row, by the
// rules of [bloom.Filter.Rebuild].
func (c *Cache[K, V]) RebuildFilter(ctx context.Context, all iter.Seq2[K, error]) error {
	switch {
	case c.filter == nil:
		return c.named.Fail("rebuild filter of", errors.New("the cache has no filter: see WithFilter"))
	case all == nil:
		return c.filter.Rebuild(ctx, nil)
	}
	return c.filter.Rebuild(ctx, func(yield func(string, error) bool) {
		for key, err := range all {
			var text string
			if err == nil {
				text, err = c.textOf(key)
			}
			if !yield(text, err) {
				return
			}
		}
	})
}

// DropFilter has the filter, if there is one, admit every key until its next
// rebuild. Call it after rows were added whose keys you do not know.
func (c *Cache[K, V]) DropFilter(ctx context.Context) error {
	if c.filter == nil {
		return nil
	}
	_, err := c.filter.Delete(ctx)
	return err
}

// Stats counts what a cache has done in this process.
type Stats struct {
	Hits   uint64 // reads that needed no load: also of an absence, or that the filter denied
	Misses uint64 // reads that needed one, their own or another's
	Loads  uint64 // calls of the loader
	Sheds  uint64 // loads that ended in ErrOverloaded
}

// Stats returns the counts so far.
func (c *Cache[K, V]) Stats() Stats {
	return Stats{c.hits.Load(), c.misses.Load(), c.started.Load(), c.sheds.Load()}
}

func (c *Cache[K, V]) count(ctx context.Context, counter *atomic.Uint64, kind string) {
	if counter.Add(1); c.named.Client.Observed() {
		c.named.Client.Observe(engine.Event{Kind: kind, Primitive: "cache", Name: c.named.Name, Context: ctx})
	}
}

// check returns why a call cannot begin, if it cannot.
func (c *Cache[K, V]) check(ctx context.Context) error {
	switch {
	case c.life.Err() != nil:
		return redlatch.ErrClosed
	case ctx.Err() != nil:
		return engine.ContextError(ctx)
	}
	return nil
}

func (c *Cache[K, V]) fail(op, text string, err error) error {
	if err == nil || err == ErrNotFound { //nolint:errorlint // callers may compare it, as they do io.EOF
		return err
	}
	return c.named.Fail(fmt.Sprintf("%s %.80q from", op, text), err)
}
