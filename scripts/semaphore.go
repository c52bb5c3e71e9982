package scripts

import "github.com/redlatch/redlatch/internal/keys"

var semaphoreScript = compose("semaphore", "queue", "number", "permits", "semaphore")

// MaxCount is the largest count that a script can handle exactly.
const MaxCount = 1<<53 - 1

// Semaphore builds the operations of an ownerless semaphore.
type Semaphore struct {
	name, queue string
	// Channel is where returned permits are announced.
	Channel string
}

// NewSemaphore returns the operations of the semaphore with the given key.
func NewSemaphore(name string) Semaphore {
	return Semaphore{name, keys.Side("semaphore-queue", name), keys.SemaphoreChannel(name)}
}

func (s *Semaphore) op(verb string, args ...string) Op {
	return Op{semaphoreScript, verb, s.name, s.queue, args}
}

// Acquire tries for n permits.
func (s *Semaphore) Acquire(a Attempt, n int64) Op {
	return s.op("acquire", a.Owner, decimal(n), a.waited(), millis(a.Stay))
}

// Withdraw takes a request for n permits out of the queue.
func (s *Semaphore) Withdraw(owner string, n int64) Op { return s.op("withdraw", owner, decimal(n)) }

// Set sets the permits if they are unset. The reply is "1" if it did.
func (s *Semaphore) Set(n int64) Op { return s.op("set", decimal(n), s.Channel) }

// Add adds delta to the free permits.
func (s *Semaphore) Add(delta int64) Op { return s.op("add", decimal(delta), s.Channel) }

// Refund returns n permits, once, if the server has the record of the call that took them.
func (s *Semaphore) Refund(owner string, n int64, record string, sequence int64) Op {
	op := s.op("refund", owner, decimal(n), s.Channel, decimal(sequence))
	op.Side = record
	return op
}

// Available asks for the free permits.
func (s *Semaphore) Available() Op { return s.op("available") }

// Delete unsets the semaphore. The reply is "1" if it was set.
func (s *Semaphore) Delete() Op { return s.op("delete") }
