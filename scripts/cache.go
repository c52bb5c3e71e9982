package scripts

import (
	"strings"
	"time"

	"github.com/redlatch/redlatch/internal/keys"
)

var cacheScript = compose("cache", "cache")

// Cache builds the operations of a cache as a whole.
type Cache struct {
	entries string
	// Generation is the key whose value says which entries count.
	Generation string
	// Tiers is the channel of its invalidations: [AllKeys], or a key's text after "k".
	Tiers string
}

// AllKeys is the message that invalidates every key.
const AllKeys = "*"

// NewCache returns the operations of the cache with the given name.
func NewCache(name string) Cache {
	return Cache{"redlatch:cache:" + name + "::", keys.Side("cache-generation", name), keys.Side("cache-tiers", name)}
}

func (c *Cache) op(verb string, args ...string) Op {
	return Op{cacheScript, verb, c.Generation, c.Generation, args}
}

// Establish returns the generation, which becomes fresh if there is none, and
// gives it at least life to live.
func (c *Cache) Establish(fresh string, life time.Duration) Op {
	return c.op("generation", fresh, millis(life))
}

// DropAll voids every entry and every load in flight.
func (c *Cache) DropAll() Op { return c.op("drop", "", c.Tiers, AllKeys) }

// Tell publishes a message by the way that invalidations take.
func (c *Cache) Tell(channel, message string) Op { return c.op("tell", channel, message) }

// Key returns where an entry is kept.
func (c *Cache) Key(text string) string { return c.entries + text }

// Drop voids an entry and its load in flight.
func (c *Cache) Drop(text string) Op {
	e := c.Entry(text)
	return e.op("drop", e.Channel, c.Tiers, "k"+text)
}

// Entry builds the operations that load one entry.
type Entry struct {
	Key string
	// Channel is where the end of a load is announced, and also the claim's key.
	Channel string
}

// Entry returns the operations of the entry with the given key text.
func (c *Cache) Entry(text string) Entry {
	key := c.Key(text)
	return Entry{key, keys.Side("load", key)}
}

func (e Entry) op(verb string, args ...string) Op {
	return Op{cacheScript, verb, e.Key, e.Channel, args}
}

// Claim tries for the right to fill the entry. One whose header is rejected is
// taken to be missing. [Claimant] reads a reply that is no grant.
func (e Entry) Claim(owner, generation, rejected string, lease time.Duration) Op {
	return e.op("claim", owner, generation, rejected, millis(lease))
}

// Claimant returns who is loading the entry, or "" if it has been stored.
func Claimant(reply string) string {
	_, owner, _ := strings.Cut(reply, " ")
	return owner
}

// Renew gives a claim at least lease more to live, if it still stands.
func (e Entry) Renew(owner string, lease time.Duration) Op {
	return e.op("renew", owner, millis(lease))
}

// Abandon gives a claim up.
func (e Entry) Abandon(owner string) Op { return e.op("finish", owner, e.Channel) }

// Discard gives a claim up and, if it still stood, deletes the entry.
func (e Entry) Discard(owner string) Op { return e.op("finish", owner, e.Channel, "none") }

// Fill gives a claim up and, if it still stood, stores the entry.
func (e Entry) Fill(owner string, absent bool, bytes string, fresh, kept time.Duration) Op {
	kind := "v"
	if absent {
		kind = "a"
	}
	return e.op("finish", owner, e.Channel, kind, millis(fresh), millis(kept), bytes)
}

// Watch is granted once the owner's claim is over.
func (e Entry) Watch(owner string) Op { return e.op("watch", owner) }

// Stored is an entry as Redis has it.
type Stored struct {
	Header, Bytes string
	Absent        bool
	freshUntil    string
}

// ParseStored reads an entry, and reports whether it is one of the generation.
func ParseStored(value, generation string) (s Stored, ok bool) {
	s.Header, s.Bytes, ok = strings.Cut(value, "\n")
	kind, rest, _ := strings.Cut(s.Header, " ")
	of, freshUntil, _ := strings.Cut(rest, " ")
	s.Absent, s.freshUntil = kind == "a", freshUntil
	return s, ok && of == generation && of != "" && (s.Absent || kind == "v")
}

// FreshFor returns what is left of the entry's TTL at now, in the server's microseconds.
func (s *Stored) FreshFor(now int64) time.Duration {
	return time.Duration(number(s.freshUntil)-now) * time.Microsecond
}
