package embedded

import (
	"context"

	"dyad/dtl"
)

// search is one attempt to find the holder, or to become it. It can take seconds,
// so it runs in the background and serves every caller that is still waiting.
type search struct {
	done chan struct{}
	err  error
}

// find returns the holder's address, and the holder itself if this node is the
// one. It looks again if the address that it knows is the one that failed.
func (c *Catalog) find(ctx context.Context, failed address) (*holder, address, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return nil, address{}, dtl.ErrClosed
	}
	if c.holder != nil || c.known != failed {
		return c.holder, c.known, nil
	}
	s := c.search
	if s == nil {
		s = &search{done: make(chan struct{})}
		c.search = s
		c.background.Go(func() { c.runSearch(s) })
	}
	c.mu.Unlock()
	err := s.wait(ctx)
	c.mu.Lock()
	return c.holder, c.known, err
}

func (s *search) wait(ctx context.Context) error {
	select {
	case <-s.done:
		return s.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *Catalog) runSearch(s *search) {
	lock, err := c.lock()
	if lock != nil {
		err = c.takeOver(lock)
	} else if at := c.readAddress(holderFile); at != (address{}) {
		c.setHolder(nil, at)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.search, s.err = nil, err
	close(s.done)
}

// setHolder records who holds the catalog: own, or else the node at that address.
func (c *Catalog) setHolder(own *holder, at address) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.known.Addr != at.Addr {
		dtl.Forget(c.caller, c.known.Addr)
	}
	c.holder, c.known = own, at
}
