// Package background runs the goroutines and timers of a service, so that
// none outlives it.
package background

import (
	"context"
	"sync"
	"time"
)

// Group is a set of goroutines that end together.
type Group struct {
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu     sync.RWMutex
	closed bool
}

// New returns an empty Group.
func New() *Group {
	g := new(Group)
	g.ctx, g.cancel = context.WithCancel(context.Background())
	return g
}

// Context ends with Cancel.
func (g *Group) Context() context.Context { return g.ctx }

// Go starts work and reports true, unless the Group has been cancelled.
func (g *Group) Go(work func()) bool {
	g.mu.RLock()
	defer g.mu.RUnlock()
	if !g.closed {
		g.running.Go(work)
	}
	return !g.closed
}

// After calls Go after a delay.
func (g *Group) After(delay time.Duration, work func()) *time.Timer {
	return time.AfterFunc(delay, func() { g.Go(work) })
}

// Cancel ends the context, and lets nothing more start.
func (g *Group) Cancel() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.closed = true
	g.cancel()
}

// Wait waits, after Cancel, for what is still running.
func (g *Group) Wait() { g.running.Wait() }
