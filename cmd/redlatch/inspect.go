package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/urfave/cli/v3"
	"golang.org/x/sync/errgroup"

	"github.com/redlatch/redlatch/internal/engine"
	"github.com/redlatch/redlatch/rlock"
	"github.com/redlatch/redlatch/rwlock"
)

func inspectCommand() *cli.Command {
	return &cli.Command{
		Name: "inspect", Usage: "show who holds a name, since when, and how many wait", ArgsUsage: "NAME",
		Action: action(1, 1, func(ctx context.Context, cmd *cli.Command, s *server, args []string) error {
			st, err := s.stateOf(ctx, args[0])
			if err != nil {
				return err
			}
			return output(cmd, st, st.describe)
		}),
	}
}

func (st state) describe(t *table) {
	t.row("name", st.Name)
	t.row("kind", st.Kind)
	if st.Count != nil {
		t.row(map[string]string{kindCounter: "count", kindRWLock: "readers", kindLeased: "permits out"}[st.Kind], *st.Count)
	}
	if st.hasQueue() {
		t.row("waiters", st.Waiters)
	}
	if len(st.Holders) > 0 {
		t.row()
		t.row("MODE", "HOST", "PID", "AGE", "COUNT", "LEFT", "OWNER")
	}
	for _, h := range st.Holders {
		host, pid, age := h.whereabouts()
		t.row(h.Mode, host, pid, age, h.Count, millis(h.LeftMS), h.Owner)
	}
}

func (st state) hasQueue() bool {
	return slices.Contains([]string{kindFree, kindLock, kindRWLock, kindLeased}, st.Kind)
}

func (h holder) whereabouts() (host, pid, age string) {
	if h.Foreign {
		return "(foreign)", "-", "-"
	}
	return h.Host, strconv.Itoa(h.PID), millis(h.AgeMS)
}

func listCommand() *cli.Command {
	return &cli.Command{
		Name: "list", Usage: "list the names in use", ArgsUsage: "[PATTERN]",
		Description: `It scans every primary, so on a large database give a pattern, such as 'order:*'.
Any key that holds an integer looks like a latch or a semaphore.`,
		Action: action(0, 1, func(ctx context.Context, cmd *cli.Command, s *server, args []string) error {
			states, err := s.scan(ctx, append(args, "*")[0])
			if err != nil {
				return err
			}
			return output(cmd, states, func(t *table) {
				t.row("NAME", "KIND", "COUNT", "WAITERS", "HOST", "PID", "AGE")
				for _, st := range states {
					t.row(st.summary()...)
				}
			})
		}),
	}
}

// summary shows the first holder.
func (st state) summary() []any {
	row := []any{st.Name, st.Kind, "-", "-", "-", "-", "-"}
	if len(st.Holders) > 0 {
		row[2] = st.Holders[0].Count
		row[4], row[5], row[6] = st.Holders[0].whereabouts()
	}
	if st.Count != nil {
		row[2] = *st.Count
	}
	if st.hasQueue() {
		row[3] = st.Waiters
	}
	return row
}

var (
	globSpecial = regexp.MustCompile(`[][*?\\]`)
	bookkeeping = regexp.MustCompile(`(?s)^redlatch:(.*\{|cache:|quorum$)|:rwlock_timeout:\d+$`)
)

func (s *server) scan(ctx context.Context, pattern string) ([]state, error) {
	nodes, err := s.primaries(ctx)
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	found := map[string]state{} // SCAN may repeat a key
	readers, ctx := errgroup.WithContext(ctx)
	readers.SetLimit(16)
	for _, node := range nodes {
		keys := node.Scan(ctx, 0, globSpecial.ReplaceAllString(s.prefix, `\$0`)+pattern, 1000).Iterator()
		for key := range keys.Vals(ctx) {
			name := strings.TrimPrefix(key, s.prefix)
			if bookkeeping.MatchString(key) || engine.CheckText("name", name) != nil {
				continue
			}
			readers.Go(func() error {
				st, err := s.stateOf(ctx, name)
				mu.Lock()
				defer mu.Unlock()
				if st.Kind != kindOther && st.Kind != kindFree {
					found[name] = st
				}
				return err
			})
		}
		err = errors.Join(err, keys.Err())
	}
	if failure := readers.Wait(); failure != nil {
		err = failure
	}
	states := slices.AppendSeq([]state{}, maps.Values(found))
	slices.SortFunc(states, func(a, b state) int { return strings.Compare(a.Name, b.Name) })
	return states, err
}

func unlockCommand() *cli.Command {
	return &cli.Command{
		Name: "unlock", Usage: "free a lock whoever holds it", ArgsUsage: "--force NAME",
		Description: "The holder is told, but may still be at work when the next one starts.",
		Flags:       []cli.Flag{&cli.BoolFlag{Name: "force", Usage: "confirm that you mean it"}},
		Action: action(1, 1, func(ctx context.Context, cmd *cli.Command, s *server, args []string) error {
			if !cmd.Bool("force") {
				return errors.New("unlock takes a lock from its holder, which may still be at work: add --force")
			}
			freed, err := s.force(ctx, args[0])
			return answer(cmd, freed, err, "unlocked", "it was not held")
		}),
	}
}

func (s *server) force(ctx context.Context, name string) (bool, error) {
	st, err := s.stateOf(ctx, name)
	switch {
	case err != nil || st.Kind == kindFree:
		return false, err
	case st.Kind == kindLock:
		return rlock.New(s.client, name).ForceUnlock(ctx)
	case st.Kind != kindRWLock:
		return false, fmt.Errorf("%q is not a lock, but holds: %s", name, st.Kind)
	case len(st.Holders) > 0 && st.Holders[0].Mode == "write":
		return rwlock.New(s.client, name).ForceUnlock(ctx)
	}
	return rwlock.New(s.client, name).ForceRUnlock(ctx)
}
