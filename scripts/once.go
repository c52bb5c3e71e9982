package scripts

import (
	"time"

	"github.com/redlatch/redlatch/internal/keys"
)

var onceScript = compose("once", "queue", "fence", "once")

// OnceDone is the reply to [Once.Take] when the job has succeeded already.
const OnceDone = "done"

// Once builds the operations of a job that is to succeed once.
type Once struct {
	name string
	// Channel is where the end of each run is announced.
	Channel string
}

// NewOnce returns the operations of the job with the given key.
func NewOnce(name string) Once { return Once{name, keys.Side("once", name)} }

func (o *Once) op(verb string, args ...string) Op { return Op{onceScript, verb, o.name, o.name, args} }

// Take tries to become the runner. The reply is a verdict, or [OnceDone].
func (o *Once) Take(a Attempt, lease time.Duration) Op {
	return o.op("take", a.Owner, millis(lease), a.waited())
}

// Renew gives a run at least lease more to live.
func (o *Once) Renew(owner string, lease time.Duration) Op {
	return o.op("renew", owner, millis(lease))
}

// Abandon ends a run that did not succeed.
func (o *Once) Abandon(owner string) Op { return o.op("release", owner, o.Channel) }

// Finish ends a run and records its success, if the owner is still the runner.
func (o *Once) Finish(owner string, remember time.Duration) Op {
	return o.op("release", owner, o.Channel, millis(remember))
}
