package cache

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/redlatch/redlatch/bloom"
	"github.com/redlatch/redlatch/internal/engine"
)

// Option configures a [Cache].
type Option func(*config)

type config struct {
	ttl, absentTTL, stale, timeout time.Duration

	concurrent, queue int
	pool              poolSizes
	localEntries      int
	maxSize           int
	filter            *bloom.Filter
	anyCodec          any // a Codec of the cache's values
	err               error
}

func configure(opts []Option) (config, error) {
	c := config{
		ttl: 30 * time.Minute, absentTTL: 2 * time.Minute, timeout: 30 * time.Second,
		concurrent: 64, queue: 4096, pool: poolSizes{10, 20, 100}, maxSize: 1 << 20,
	}
	for _, opt := range opts {
		if opt == nil {
			return c, errors.New("an option is nil")
		}
		opt(&c)
	}
	return c, c.err
}

func (c *config) duration(what string, d time.Duration) time.Duration {
	c.err = errors.Join(c.err, engine.CheckDuration(what, d, time.Millisecond))
	return d
}

func (c *config) number(what string, n, least int) int {
	if n < least {
		c.err = errors.Join(c.err, fmt.Errorf("the %s is %d, and must be at least %d", what, n, least))
	}
	return n
}

// WithTTL sets how long a value is fresh: d, and up to a tenth more at random, so
// that entries made together do not expire together. The default is 30 minutes.
func WithTTL(d time.Duration) Option { return func(c *config) { c.ttl = c.duration("TTL", d) } }

// WithAbsentTTL sets how long a missing row is remembered. The default is 2 minutes.
func WithAbsentTTL(d time.Duration) Option {
	return func(c *config) { c.absentTTL = c.duration("TTL of an absence", d) }
}

// WithLogicalExpiry serves a value for stale longer than its TTL, while one worker
// in the fleet rebuilds it. An invalidated value is never served.
func WithLogicalExpiry(stale time.Duration) Option {
	return func(c *config) { c.stale = c.duration("time to serve stale values", stale) }
}

// WithRebuildPool sizes the pool that rebuilds stale values. Up to workers run at
// once. When queue rebuilds wait for them, up to most run, and past that a caller
// does the work itself. The default is 10, 20 and 100.
func WithRebuildPool(workers, most, queue int) Option {
	return func(c *config) {
		c.pool = poolSizes{c.number("number of workers", workers, 1), c.number("most workers", most, workers), c.number("rebuild queue", queue, 0)}
	}
}

// WithLoadLimit sets how many loads run at once in this process, and how many more
// may wait before they are shed with [ErrOverloaded]. The default is 64 and 4,096.
func WithLoadLimit(concurrent, queue int) Option {
	return func(c *config) {
		c.concurrent, c.queue = c.number("number of concurrent loads", concurrent, 1), c.number("load queue", queue, 0)
	}
}

// WithLoadTimeout sets the time limit of a load, with its wait for a turn. The
// default is 30 s.
func WithLoadTimeout(d time.Duration) Option {
	return func(c *config) { c.timeout = c.duration("load timeout", d) }
}

// WithMaxSize sets the most bytes that an encoded value may have. A larger one is
// returned but not stored, and that is logged. The default is 1 MiB.
func WithMaxSize(bytes int) Option {
	return func(c *config) { c.maxSize = c.number("largest size", bytes, 1) }
}

// WithFilter has a key that f denies be [ErrNotFound], with no load and no entry.
// f denies nothing until [Cache.RebuildFilter]. From then on, each new row's key
// must pass through [Cache.Update] or [Cache.Invalidate].
func WithFilter(f *bloom.Filter) Option {
	return func(c *config) {
		if c.filter = f; f == nil {
			c.err = errors.Join(c.err, errors.New("the filter is nil"))
		}
	}
}

// WithLocal keeps up to so many entries in this process too.
//
// An invalidation in another process reaches them by pub/sub, so they lag by that
// message, and by 3 s at most: the cache checks every second that messages get
// through, and drops the tier when one may have been missed. On a Cluster it
// checks through one shard, and cannot see what the bus loses from another.
func WithLocal(entries int) Option {
	return func(c *config) { c.localEntries = c.number("number of local entries", entries, 1) }
}

// Codec turns values into bytes and back. An entry that it cannot decode is a miss.
type Codec[V any] interface {
	Encode(V) ([]byte, error)
	Decode([]byte) (V, error)
}

// WithCodec replaces encoding/json. V must be the cache's.
func WithCodec[V any](codec Codec[V]) Option {
	return func(c *config) {
		if c.anyCodec = codec; codec == nil {
			c.err = errors.Join(c.err, errors.New("the codec is nil"))
		}
	}
}

type jsonCodec[V any] struct{}

func (jsonCodec[V]) Encode(value V) ([]byte, error) { return json.Marshal(&value) }

func (jsonCodec[V]) Decode(data []byte) (value V, err error) {
	err = json.Unmarshal(data, &value)
	return value, err
}

func codecOf[V any](c *config) (Codec[V], error) {
	if c.anyCodec == nil {
		return jsonCodec[V]{}, nil
	}
	codec, ok := c.anyCodec.(Codec[V])
	if !ok {
		return nil, fmt.Errorf("the codec %T is not for values of type %T", c.anyCodec, *new(V))
	}
	return codec, nil
}
