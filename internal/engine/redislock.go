package engine

import (
	"context"

	"github.com/redlatch/redlatch/scripts"
)

// RedisLock is a Lock on one Redis in Redisson's layout. It points into itself,
// and must not be copied after Init.
type RedisLock struct {
	Lock
	Ops   scripts.Lock
	store ScriptedStore
}

// Init sets the lock up.
func (l *RedisLock) Init(lock Lock, ops scripts.Lock) {
	l.Lock, l.Ops = lock, ops
	l.store = ScriptedStore{Spot{lock.Server(), lock.Key, ops.Channel}, &l.Ops}
	l.Store, l.HandsOver = &l.store, true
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
