// Package slim has a map that gives its memory back, which a built-in one keeps
// for ever after a burst.
package slim

import (
	"iter"
	"maps"
)

// Map is not safe for concurrent use. The zero value is empty.
type Map[K comparable, V any] struct {
	m    map[K]V
	peak int
}

// Get returns the zero value for a key that is not there.
func (m *Map[K, V]) Get(key K) V { return m.m[key] }

// Len returns the number of entries.
func (m *Map[K, V]) Len() int { return len(m.m) }

// Values may be ranged over while entries are deleted.
func (m *Map[K, V]) Values() iter.Seq[V] { return maps.Values(m.m) }

// Put adds or replaces an entry.
func (m *Map[K, V]) Put(key K, value V) {
	if m.m == nil {
		m.m = make(map[K]V)
	}
	m.m[key] = value
	m.peak = max(m.peak, len(m.m))
}

// Delete removes an entry, if it is there.
func (m *Map[K, V]) Delete(key K) {
	delete(m.m, key)
	if m.peak > 8192 && len(m.m) < m.peak/16 {
		m.m, m.peak = maps.Collect(maps.All(m.m)), len(m.m)
	}
}
