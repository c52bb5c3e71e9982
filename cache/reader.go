package cache

import (
	"context"
	"crypto/rand"
	"errors"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/internal/batch"
	"github.com/redlatch/redlatch/internal/engine"
	"github.com/redlatch/redlatch/scripts"
)

// The generation outlives every entry by a day, and loads extend it every hour.
const generationMargin, generationUpkeep = 24 * time.Hour, time.Hour

var errDown = errors.New("the server has stopped answering")

// reader reads entries, each with the generation that it must have. The two may be
// on different Cluster nodes, so they are read side by side.
type reader struct {
	server *engine.Server
	ops    *scripts.Cache
	traits batch.Traits
	life   time.Duration // of the generation

	generation atomic.Pointer[engine.Exchange] // the latest read of it
	extended   atomic.Pointer[time.Time]
	suspect    atomic.Bool // a read has given up, and no probe has been answered since
	probing    atomic.Bool
}

func (r *reader) init(server *engine.Server, ops *scripts.Cache, c *config) {
	r.server, r.ops, r.traits, r.life = server, ops, batch.Hasty, 2*c.ttl+c.stale+c.absentTTL+generationMargin
	if c.stale > 0 || c.localEntries > 0 {
		r.traits |= batch.Timed
	}
}

// read is one entry on its way.
type read struct{ entry, generation *engine.Exchange }

// prepare appends to requests what a read needs. It is the zero read if Redis is
// known to be down.
func (r *reader) prepare(text string, shared *engine.Exchange, requests []*batch.Request) (read, []*batch.Request) {
	key := r.ops.Key(text)
	if r.suspect.Load() && (r.isDown(key) || r.isDown(r.ops.Generation)) {
		return read{}, requests
	}
	// A read that has yet to leave is as good as one's own.
	if shared == nil {
		if shared = r.generation.Load(); shared == nil || !shared.Queued() {
			shared = engine.NewExchange(scripts.Op{Key: r.ops.Generation}, batch.Hasty)
			r.generation.Store(shared)
			requests = append(requests, &shared.Request)
		}
	}
	entry := engine.NewExchange(scripts.Op{Key: key}, r.traits)
	return read{entry, shared}, append(requests, &entry.Request)
}

func (r *reader) start(text string) read {
	rd, requests := r.prepare(text, nil, make([]*batch.Request, 0, 2))
	r.server.Submit(requests...)
	return rd
}

// isDown keeps one probe going while a key's server does not answer.
func (r *reader) isDown(key string) bool {
	if r.server.Trouble(key) == nil {
		return false
	}
	if !r.probing.Swap(true) {
		go func() {
			defer r.probing.Store(false)
			err := r.server.Run(context.Background(), scripts.Op{Key: key}, batch.Brief).Err
			r.suspect.Store(errors.Is(err, batch.ErrUnreachable))
		}()
	}
	return true
}

// reading is what Redis had for a key.
type reading struct {
	scripts.Stored
	found      bool
	generation string // empty if the cache has none
	now        int64  // the server's time, if it was asked for
	sent       time.Time
}

func (r *reader) finish(ctx context.Context, rd read) (reading, error) {
	if rd.entry == nil {
		return reading{}, errDown
	}
	entry := r.server.Finish(ctx, rd.entry)
	generation := rd.generation.Wait(ctx)
	if generation == nil {
		generation = &batch.Result{Err: r.server.Interrupted(ctx, r.ops.Generation)}
	}
	for _, err := range [...]error{entry.Err, generation.Err} {
		if err != nil && !errors.Is(err, redis.Nil) {
			if errors.Is(err, batch.ErrUnreachable) {
				r.suspect.Store(true)
			}
			return reading{}, err
		}
	}
	stored, found := scripts.ParseStored(entry.Reply, generation.Reply)
	return reading{stored, found, generation.Reply, entry.Now, entry.Sent}, nil
}

// establish returns the generation to load under, given what was read. A load under
// one that has passed would be wasted, and replace a good entry.
func (r *reader) establish(ctx context.Context, seen reading) (string, error) {
	recent := seen.generation != "" && time.Since(seen.sent) < 100*time.Millisecond
	if last := r.extended.Load(); recent && last != nil && time.Since(*last) < generationUpkeep {
		return seen.generation, nil
	}
	result := r.server.Run(ctx, r.ops.Establish(rand.Text()[:12], r.life), batch.Brief|batch.Grows)
	if result.Err == nil {
		r.extended.Store(&result.Sent)
	}
	return result.Reply, result.Err
}
