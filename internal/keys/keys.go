// Package keys names the keys and channels that redlatch uses in Redis. Every
// key that belongs to a name falls in that name's Cluster slot, whatever bytes
// the name holds.
package keys

import "strings"

// Side returns the key that keeps one kind of bookkeeping for name.
func Side(kind, name string) string {
	if !strings.ContainsAny(name, "{}") {
		return "redlatch:" + kind + ":{" + name + "}"
	}
	return "redlatch:" + kind + ":" + tagOf(name) + ":" + name
}

// InSlot returns a bookkeeping key that all names in a slot share.
func InSlot(kind string, slot int) string {
	return "redlatch:" + kind + ":" + Tag(slot)
}

// Inbox returns the channel on which scripts address one client.
func Inbox(clientID string) string { return "redlatch:inbox:" + clientID }

// Stem returns the start of a read-write lock's per-hold keys. It is Redisson's,
// except for names whose stray braces would put those keys in another slot.
func Stem(name string) string {
	if _, tagged := hashedPart(name); tagged || !strings.ContainsAny(name, "{}") {
		return redissonTag(name)
	}
	return tagOf(name) + ":" + name
}

// LockChannel returns Redisson's channel for a lock.
func LockChannel(name string) string { return "redisson_lock__channel:" + redissonTag(name) }

// RWLockChannel returns Redisson's channel for a read-write lock.
func RWLockChannel(name string) string { return "redisson_rwlock:" + redissonTag(name) }

// SemaphoreChannel returns Redisson's channel for a semaphore.
func SemaphoreChannel(name string) string { return "redisson_sc:" + redissonTag(name) }

// LatchChannel returns Redisson's channel for a count-down latch.
func LatchChannel(name string) string { return "redisson_countdownlatch__channel__{" + name + "}" }

func redissonTag(name string) string {
	if strings.Contains(name, "{") {
		return name
	}
	return "{" + name + "}"
}

// tagOf returns a hash tag in name's slot.
func tagOf(name string) string {
	if hashed, tagged := hashedPart(name); tagged {
		return "{" + hashed + "}"
	}
	return Tag(Slot(name))
}
