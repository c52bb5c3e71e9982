package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/redlatch/redlatch/cache"
	"github.com/redlatch/redlatch/examples/internal/demo"
)

const (
	processes = 3
	queryTime = 200 * time.Millisecond // of a database under load
	shortTTL  = 500 * time.Millisecond // for the real 30 minutes
	loadLimit = 16                     // in each process
)

type getter func(context.Context, int64) (shop, error)

// naive reads through Redis with no protection.
func naive(p *demo.Process, db *database) getter {
	return func(ctx context.Context, id int64) (s shop, err error) {
		key := p.Key(fmt.Sprint("naive:", id))
		text, err := p.DB.Get(ctx, key).Bytes()
		if !errors.Is(err, redis.Nil) {
			return s, errors.Join(err, json.Unmarshal(text, &s))
		}
		if s, err = db.shop(ctx, id); err == nil {
			text, _ = json.Marshal(s) // a shop always encodes
			err = p.DB.Set(ctx, key, text, shortTTL).Err()
		}
		return s, err
	}
}

// A meter counts queries, and how many ran at once.
type meter struct {
	mu                     sync.Mutex
	queries, running, peak int
}

func (m *meter) query() {
	m.mu.Lock()
	m.queries, m.running = m.queries+1, m.running+1
	m.peak = max(m.peak, m.running)
	m.mu.Unlock()
	time.Sleep(queryTime)
	m.mu.Lock()
	m.running--
	m.mu.Unlock()
}

// An attack is requests that all come at once, after warm has been cached and has expired.
type attack struct {
	name           string
	warm, requests []int64
	queries, peak  int // the most that the protected cache may let through
}

func (a attack) stage(ctx context.Context, db *database, fleet []getter) (*meter, error) {
	readAll := func(ids []int64) error {
		var readers errgroup.Group
		for i, id := range ids {
			readers.Go(func() error {
				if _, err := fleet[i%len(fleet)](ctx, id); !errors.Is(err, cache.ErrNotFound) {
					return err
				}
				return nil
			})
		}
		return readers.Wait()
	}
	db.onShopQuery = func() {}
	if err := errors.Join(readAll(a.warm), demo.Sleep(ctx, shortTTL*6/5)); err != nil {
		return nil, err
	}
	m := new(meter)
	db.onShopQuery = m.query
	return m, readAll(a.requests)
}

func attacks(ids []int64) []attack {
	penetration := attack{name: "penetration: 900 requests for ids that do not exist", queries: 9, peak: 9}
	avalanche := attack{name: "avalanche: 100 shops expire together, and 9 readers want each", warm: ids[1:101], queries: 300, peak: processes * loadLimit}
	breakdown := attack{name: "breakdown: one shop expires, and 900 readers want it", warm: ids[:1], queries: 3, peak: 1}
	for i := range 900 {
		penetration.requests = append(penetration.requests, int64(-1-i))
		avalanche.requests = append(avalanche.requests, avalanche.warm[i/9])
		breakdown.requests = append(breakdown.requests, ids[0])
	}
	return []attack{penetration, avalanche, breakdown}
}

func story(ctx context.Context, env *demo.Env) error {
	db, err := openDatabase(ctx, *mysqlDSN)
	if err != nil {
		return err
	}
	env.OnClose(db.Close)
	ids, err := collect(db.shopIDs(ctx))
	if err != nil || len(ids) <= 100 {
		return errors.Join(errors.New("the story needs over 100 shops"), err)
	}

	var naives, protected []getter
	for range processes {
		p := env.Process("shop")
		s, err := newService(p, db, cache.WithTTL(shortTTL), cache.WithLoadLimit(loadLimit, 1000))
		if err != nil {
			return err
		}
		if err := s.shops.RebuildFilter(ctx, db.shopIDs(ctx)); err != nil {
			return err
		}
		naives, protected = append(naives, naive(p, db)), append(protected, s.shops.Get)
	}

	for _, a := range attacks(ids) {
		env.Logf("", "%s", a.name)
		bare, err := a.stage(ctx, db, naives)
		if err != nil {
			return err
		}
		env.Logf("naive", "%3d queries, %3d at once", bare.queries, bare.peak)
		ours, err := a.stage(ctx, db, protected)
		if err != nil {
			return err
		}
		env.Logf("redlatch", "%3d queries, %3d at once", ours.queries, ours.peak)
		if ours.queries > a.queries || ours.peak > a.peak {
			return fmt.Errorf("want at most %d queries, and %d at once", a.queries, a.peak)
		}
	}
	return nil
}
