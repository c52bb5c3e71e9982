package scripts

import (
	"strconv"
	"time"

	"github.com/redlatch/redlatch/internal/keys"
)

var bloomScript = compose("bloom", "bloom")

// MaxBloomBits is what a Redis string has room for after a filter's header.
const MaxBloomBits = 1<<32 - 64*8

// BloomItem is three numbers from an item's hash, each below 2^53.
type BloomItem [3]uint64

// Bloom builds the operations of a Bloom filter, and of the lock on its rebuild.
type Bloom struct {
	name, draft string
	// Bits, a multiple of 8, and Hashes are what a rebuild gives the filter.
	Bits   uint64
	Hashes int
	// Channel is where the end of a rebuild is announced.
	Channel string
}

// NewBloom returns the operations of the filter with the given key.
func NewBloom(name string, bits uint64, hashes int) Bloom {
	return Bloom{name, keys.Side("bloom-draft", name), bits, hashes, keys.Side("bloom", name)}
}

func (b *Bloom) op(verb string, args ...string) Op {
	return Op{bloomScript, verb, b.name, b.draft, args}
}

func bloomArgs(items ...BloomItem) []string {
	args := make([]string, 0, 3*len(items))
	for _, item := range items {
		for _, n := range item {
			args = append(args, strconv.FormatUint(n, 10))
		}
	}
	return args
}

// Has asks after an item. The reply is "0" if it is certainly absent.
func (b *Bloom) Has(item BloomItem) Op { return b.op("has", bloomArgs(item)...) }

// Add adds up to 85 items to the filter and to its draft, where those exist.
func (b *Bloom) Add(items []BloomItem) Op { return b.op("add", bloomArgs(items...)...) }

// Built asks whether the filter exists. The reply is "1" if it does.
func (b *Bloom) Built() Op { return b.op("built") }

// Delete removes the filter and its draft. The reply is "1" if the filter existed.
func (b *Bloom) Delete() Op { return b.op("delete", b.Channel) }

// Take starts an empty draft, unless another owner has one.
func (b *Bloom) Take(a Attempt, lease time.Duration) Op {
	return b.op("take", a.Owner, millis(lease), strconv.FormatUint(b.Bits, 10), strconv.Itoa(b.Hashes))
}

// Renew gives a draft at least lease more to live.
func (b *Bloom) Renew(owner string, lease time.Duration) Op {
	return b.op("renew", owner, millis(lease))
}

// Count is Renew, as a rebuild is never re-entered.
func (b *Bloom) Count(owner string, _ int64, lease time.Duration) Op { return b.Renew(owner, lease) }

// Release ends a rebuild, and drops its draft if it did not finish.
func (b *Bloom) Release(owner string, _ int64) Op { return b.op("release", owner, b.Channel) }

// Fill merges the next bytes of the bitmap into the draft, and after the last makes
// that the filter. The reply is "1" unless the draft was lost.
func (b *Bloom) Fill(owner string, offset int, bytes []byte) Op {
	return b.op("fill", owner, keys.InSlot("bloom-scratch", keys.Slot(b.name)), strconv.Itoa(offset), string(bytes))
}
