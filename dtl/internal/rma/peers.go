package rma

import (
	"sync"
	"time"
)

const (
	// maxPeers bounds the endpoints that are kept while nothing uses them.
	maxPeers = 1024
	// peerIdle is how long an unused endpoint is sure to be kept. It ends
	// the endpoints to dead peers that neither the library nor Forget reports.
	peerIdle = 5 * time.Minute
)

// Peers caches a library's endpoints by address.
type Peers[T any] struct {
	Dial   func(addr string) (T, error)
	HangUp func(T)

	mu     sync.Mutex
	byAddr map[string]*Peer[T]
}

// Peer is an endpoint that stays open until it is released.
type Peer[T any] struct {
	Endpoint T

	addr string
	// Guarded by Peers.mu.
	users    int
	lastUsed time.Time
}

// Acquire finds or makes the endpoint for addr.
func (c *Peers[T]) Acquire(addr string) (*Peer[T], error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.byAddr[addr]
	if p == nil {
		c.prune()
		endpoint, err := c.Dial(addr)
		if err != nil {
			return nil, err
		}
		if c.byAddr == nil {
			c.byAddr = map[string]*Peer[T]{}
		}
		p = &Peer[T]{Endpoint: endpoint, addr: addr}
		c.byAddr[addr] = p
	}
	p.users++
	return p, nil
}

// Release ends one use. A broken endpoint gets no new users, and closes with
// its last one.
func (c *Peers[T]) Release(p *Peer[T], broken bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p.users--
	p.lastUsed = time.Now()
	if broken && c.byAddr[p.addr] == p {
		delete(c.byAddr, p.addr)
	}
	if p.users == 0 && c.byAddr[p.addr] != p {
		c.HangUp(p.Endpoint)
	}
}

// Drop closes the cached endpoint for addr, with its last user.
func (c *Peers[T]) Drop(addr string) { c.Forget(addr, func(T) bool { return true }) }

// Forget is Drop for an endpoint that failed, and not for its replacement.
func (c *Peers[T]) Forget(addr string, failed func(T) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p := c.byAddr[addr]; p != nil && failed(p.Endpoint) {
		c.evict(p)
	}
}

func (c *Peers[T]) evict(p *Peer[T]) {
	delete(c.byAddr, p.addr)
	if p.users == 0 {
		c.HangUp(p.Endpoint)
	}
}

func (c *Peers[T]) prune() {
	var oldest *Peer[T]
	for _, p := range c.byAddr {
		switch {
		case p.users > 0:
		case time.Since(p.lastUsed) > peerIdle:
			c.evict(p)
		case oldest == nil || p.lastUsed.Before(oldest.lastUsed):
			oldest = p
		}
	}
	if len(c.byAddr) >= maxPeers && oldest != nil {
		c.evict(oldest)
	}
}

// Close closes every endpoint.
func (c *Peers[T]) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.byAddr {
		c.evict(p)
	}
}
