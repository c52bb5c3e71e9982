package bloom

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/redlatch/redlatch/internal/batch"
	"github.com/redlatch/redlatch/internal/engine"
	"github.com/redlatch/redlatch/scripts"
)

const fillBytes = 64 << 10

var errDraftLost = fmt.Errorf("%w: the new filter was deleted or evicted before it was complete", engine.ErrLost)

// Rebuild replaces the filter with one that has the items of all, and those that
// anyone adds meanwhile. It is also the first fill. The old filter answers until
// the new one is complete, and stays if Rebuild fails or its process dies.
//
// all must start its query when it is ranged over, not before, and see every item
// stored by then: read the primary database, not a replica or an earlier list.
//
// Rebuilds take turns across the fleet; a dead one holds up the next for a lease.
// If the unfinished filter is lost, the error matches redlatch.ErrLost. The bitmap
// is made in this process's memory, and Redis holds two until the end.
func (f *Filter) Rebuild(ctx context.Context, all iter.Seq2[string, error]) error {
	const op = "rebuild filter"
	if all == nil {
		return f.named.Fail(op, errors.New("the sequence of items is nil"))
	}
	draft := &draft{Bloom: f.ops}
	lock := engine.Lock{Named: f.named, Kind: "bloom", Fair: true, Store: &engine.ScriptedStore{
		Spot: engine.Spot{Server: f.named.Server(), Key: f.named.Key, Channel: f.ops.Channel},
		Ops:  draft,
	}}
	return lock.Do(ctx, func(ctx context.Context) error {
		bits, err := f.read(ctx, all)
		if err != nil {
			return f.named.Fail(op, err)
		}
		for at := 0; at < len(bits); at += fillBytes {
			fill := f.ops.Fill(draft.owner, at, bits[at:min(at+fillBytes, len(bits))])
			result := f.named.Server().Run(ctx, fill, batch.Confirmed)
			if result.Err != nil {
				return f.named.Fail(op, engine.Unknown(result))
			}
			if result.Reply != "1" {
				return f.named.Fail(op, errDraftLost)
			}
		}
		return nil
	})
}

func (f *Filter) read(ctx context.Context, all iter.Seq2[string, error]) (bitmap, error) {
	bits := make(bitmap, f.ops.Bits/8)
	for item, err := range all {
		if err != nil {
			return nil, err
		}
		if ctx.Err() != nil {
			break // and the first fill reports why
		}
		bits.set(digest(item), f.ops.Hashes)
	}
	return bits, nil
}

// draft is the lock of one rebuild. It notes the owner that the engine chose.
type draft struct {
	scripts.Bloom
	owner string
}

func (d *draft) Take(a scripts.Attempt, lease time.Duration) scripts.Op {
	d.owner = a.Owner
	return d.Bloom.Take(a, lease)
}
