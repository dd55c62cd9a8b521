// Package recent keeps the values that were used last, in bounded memory.
package recent

import "sync"

// Cache is safe for concurrent use.
type Cache[K comparable, V any] struct {
	limit int
	cost  func(V) int

	mu sync.Mutex
	// When newer has filled half the limit, it takes the place of older.
	newer, older map[K]V
	filled       int
}

// New returns a Cache whose values cost about limit together.
func New[K comparable, V any](limit int, cost func(V) int) *Cache[K, V] {
	return &Cache[K, V]{limit: limit, cost: cost, newer: map[K]V{}}
}

// One is the cost for a Cache whose limit is a count.
func One[V any](V) int { return 1 }

// Get returns a value that has not been forgotten.
func (c *Cache[K, V]) Get(key K) (V, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.get(key)
}

func (c *Cache[K, V]) get(key K) (value V, ok bool) {
	if value, ok = c.newer[key]; ok {
		return value, true
	} else if value, ok = c.older[key]; ok {
		c.put(key, value)
	}
	return value, ok
}

// Put adds or replaces a value.
func (c *Cache[K, V]) Put(key K, value V) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.put(key, value)
}

func (c *Cache[K, V]) put(key K, value V) {
	c.remove(key)
	cost := c.cost(value)
	if c.filled+cost > c.limit/2 {
		c.newer, c.older, c.filled = map[K]V{}, c.newer, 0
	}
	c.newer[key], c.filled = value, c.filled+cost
}

// Obtain is Get, but adds what create returns if there is no value.
func (c *Cache[K, V]) Obtain(key K, create func() V) V {
	c.mu.Lock()
	defer c.mu.Unlock()
	value, ok := c.get(key)
	if !ok {
		value = create()
		c.put(key, value)
	}
	return value
}

// Take is Get, and forgets the value.
func (c *Cache[K, V]) Take(key K) (V, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.remove(key)
}

func (c *Cache[K, V]) remove(key K) (value V, ok bool) {
	if value, ok = c.newer[key]; ok {
		c.filled -= c.cost(value)
		delete(c.newer, key)
	} else if value, ok = c.older[key]; ok {
		delete(c.older, key)
	}
	return value, ok
}
