package engine

import (
	"context"
	"time"

	"github.com/redlatch/redlatch/scripts"
)

// RedisLock is a Lock on one Redis in Redisson's layout. It points into itself,
// and must not be copied after Init.
type RedisLock struct {
	Lock
	Ops scripts.Lock
}

// Init sets the lock up.
func (l *RedisLock) Init(lock Lock, ops scripts.Lock) {
	l.Lock, l.Ops = lock, ops
	l.Store, l.HandsOver = (*redisStore)(l), true
}

// redisStore is a RedisLock as its own Store, which keeps each hold smaller.
type redisStore RedisLock

func (s *redisStore) scripted() ScriptedStore {
	return ScriptedStore{Spot{s.Server(), s.Key, s.Ops.Channel}, &s.Ops}
}

func (s *redisStore) Send(c Command, to Receiver) Pending { return new(s.scripted()).Send(c, to) }
func (s *redisStore) Trouble() error                      { return new(s.scripted()).Trouble() }

func (s *redisStore) Listen(since time.Time, wake func()) func() {
	return new(s.scripted()).Listen(since, wake)
}

// Inspect returns the state of a lock.
func (l *RedisLock) Inspect(ctx context.Context) (scripts.Report, error) {
	result, err := l.Read(ctx, "inspect", l.Ops.Info())
	if err != nil {
		return scripts.Report{}, err
	}
	report, err := scripts.ParseReport(result.Reply, result.Now)
	return report, l.Fail("inspect", err)
}

// Force frees a lock whoever holds it, and reports whether anyone did.
func (l *RedisLock) Force(ctx context.Context) (bool, error) {
	return l.Write(ctx, "force-unlock", l.Ops.Force(), 0)
}
