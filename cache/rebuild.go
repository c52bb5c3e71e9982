package cache

import (
	"context"
	"sync"
	"time"
)

// rebuildPause keeps the readers of a stale value from asking again at once, when
// its rebuild has failed or is another process's.
const rebuildPause = 250 * time.Millisecond

type poolSizes struct{ workers, most, queue int }

// rebuilds is the pool that replaces stale values. Workers end when it has no work.
type rebuilds struct {
	poolSizes
	begun sync.Map // the texts of keys that it has in hand

	mu      sync.Mutex
	running int
	waiting []func()
}

// rebuild has a stale value replaced, and returns it. If the pool is full the
// caller does the work, and gets the new value.
func (c *Cache[K, V]) rebuild(ctx context.Context, l lookup[K], stale V) (V, error) {
	begun := &c.rebuilds.begun
	if _, already := begun.LoadOrStore(l.text, nil); already {
		return stale, nil
	}
	result := newFuture[loaded]()
	work := func() {
		outcome := loaded{err: errNoLoad}
		if c.life.Err() == nil {
			if ours := c.claim(ctx, l).ours; ours != nil {
				<-ours.done
				outcome = ours.value
			}
		}
		if outcome.err == nil {
			begun.Delete(l.text)
		} else {
			time.AfterFunc(rebuildPause, func() { begun.Delete(l.text) })
		}
		result.set(outcome)
	}
	if c.rebuilds.submit(work) {
		return stale, nil
	}

	go work() // so that the caller can still give up
	if outcome, err := result.wait(ctx); err == nil && outcome.err == nil {
		if value, err := c.decode(outcome.item); err == nil || outcome.absent {
			return value, err
		}
	}
	return stale, nil
}

// submit reports false if the pool is full.
func (r *rebuilds) submit(work func()) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.running >= r.workers && len(r.waiting) < r.queue:
		r.waiting = append(r.waiting, work)
	case r.running < r.most:
		r.running++
		go func() {
			for ; work != nil; work = r.next() {
				work()
			}
		}()
	default:
		return false
	}
	return true
}

func (r *rebuilds) next() (work func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.waiting) == 0 {
		r.running--
		return nil
	}
	work, r.waiting[0] = r.waiting[0], nil
	r.waiting = r.waiting[1:]
	return work
}
