package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	slowCall      = time.Millisecond // the shortest call that is logged
	slowLogLength = 1 << 18
)

// A slowLog finds the longest script call with SLOWLOG, whose times include any
// time that the server spent waiting for a core.
type slowLog struct {
	nodes      []*redis.Client
	longest    time.Duration
	overflowed bool
}

// start has to reconfigure the servers, so it leaves alone any that bench did not start.
func (l *slowLog) start(ctx context.Context, t *target) error {
	if t.own {
		l.nodes = t.primaries
	}
	for _, node := range l.nodes {
		pipe := node.Pipeline()
		pipe.ConfigSet(ctx, "slowlog-log-slower-than", fmt.Sprint(slowCall.Microseconds()))
		pipe.ConfigSet(ctx, "slowlog-max-len", fmt.Sprint(slowLogLength))
		pipe.Do(ctx, "slowlog", "reset")
		if _, err := pipe.Exec(ctx); err != nil {
			return err
		}
	}
	return nil
}

// drain reads the log and empties it.
func (l *slowLog) drain(ctx context.Context) error {
	for _, node := range l.nodes {
		pipe := node.TxPipeline()
		entries := pipe.SlowLogGet(ctx, slowLogLength)
		pipe.Do(ctx, "slowlog", "reset")
		if _, err := pipe.Exec(ctx); err != nil {
			return err
		}
		l.overflowed = l.overflowed || len(entries.Val()) == slowLogLength
		for _, entry := range entries.Val() {
			if strings.HasPrefix(strings.ToLower(entry.Args[0]), "eval") {
				l.longest = max(l.longest, entry.Duration)
			}
		}
	}
	return nil
}

func (l *slowLog) String() string {
	switch {
	case l.nodes == nil:
		return "not measured"
	case l.overflowed:
		return brief(l.longest) + " or more"
	case l.longest == 0:
		return "under " + brief(slowCall)
	}
	return brief(l.longest)
}
