package scripts

import (
	"strings"
	"time"

	"github.com/redlatch/redlatch/internal/keys"
)

var latchScript = compose("latch", "number", "latch")

// Latch builds the operations of a count-down latch.
type Latch struct {
	name, round, ended string
	// Channel is where the latch's start and end are announced.
	Channel string
}

// NewLatch returns the operations of the latch with the given key.
func NewLatch(name string) Latch {
	return Latch{name, keys.Side("latch-round", name), keys.InSlot("latch-end", keys.Slot(name)) + ":", keys.LatchChannel(name)}
}

func (l *Latch) op(verb string, args ...string) Op {
	return Op{latchScript, verb, l.name, l.round, append([]string{l.ended}, args...)}
}

// Set sets the count if it is unset, for ttl or, if that is 0, for good. The
// reply is "1" if it did.
func (l *Latch) Set(n int64, ttl time.Duration) Op {
	return l.op("set", l.Channel, decimal(n), millis(ttl))
}

// Down counts down.
func (l *Latch) Down() Op { return l.op("down", l.Channel) }

// DownOnce counts down unless id has done so in this round.
func (l *Latch) DownOnce(id string) Op { return l.op("down", l.Channel, id) }

// Count asks for the count.
func (l *Latch) Count() Op { return l.op("count") }

// Delete unsets the latch. The reply is "1" if it was set.
func (l *Latch) Delete() Op { return l.op("delete", l.Channel) }

// Watch asks after a round, or after the current one if round is empty.
// [ParseRound] reads the reply.
func (l *Latch) Watch(round string) Op {
	if round == "" {
		return l.op("watch")
	}
	return l.op("watch", round)
}

// The ways in which a round ends.
const (
	RoundZero      = "zero"
	RoundDeleted   = "deleted"
	RoundExpired   = "expired"
	RoundUnset     = "unset"     // by Java, which leaves no record of how
	RoundForgotten = "forgotten" // the server has lost the round, but has a count
)

// Round is the state of one setting of a latch's count.
type Round struct {
	ID    string
	Left  time.Duration // until the latch expires; negative if it does not
	Ended string        // empty while it counts
}

// ParseRound reads the reply to [Latch.Watch].
func ParseRound(reply string) Round {
	id, left, counting := strings.Cut(reply, " ")
	if !counting {
		return Round{Ended: reply}
	}
	return Round{ID: id, Left: time.Duration(number(left)) * time.Millisecond}
}
