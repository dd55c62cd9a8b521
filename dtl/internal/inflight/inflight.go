// Package inflight tracks a transport's calls by peer, so that it can implement
// dtl.Forgetter.
package inflight

import (
	"context"
	"errors"
	"sync"

	"dyad/dtl"
)

// Calls is a set of calls in flight. The zero value is empty.
type Calls struct {
	mu    sync.Mutex
	calls map[context.Context]call
}

type call struct {
	peer   string
	cancel context.CancelCauseFunc
}

// Run calls work with a context that Forget cancels. If work fails for that
// reason, Run returns dtl.ErrForgotten.
func (c *Calls) Run(parent context.Context, peer string, work func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(parent)
	c.mu.Lock()
	if c.calls == nil {
		c.calls = map[context.Context]call{}
	}
	c.calls[ctx] = call{peer, cancel}
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		delete(c.calls, ctx)
		c.mu.Unlock()
		cancel(nil)
	}()
	err := work(ctx)
	if errors.Is(err, context.Canceled) && ctx.Err() != nil && parent.Err() == nil {
		return context.Cause(ctx)
	}
	return err
}

// Forget fails the calls to peer with dtl.ErrForgotten.
func (c *Calls) Forget(peer string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, call := range c.calls {
		if call.peer == peer {
			call.cancel(dtl.ErrForgotten)
		}
	}
}
