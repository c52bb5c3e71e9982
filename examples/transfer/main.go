// Transfer moves money between accounts under a multi-lock. The transfers name
// their accounts in every order, yet none deadlocks and the total is conserved.
//
//	go run ./examples/transfer
//	go run ./examples/transfer -redis redis://localhost:6379 -serve localhost:8080
//	curl localhost:8080/transfer/ada/bob/30 localhost:8080/total
package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/examples/internal/demo"
	"github.com/redlatch/redlatch/rlock"
)

const opening = 100

var (
	accounts = []string{"ada", "bob", "cyd", "dee"}
	errFunds = errors.New("not enough money")
)

func main() { demo.Main(story, routes) }

// A bank is one process. A hash in Redis stands in for its database.
type bank struct{ *demo.Process }

func (b bank) locked(ctx context.Context, accounts []string, fn func(context.Context) error) error {
	var names []string
	for _, account := range accounts {
		names = append(names, "account:"+account)
	}
	return rlock.NewMulti(b.Client, names).Do(ctx, fn)
}

func (b bank) transfer(ctx context.Context, from, to string, amount int) error {
	if amount <= 0 || from == to || !slices.Contains(accounts, from) || !slices.Contains(accounts, to) {
		return fmt.Errorf("want an amount above zero, and two of the accounts %q", accounts)
	}
	return b.locked(ctx, []string{from, to}, func(ctx context.Context) error {
		source, err1 := b.balance(ctx, from)
		target, err2 := b.balance(ctx, to)
		if err := errors.Join(err1, err2); err != nil {
			return err
		}
		if source < amount {
			return errFunds
		}
		return b.DB.HSet(ctx, b.Key("balances"), from, source-amount, to, target+amount).Err()
	})
}

func (b bank) total(ctx context.Context) (sum int, err error) {
	err = b.locked(ctx, accounts, func(ctx context.Context) error {
		for _, account := range accounts {
			balance, err := b.balance(ctx, account)
			if err != nil {
				return err
			}
			sum += balance
		}
		return nil
	})
	return sum, err
}

func (b bank) balance(ctx context.Context, account string) (int, error) {
	balance, err := b.DB.HGet(ctx, b.Key("balances"), account).Int()
	if errors.Is(err, redis.Nil) {
		return opening, nil
	}
	return balance, err
}

func routes(_ context.Context, env *demo.Env) (http.Handler, error) {
	b := bank{env.Process("bank")}
	mux := http.NewServeMux()
	mux.Handle("/transfer/{from}/{to}/{amount}", demo.Text(func(r *http.Request) (string, error) {
		amount, err := strconv.Atoi(r.PathValue("amount"))
		if err != nil {
			return "", err
		}
		return "transferred", b.transfer(r.Context(), r.PathValue("from"), r.PathValue("to"), amount)
	}))
	mux.Handle("/total", demo.Text(func(r *http.Request) (string, error) {
		total, err := b.total(r.Context())
		return strconv.Itoa(total), err
	}))
	return mux, nil
}
