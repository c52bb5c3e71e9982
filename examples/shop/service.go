package main

import (
	"context"
	"errors"
	"time"

	"github.com/redlatch/redlatch/bloom"
	"github.com/redlatch/redlatch/cache"
	"github.com/redlatch/redlatch/cache/canal"
	"github.com/redlatch/redlatch/cache/canal/rabbitmq"
	"github.com/redlatch/redlatch/examples/internal/demo"
)

// whole is the key of a cache that has one entry.
const whole = "all"

// A service is one process's caches.
type service struct {
	*demo.Process
	db         *database
	shops      *cache.Cache[int64, shop]
	types      *cache.Cache[string, []shopType]
	categories *cache.Cache[string, []category]
}

func newService(p *demo.Process, db *database, shopOptions ...cache.Option) (*service, error) {
	filter, err := bloom.New(p.Client, "shop-ids", 100_000, 0.001)
	if err != nil {
		return nil, err
	}
	s := &service{Process: p, db: db}
	var errs [3]error
	s.shops, errs[0] = cache.New(p.Client, "shop", db.shop, append(shopOptions, cache.WithFilter(filter))...)
	// Every page shows these two, so nobody should wait for them.
	hot := []cache.Option{cache.WithLogicalExpiry(time.Hour), cache.WithLocal(1)}
	s.types, errs[1] = cache.New(p.Client, "shop-types", db.shopTypes, hot...)
	s.categories, errs[2] = cache.New(p.Client, "categories", db.categoryTree, hot...)
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	p.OnClose(func() error { return errors.Join(s.shops.Close(), s.types.Close(), s.categories.Close()) })
	return s, nil
}

func (s *service) update(ctx context.Context, changed shop) error {
	return s.shops.Update(ctx, changed.ID, func(ctx context.Context) error { return s.db.updateShop(ctx, changed) })
}

// followCanal keeps the caches in step with writes that bypass the service.
func (s *service) followCanal(ctx context.Context, url string) error {
	router, err := canal.NewRouter(time.Second,
		canal.Rows("tb_shop", s.shops, canal.Int[int64]("id")),
		canal.Table("tb_shop_type", s.types),
		canal.Table("tb_category", s.categories))
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	consumer := demo.Go(func() error {
		err := rabbitmq.Consumer{URL: url, Router: router}.Run(ctx)
		if err != nil {
			s.Say("no longer follows Canal: %v", err)
		}
		return err
	})
	s.OnClose(func() error {
		stop()
		return errors.Join(consumer.Wait(), router.Close())
	})
	return nil
}
