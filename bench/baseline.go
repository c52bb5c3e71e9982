package main

import (
	"context"
	"embed"
	"errors"

	"github.com/redis/go-redis/v9"
)

// The baseline is what one would write where no library exists: a script call
// for each operation, and polling while it is refused. It renews nothing, and a
// resent call takes effect twice.
//
//go:embed baseline/*.lua
var baselineScripts embed.FS

// A script is a baseline script on one key, which replies 1 for yes and 0 for no.
type script struct{ *redis.Script }

func baselineScript(name string) script {
	source, err := baselineScripts.ReadFile("baseline/" + name + ".lua")
	if err != nil {
		panic(err)
	}
	return script{redis.NewScript(string(source))}
}

// baseline is the entrant that stands in for a peer.
func baseline(op step[redis.UniversalClient], setUp ...step[redis.UniversalClient]) entrant {
	return entrantOf("one script per call", pooled.open, op, setUp...)
}

var errRefused = errors.New("refused, though nothing stood in the way")

// granted turns an unexpected no into an error.
func granted(ok bool, err error) error {
	if err == nil && !ok {
		return errRefused
	}
	return err
}

// must runs the script and expects a yes.
func (s script) must(ctx context.Context, rdb redis.Scripter, key string, args ...any) error {
	return granted(s.Run(ctx, rdb, []string{key}, args...).Bool())
}

// poll runs the script until it says yes.
func (s script) poll(ctx context.Context, rdb redis.Scripter, key string, args ...any) error {
	for {
		if err := s.must(ctx, rdb, key, args...); !errors.Is(err, errRefused) {
			return err
		}
		if err := sleep(ctx, eagerRetry); err != nil {
			return err
		}
	}
}

var (
	hashLock   = baselineScript("lock")
	hashUnlock = baselineScript("unlock")
	setCount   = baselineScript("set_count")
)

// The modes of the baseline's lock.
const (
	readMode  = "read"
	writeMode = "write"
)

// baselineLock runs inside under a reentrant read-write lock that w owns.
func baselineLock(ctx context.Context, rdb redis.Scripter, w *worker, mode string, inside func() error) error {
	if err := hashLock.poll(ctx, rdb, w.name, w.index, mode, peerLease.Milliseconds()); err != nil {
		return err
	}
	return errors.Join(inside(), hashUnlock.must(ctx, rdb, w.name, w.index))
}
