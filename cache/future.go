package cache

import (
	"context"
	"sync"

	"github.com/redlatch/redlatch/internal/engine"
	"github.com/redlatch/redlatch/internal/slim"
)

// future is a result that many goroutines may wait for.
type future[T any] struct {
	value T
	once  sync.Once
	done  chan struct{}
}

func newFuture[T any]() *future[T] { return &future[T]{done: make(chan struct{})} }

// set has no effect the second time.
func (f *future[T]) set(value T) {
	f.once.Do(func() {
		f.value = value
		close(f.done)
	})
}

func (f *future[T]) wait(ctx context.Context) (value T, err error) {
	select {
	case <-f.done:
		return f.value, nil
	case <-ctx.Done():
		return value, engine.ContextError(ctx)
	}
}

// shuttles run one trip at a time for each key. Unlike singleflight, they never let
// a caller join a trip that has left, whose result may be from before the call.
type shuttles[T any] struct {
	mu     sync.Mutex
	routes slim.Map[string, *route[T]]
}

// route has the next trip, if anyone waits for one.
type route[T any] struct {
	result *future[T]
	trip   func() T
}

// board returns the result of a trip that starts after now: this one, or that of a
// caller who is waiting already.
func (s *shuttles[T]) board(key string, trip func() T) *future[T] {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.routes.Get(key)
	if r == nil {
		r = new(route[T])
		s.routes.Put(key, r)
		go s.drive(key, r)
	}
	if r.result == nil {
		r.result, r.trip = newFuture[T](), trip
	}
	return r.result
}

func (s *shuttles[T]) drive(key string, r *route[T]) {
	for {
		s.mu.Lock()
		next := *r
		if *r = (route[T]{}); next.result == nil && s.routes.Get(key) == r {
			s.routes.Delete(key)
		}
		s.mu.Unlock()
		if next.result == nil {
			return
		}
		next.result.set(next.trip())
	}
}

// reroute spares later callers the wait for a trip that is under way.
func (s *shuttles[T]) reroute(key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.routes.Delete(key)
}
