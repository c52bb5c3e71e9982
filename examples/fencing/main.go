// Fencing shows the last defence. A holder is paused past its lease, wakes, and
// writes as if it still had the lock. The database refuses the write by its fence.
//
//	go run -C examples/fencing .
//
// It is a module of its own, so that the SQLite driver stays out of the library's.
package main

import (
	"context"
	"database/sql"
	"errors"
	"time"

	_ "modernc.org/sqlite"

	"github.com/redlatch/redlatch"
	"github.com/redlatch/redlatch/examples/internal/demo"
	"github.com/redlatch/redlatch/rlock"
)

var errFenced = errors.New("a later holder has been here")

func main() { demo.Main(story, nil) }

// sell takes n from the stock. meanwhile runs between its read and its write.
func sell(ctx context.Context, db *sql.DB, fence int64, n int, meanwhile func() error) error {
	// The read leaves the fence too. Otherwise an earlier holder could still write
	// after it, and this holder's write would undo that one.
	var stock int
	err := db.QueryRowContext(ctx, `UPDATE stock SET fence = ?1 WHERE item = 'tea' AND fence <= ?1 RETURNING amount`, fence).Scan(&stock)
	if err == nil {
		err = meanwhile()
	}
	if err == nil {
		err = db.QueryRowContext(ctx, `UPDATE stock SET amount = ? WHERE item = 'tea' AND fence = ? RETURNING amount`, stock-n, fence).Scan(&stock)
	}
	if errors.Is(err, sql.ErrNoRows) {
		return errFenced
	}
	return err
}

func story(ctx context.Context, env *demo.Env) error {
	db, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		return err
	}
	defer db.Close()
	db.SetMaxOpenConns(1) // each connection would have a database of its own
	if _, err := db.ExecContext(ctx, `
		CREATE TABLE stock (item TEXT PRIMARY KEY, amount INTEGER NOT NULL, fence INTEGER NOT NULL);
		INSERT INTO stock VALUES ('tea', 10, 0)`); err != nil {
		return err
	}

	// A paused process renews nothing, which a fixed lease stands in for.
	sleeper, next := env.Process("sleeper"), env.Process("next")
	hold, err := rlock.New(sleeper.Client, "stock:tea", redlatch.WithLease(time.Second)).Lock(ctx)
	if err != nil {
		return err
	}
	err = sell(ctx, db, hold.Fence(), 1, func() error {
		sleeper.Say("has read the stock under fence %d, and is paused", hold.Fence())
		defer sleeper.Say("wakes, and writes what it had worked out")
		return rlock.New(next.Client, "stock:tea").Do(ctx, func(ctx context.Context) error {
			fence := redlatch.HoldFrom(ctx).Fence()
			next.Say("gets the lock with fence %d, and sells 3", fence)
			return sell(ctx, db, fence, 3, func() error { return nil })
		})
	})
	if !errors.Is(err, errFenced) {
		return errors.Join(errors.New("the stale write was not refused"), err)
	}
	sleeper.Say("is refused by the database: %v", err)
	sleeper.Say("unlocks: %v", hold.Unlock(ctx))

	var stock int
	err = db.QueryRowContext(ctx, `SELECT amount FROM stock`).Scan(&stock)
	env.Logf("", "the stock is %d", stock)
	return demo.Expect("the stock", stock, 7, err)
}
