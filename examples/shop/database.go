package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"iter"

	"github.com/bwmarrin/snowflake"
	_ "github.com/go-sql-driver/mysql"
	_ "modernc.org/sqlite"

	"github.com/redlatch/redlatch/cache"
)

const (
	seededShops = 500
	maxText     = 128
)

type shop struct {
	ID         int64
	Name, Area string
	TypeID     int64
}

type shopType struct {
	ID   int64  `json:"id"`
	Name string `json:"name"`
}

type category struct {
	Name     string     `json:"name"`
	Children []category `json:"children,omitempty"`
}

type database struct {
	*sql.DB
	onShopQuery func() // lets the story count queries and slow them down
}

// openDatabase makes and fills the tables if they are missing or empty.
func openDatabase(ctx context.Context, mysqlDSN string) (*database, error) {
	driver, source, connections := "mysql", mysqlDSN, 16
	if mysqlDSN == "" {
		driver, source, connections = "sqlite", ":memory:", 1 // each would have a database of its own
	}
	pool, err := sql.Open(driver, source)
	if err != nil {
		return nil, err
	}
	pool.SetMaxOpenConns(connections)
	db := &database{pool, func() {}}
	if err := db.prepare(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("prepare the database: %w", err), db.Close())
	}
	return db, nil
}

func (db *database) prepare(ctx context.Context) error {
	for _, table := range []string{
		`CREATE TABLE IF NOT EXISTS tb_shop (id BIGINT PRIMARY KEY, name VARCHAR(128) NOT NULL, area VARCHAR(128) NOT NULL, type_id BIGINT NOT NULL)`,
		`CREATE TABLE IF NOT EXISTS tb_shop_type (id BIGINT PRIMARY KEY, name VARCHAR(128) NOT NULL)`,
		`CREATE TABLE IF NOT EXISTS tb_category (id BIGINT PRIMARY KEY, parent_id BIGINT NOT NULL, name VARCHAR(128) NOT NULL)`,
	} {
		if _, err := db.ExecContext(ctx, table); err != nil {
			return err
		}
	}
	var rows int
	err := db.QueryRowContext(ctx, `SELECT (SELECT COUNT(*) FROM tb_shop) + (SELECT COUNT(*) FROM tb_shop_type)`).Scan(&rows)
	if err != nil || rows > 0 {
		return err
	}
	return db.seed(ctx)
}

func (db *database) seed(ctx context.Context) error {
	ids, err := snowflake.NewNode(1)
	if err != nil {
		return err
	}
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	exec := func(query string, args ...any) {
		if err == nil {
			_, err = tx.ExecContext(ctx, query, args...)
		}
	}
	exec(`INSERT INTO tb_shop_type VALUES (1, 'Food'), (2, 'Books'), (3, 'Music')`)
	exec(`INSERT INTO tb_category VALUES (1, 0, 'Food'), (2, 1, 'Drinks'), (3, 2, 'Tea'), (4, 1, 'Noodles'), (5, 0, 'Books')`)
	for i := range seededShops {
		exec(`INSERT INTO tb_shop VALUES (?, ?, 'Old town', ?)`, ids.Generate().Int64(), fmt.Sprint("Shop ", i+1), 1+i%3)
	}
	if err != nil {
		return errors.Join(err, tx.Rollback())
	}
	return tx.Commit()
}

func (db *database) shop(ctx context.Context, id int64) (shop, error) {
	db.onShopQuery()
	s := shop{ID: id}
	err := db.QueryRowContext(ctx, `SELECT name, area, type_id FROM tb_shop WHERE id = ?`, id).Scan(&s.Name, &s.Area, &s.TypeID)
	if errors.Is(err, sql.ErrNoRows) {
		err = cache.ErrNotFound
	}
	return s, err
}

func (db *database) updateShop(ctx context.Context, s shop) error {
	_, err := db.ExecContext(ctx, `UPDATE tb_shop SET name = ?, area = ?, type_id = ? WHERE id = ?`, s.Name, s.Area, s.TypeID, s.ID)
	if err == nil { // MySQL would count a row that is unchanged as missing
		_, err = db.shop(ctx, s.ID)
	}
	return err
}

func (db *database) shopIDs(ctx context.Context) iter.Seq2[int64, error] {
	return query(ctx, db, `SELECT id FROM tb_shop ORDER BY id`, func(id *int64) []any { return []any{id} })
}

func (db *database) shopTypes(ctx context.Context, _ string) ([]shopType, error) {
	return collect(query(ctx, db, `SELECT id, name FROM tb_shop_type ORDER BY id`, func(t *shopType) []any { return []any{&t.ID, &t.Name} }))
}

func (db *database) categoryTree(ctx context.Context, _ string) ([]category, error) {
	type row struct {
		id, parent int64
		name       string
	}
	rows, err := collect(query(ctx, db, `SELECT id, parent_id, name FROM tb_category WHERE id <> 0 ORDER BY id`,
		func(r *row) []any { return []any{&r.id, &r.parent, &r.name} }))
	var under func(parent int64) []category
	under = func(parent int64) (children []category) {
		for _, r := range rows {
			if r.parent == parent {
				children = append(children, category{r.name, under(r.id)})
			}
		}
		return children
	}
	return under(0), err
}

// query runs when it is ranged over, as a filter's rebuild needs.
func query[T any](ctx context.Context, db *database, text string, columns func(*T) []any) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var value T
		rows, err := db.QueryContext(ctx, text)
		if err == nil {
			defer rows.Close()
			for rows.Next() {
				if err := rows.Scan(columns(&value)...); !yield(value, err) {
					return
				}
			}
			err = rows.Err()
		}
		if err != nil {
			yield(value, err)
		}
	}
}

func collect[T any](rows iter.Seq2[T, error]) ([]T, error) {
	all := []T{}
	for value, err := range rows {
		if err != nil {
			return nil, err
		}
		all = append(all, value)
	}
	return all, nil
}
