package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/redlatch/redlatch"
)

// A check measures redlatch alone at several sizes, to show what grows with them.
type check struct {
	name    string // also the flag that sets its sizes
	about   string // what N counts
	sizes   sizes
	columns []string
	// run returns a figure for each column, or an error if a guarantee was broken.
	run func(ctx context.Context, r *round, n int) ([]string, error)
}

var checks []check

func registerCheck(cs ...check) { checks = append(checks, cs...) }

func runChecks(ctx context.Context, cfg *config, t *target, out io.Writer) (failures error) {
	matched := false
	for _, c := range checks {
		if !cfg.run.MatchString(c.name) {
			continue
		}
		matched = true
		var rows [][]string
		for _, n := range *cfg.checkSizes[c.name] {
			row, err := c.row(ctx, t, n)
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			if err != nil {
				failures = errors.Join(failures, fmt.Errorf("%s at %d: %w", c.name, n, err))
				continue
			}
			rows = append(rows, row)
		}
		fmt.Fprintf(out, "\n### %s: N %s\n", c.name, c.about)
		table(out, slices.Concat([]string{"N"}, c.columns, []string{"Longest script call"}), rows)
	}
	if !matched {
		return errors.New("no growth check matches -run: see -list")
	}
	return failures
}

func (c check) row(ctx context.Context, t *target, n int) ([]string, error) {
	r := t.newRound(shape{})
	defer r.close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	if err := r.slow.start(ctx, t); err != nil {
		return nil, err
	}
	figures, err := c.run(ctx, r, n)
	if err != nil {
		return nil, err
	}
	err = r.slow.drain(ctx)
	return slices.Concat([]string{grouped(n)}, figures, []string{r.slow.String()}), err
}

// spread calls fn for 0 to n-1 on 256 goroutines, and stops at the first error.
func spread(ctx context.Context, n int, fn func(ctx context.Context, i int) error) error {
	var next atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for range min(n, 256) {
		group.Go(func() error {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				if err := errors.Join(ctx.Err(), fn(ctx, i)); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// liveHeap returns the bytes that are still reachable.
func liveHeap() int64 {
	runtime.GC()
	runtime.GC() // a sync.Pool empties on the second
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// redlatches returns n clients, each on connections of its own.
func (r *round) redlatches(n int) ([]*redlatch.Client, error) {
	clients := make([]*redlatch.Client, n)
	for i := range clients {
		var err error
		if clients[i], err = r.redlatch(); err != nil {
			return nil, err
		}
	}
	return clients, nil
}
