package engine

import (
	"time"

	"github.com/redlatch/redlatch/internal/batch"
	"github.com/redlatch/redlatch/scripts"
)

// Answer is what came of a request to a Source or a Store.
type Answer struct {
	batch.Result
	scripts.Verdict
}

// Receiver is told of an answer by the rules of [batch.Receiver].
type Receiver interface {
	Done(Answer)
	Settled(Answer)
}

// Pending is a request that can be withdrawn, as by [batch.Request.Cancel].
type Pending interface{ Cancel() bool }

// Attempt is one try by a waiter.
type Attempt struct {
	scripts.Attempt
	Token uint64 // the last part of Owner, by which notices find the waiter
	Brief bool   // the caller does not wait out an outage
}

// Source is something to wait for. None of its methods may block.
type Source interface {
	// Ask makes an attempt. An answer with batch.ErrUnconfirmed is withdrawn and
	// tried again under a new owner; any other error ends the wait.
	Ask(Attempt, Receiver) Pending
	// Withdraw undoes all that an owner's attempts may have done. It is called
	// once none of them can still run, with the last one's answer if that was an error.
	Withdraw(Attempt, Answer)
	Signals
}

// Signals is how a Source or a Store is watched.
type Signals interface {
	// Listen calls wake whenever it may be worth asking again. It is used while
	// answers say Listen, and since is when the last of them was asked for.
	Listen(since time.Time, wake func()) (stop func())
	// Trouble returns why the server is not answering, or nil if it is.
	Trouble() error
}

// Verb is what a Command does.
type Verb int

// The verbs, which mean what the methods of [scripts.Lock] do.
const (
	Take Verb = iota
	Renew
	Count
	Release
)

// Command is a request about one owner's hold.
type Command struct {
	Verb Verb
	Attempt
	Lease     time.Duration // 0 in a Count that is to extend nothing
	Delta     int64         // of a Count
	LastFence int64         // of a Release
}

// Store keeps the holds of one lock. None of its methods may block.
//
// An answer that grants or renews promises that nobody else can have the lock
// until Command.Lease after its Sent time. One that says Gone ends the hold.
type Store interface {
	Send(Command, Receiver) Pending
	Signals
}

// Traits returns how a command is to be treated on its way to Redis.
func (c *Command) Traits() batch.Traits {
	switch {
	case c.Verb == Take:
		return c.traits() | batch.Confirmed | batch.Grows
	case c.Verb == Renew:
		return batch.Urgent | batch.Confirmed | batch.Brief // it is reported, and tried again
	case c.Verb == Release || c.Delta < 0:
		return batch.Insistent
	case c.Lease > 0:
		return c.traits() | batch.Confirmed
	}
	return c.traits()
}

func (a *Attempt) traits() batch.Traits {
	if a.Brief {
		return batch.Brief
	}
	return 0
}
