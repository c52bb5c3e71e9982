package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	"golang.org/x/sync/errgroup"

	"github.com/redlatch/redlatch/examples/internal/demo"
)

func story(ctx context.Context, env *demo.Env) error {
	const transfers = 50
	auditor := bank{env.Process("auditor")}
	for range 2 {
		var tellers errgroup.Group
		for i := range 4 {
			teller := bank{env.Process(fmt.Sprint("teller ", i+1))}
			tellers.Go(func() error {
				for range transfers {
					pair := rand.Perm(len(accounts))
					if err := teller.transfer(ctx, accounts[pair[0]], accounts[pair[1]], 1+rand.IntN(20)); err != nil && !errors.Is(err, errFunds) {
						return err
					}
				}
				teller.Say("has tried %d transfers", transfers)
				return nil
			})
		}
		if err := tellers.Wait(); err != nil {
			return err
		}
		total, err := auditor.total(ctx)
		if err := demo.Expect("the total", total, opening*len(accounts), err); err != nil {
			return err
		}
		auditor.Say("counts %d, as at the start", total)
	}
	return nil
}
