package cache

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/redlatch/redlatch/internal/batch"
	"github.com/redlatch/redlatch/internal/engine"
	"github.com/redlatch/redlatch/internal/line"
	"github.com/redlatch/redlatch/scripts"
)

// claimLease is how long a process that dies in a load holds up the others.
const claimLease = 3 * time.Second

// errNoLoad is the outcome of a claim that did not lead to a load here.
var errNoLoad = errors.New("no load was started")

// claimed is what came of asking for the right to load an entry. If all of it is
// zero, the entry has been stored meanwhile.
type claimed struct {
	ours   *future[loaded] // this process is loading it
	theirs string          // the owner in another that is
	err    error
}

// claimOrAwait returns this process's load of a key, or nil once Redis is worth
// reading again. Each caller learns from Redis, after it began, whose load stands,
// so none joins one that an invalidation has voided.
func (c *Cache[K, V]) claimOrAwait(ctx context.Context, l lookup[K]) (*future[loaded], error) {
	trip := func() claimed { return c.claim(ctx, l) }
	got, err := c.loads.claims.board(l.seen.generation+" "+l.text, trip).wait(ctx)
	if err != nil || got.theirs == "" {
		return got.ours, errors.Join(err, got.err)
	}
	entry := c.ops.Entry(l.text)
	return nil, c.named.Await(ctx, engine.Wait{
		Source: &engine.ScriptedSource{
			Spot:   engine.Spot{Server: c.server, Key: entry.Key, Channel: entry.Channel},
			Traits: batch.Brief,
			Op:     func(scripts.Attempt) scripts.Op { return entry.Watch(got.theirs) },
		},
		Line: line.Key{Kind: "cache", Name: got.theirs}, Manner: engine.AllAtOnce, Unobserved: true,
	})
}

// claim starts the load if it gets the right to. Only the values of ctx count.
func (c *Cache[K, V]) claim(ctx context.Context, l lookup[K]) claimed {
	ctx = context.WithoutCancel(ctx)
	generation, err := c.reader.establish(ctx, l.seen)
	if err != nil {
		return claimed{err: err}
	}
	s := &claimStore{entry: c.ops.Entry(l.text), generation: generation, loads: &c.loads, result: newFuture[loaded]()}
	if s.Spot = (engine.Spot{Server: c.server, Key: s.entry.Key}); l.seen.found {
		s.rejected = l.seen.Header
	}
	lock := engine.Lock{Named: c.named, Store: s, Kind: "cache", Access: engine.Permits, Unobserved: true}
	lock.Term = min(claimLease, c.named.Client.Config().Lease)

	hold, err := lock.TryLock(ctx)
	if err != nil {
		c.loads.standing.Delete(s.owner)
		s.result.set(loaded{err: errNoLoad})
		if !errors.Is(err, engine.ErrBusy) {
			return claimed{err: err}
		}
		if ours, ok := c.loads.standing.Load(s.claimant); ok {
			return claimed{ours: ours.(*future[loaded])}
		}
		return claimed{theirs: s.claimant}
	}

	go func() {
		defer c.loads.standing.Delete(s.owner)
		result := c.load(ctx, l.key)
		if result.err == nil && c.fits(result.item) {
			fresh, kept := c.lifetimes(result.absent)
			s.fill.Store(new(s.entry.Fill(s.owner, result.absent, result.bytes, fresh, kept)))
			result.freshTo = time.Now().Add(fresh)
		} else if result.err == nil {
			s.fill.Store(new(s.entry.Discard(s.owner))) // or a stale value would be served on
		}
		// The callers wait for the fill, so that their next Get is a hit, but not for long.
		hurried, cancel := context.WithCancel(ctx)
		cancel()
		_ = hold.Unlock(hurried) // a fill that fails is only a miss
		s.result.set(result)
	}()
	return claimed{ours: s.result}
}

func (c *Cache[K, V]) lifetimes(absent bool) (fresh, kept time.Duration) {
	if absent {
		return c.absentTTL, c.absentTTL
	}
	fresh = c.ttl + rand.N(c.ttl/10)
	return fresh, fresh + c.stale
}

// claimStore is the engine.Store of one claim, whose release is the fill.
type claimStore struct {
	engine.Spot
	entry                scripts.Entry
	generation, rejected string
	loads                *loads
	result               *future[loaded]

	owner, claimant string // are set by the time that TryLock returns
	fill            atomic.Pointer[scripts.Op]
}

// Send implements engine.Store.
func (s *claimStore) Send(c engine.Command, to engine.Receiver) engine.Pending {
	switch {
	case c.Verb == engine.Take:
		s.owner = c.Owner
		s.loads.standing.Store(c.Owner, s.result) // before Redis can name it to another caller
		return s.Server.Send(s.entry.Claim(c.Owner, s.generation, s.rejected, c.Lease), batch.Brief|batch.Grows, s.readClaim, to)
	case c.Verb == engine.Renew:
		return s.Server.Send(s.entry.Renew(c.Owner, c.Lease), batch.Urgent, nil, to)
	case s.fill.Load() != nil:
		return s.Server.Send(*s.fill.Load(), batch.Brief|batch.Grows, nil, to)
	}
	return s.Server.Send(s.entry.Abandon(c.Owner), batch.Brief, nil, to)
}

func (s *claimStore) readClaim(a *engine.Answer) {
	if a.Granted = a.Reply == "+"; !a.Granted {
		s.claimant = scripts.Claimant(a.Reply)
	}
}
