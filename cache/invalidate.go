package cache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redlatch/redlatch/internal/batch"
	"github.com/redlatch/redlatch/internal/engine"
	"github.com/redlatch/redlatch/scripts"
)

const (
	retryEvery = 250 * time.Millisecond
	// maxBacklog is how many keys wait for a retry. Past it, the whole cache does.
	maxBacklog = 10_000
	dropBatch  = 2048
)

// Invalidate drops the keys' entries and voids their loads in flight. It adds the
// keys to the filter, as their rows may be new. It runs even if ctx has ended.
//
// If it fails, it is tried again in the background until the cache is closed. Until
// then this process reads those keys from the database, but others may not.
func (c *Cache[K, V]) Invalidate(ctx context.Context, keys ...K) error {
	texts, err := c.textsOf(keys, c.checkOpen())
	if err == nil {
		err = c.invalidate(ctx, change{texts: texts})
	}
	return c.named.Fail("invalidate", err)
}

// InvalidateAll is Invalidate for every key, but leaves the filter alone. It takes
// one write: the old entries no longer count, and go at their TTL.
func (c *Cache[K, V]) InvalidateAll(ctx context.Context) error {
	err := c.checkOpen()
	if err == nil {
		err = c.invalidate(ctx, change{all: true})
	}
	return c.named.Fail("invalidate", err)
}

// Update calls write, which must commit, and then invalidates the key. It does so
// even if write fails or panics or ctx ends, since it may have committed.
//
// With a filter it first adds the key to that, and if it cannot, does not call
// write: a new row could be denied for good.
func (c *Cache[K, V]) Update(ctx context.Context, key K, write func(context.Context) error) (err error) {
	defer c.named.Client.Enter()()
	texts, err := c.textsOf([]K{key}, cmp.Or(c.checkOpen(), ctx.Err()))
	if err == nil && write == nil {
		err = errors.New("the function is nil")
	}
	if err == nil && c.filter != nil {
		err = c.filter.Add(ctx, texts...)
	}
	if err != nil {
		return c.named.Fail("update", err)
	}
	defer func() {
		if failure := c.invalidate(ctx, change{texts: texts}); failure != nil {
			err = errors.Join(err, c.named.Fail("invalidate", failure))
		}
	}()
	return write(ctx)
}

// checkOpen lets the holders that a Shutdown waits for invalidate what they wrote.
func (c *Cache[K, V]) checkOpen() error {
	select {
	case <-c.closed.done:
	case <-c.named.Client.Closed():
	default:
		return nil
	}
	return engine.ErrClosed
}

// change is what Redis must be told of.
type change struct {
	texts      []string
	all        bool
	dropFilter bool // keys that it was to have were forgotten
}

func (c *Cache[K, V]) invalidate(ctx context.Context, ch change) error {
	defer c.named.Client.Enter()()
	err := c.apply(ctx, ch)
	if err != nil {
		if c.backlog.add(ch) {
			go c.retryUntilDone(c.named.Client.Enter())
		}
		err = fmt.Errorf("%w, and it will be tried again: %w", engine.ErrOutcomeUnknown, err)
	}
	c.forget(ch)
	return err
}

// forget comes after Redis has been told, as it turns away what was read before.
func (c *Cache[K, V]) forget(ch change) {
	for _, text := range ch.texts {
		c.local.drop(text)
		c.loads.alone.reroute(text)
	}
	if ch.all {
		c.local.dropAll()
	}
}

// apply goes on for a moment after ctx has ended.
func (c *Cache[K, V]) apply(parent context.Context, ch change) error {
	ctx, cancel := context.WithCancel(context.WithoutCancel(parent))
	defer cancel()
	defer context.AfterFunc(parent, func() { time.AfterFunc(engine.GiveBackGrace, cancel) })()

	var filterErr error
	if ch.dropFilter {
		filterErr = c.DropFilter(ctx)
	} else if c.filter != nil {
		filterErr = c.filter.Add(ctx, ch.texts...)
	}
	if ch.all {
		return errors.Join(filterErr, c.runAll(ctx, []scripts.Op{c.ops.DropAll()}))
	}
	for some := range slices.Chunk(ch.texts, dropBatch) {
		ops := make([]scripts.Op, len(some))
		for i, text := range some {
			ops[i] = c.ops.Drop(text)
		}
		if err := c.runAll(ctx, ops); err != nil {
			return err
		}
	}
	return filterErr
}

func (c *Cache[K, V]) runAll(ctx context.Context, ops []scripts.Op) (err error) {
	exchanges, requests := make([]*engine.Exchange, len(ops)), make([]*batch.Request, len(ops))
	for i, op := range ops {
		exchanges[i] = engine.NewExchange(op, batch.Brief|batch.Confirmed)
		requests[i] = &exchanges[i].Request
	}
	c.server.Submit(requests...)
	for _, e := range exchanges {
		if result := c.server.Finish(ctx, e); err == nil {
			err = result.Err
		}
	}
	return err
}

// retryUntilDone ends when the backlog is empty or the cache is closed.
func (c *Cache[K, V]) retryUntilDone(leave func()) {
	defer leave()
	for c.backlog.stillRetrying() {
		select {
		case <-time.After(retryEvery):
			_ = c.retryBacklog(context.Background()) // the backlog keeps what fails
		case <-c.closed.done:
			return
		case <-c.named.Client.Closed():
			return
		}
	}
}

func (c *Cache[K, V]) retryBacklog(ctx context.Context) error {
	ch, upTo := c.backlog.snapshot()
	if !ch.all && len(ch.texts) == 0 {
		return nil
	}
	if err := c.apply(ctx, ch); err != nil {
		return fmt.Errorf("invalidations are left undone: %w", err)
	}
	c.forget(ch)
	c.backlog.clear(upTo)
	return nil
}

// backlog is the invalidations that have failed. Each has the number of its failure,
// so that a retry clears only those that it began after.
type backlog struct {
	pending atomic.Bool

	mu              sync.Mutex
	failures        uint64
	texts           map[string]uint64
	all, dropFilter uint64
}

// add reports whether the backlog needs a goroutine to retry it.
func (b *backlog) add(ch change) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.failures++; ch.all {
		b.all = b.failures
	}
	if len(b.texts)+len(ch.texts) > maxBacklog {
		b.texts, ch.texts, b.all, b.dropFilter = nil, nil, b.failures, b.failures
	}
	if b.texts == nil {
		b.texts = map[string]uint64{}
	}
	for _, text := range ch.texts {
		b.texts[text] = b.failures
	}
	return !b.pending.Swap(true)
}

// has reports whether Redis may still have a value of the key that it should not.
func (b *backlog) has(text string) bool {
	if !b.pending.Load() {
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.all > 0 || b.texts[text] > 0
}

func (b *backlog) snapshot() (ch change, upTo uint64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return change{slices.Collect(maps.Keys(b.texts)), b.all > 0, b.dropFilter > 0}, b.failures
}

func (b *backlog) clear(upTo uint64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	maps.DeleteFunc(b.texts, func(_ string, failure uint64) bool { return failure <= upTo })
	if b.all <= upTo {
		b.all = 0
	}
	if b.dropFilter <= upTo {
		b.dropFilter = 0
	}
}

// stillRetrying reports false, and ends the retrying, once nothing is left.
func (b *backlog) stillRetrying() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	left := b.all > 0 || len(b.texts) > 0
	b.pending.Store(left)
	return left
}
