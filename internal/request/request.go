// Package request gives a program's call a context that carries its id and
// enforces DYAD_TIMEOUT.
//
// The timeout counts the time for which a call is stuck: it starts again
// whenever a transfer or a checksum that the call depends on moves.
package request

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// Grace is how long after its timeout a context ends. A wait for a name ends
// on time, by Left; this keeps a very short timeout from cutting off a call
// that is merely at work.
const Grace = 250 * time.Millisecond

// Timeout is the cause of a context that DYAD_TIMEOUT has ended.
type Timeout time.Duration

func (t Timeout) Error() string {
	return fmt.Sprintf("gave up after %v (DYAD_TIMEOUT)", time.Duration(t))
}

var processStart = time.Now()

// now is offset, so that zero lies in the distant past.
func now() int64 { return int64(time.Since(processStart)) + 1<<61 }

// Progress is when a long piece of work last moved, by a clock that nobody sets.
type Progress struct{ last atomic.Int64 }

// Mark notes that the work has just moved.
func (p *Progress) Mark() { p.last.Store(now()) }

// Idle is the time since the last Mark.
func (p *Progress) Idle() time.Duration { return time.Duration(now() - p.last.Load()) }

// Merge counts the marks of other so far as p's own.
func (p *Progress) Merge(other *Progress) { p.last.Store(max(p.last.Load(), other.last.Load())) }

type key struct{}

type call struct {
	context.Context
	id      uint64
	timeout time.Duration

	mu       sync.Mutex
	own      Progress
	followed map[*Progress]int
	paused   int
	timer    *time.Timer
}

func (c *call) Value(k any) any {
	if k == (key{}) {
		return c
	}
	return c.Context.Value(k)
}

func nothing() {}

// New returns the context of a call, and a function to call at its end. A
// timeout of zero means none.
func New(parent context.Context, id uint64, timeout time.Duration) (ctx context.Context, end func()) {
	c := &call{Context: parent, id: id, timeout: timeout}
	if timeout <= 0 {
		return c, nothing
	}
	var cancel context.CancelCauseFunc
	c.Context, cancel = context.WithCancelCause(parent)
	c.own.Mark()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.timer = time.AfterFunc(timeout+Grace, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if left := c.left() + Grace; left > 0 && c.Err() == nil {
			c.timer.Reset(left)
		} else {
			cancel(Timeout(timeout))
		}
	})
	return c, func() {
		cancel(nil)
		c.mu.Lock()
		defer c.mu.Unlock()
		c.timer.Stop()
	}
}

func (c *call) left() time.Duration {
	if c.paused > 0 {
		return c.timeout
	}
	for p := range c.followed {
		c.own.Merge(p)
	}
	return c.timeout - c.own.Idle()
}

// timed returns the call of ctx if it has a timeout.
func timed(ctx context.Context) *call {
	if c, ok := ctx.Value(key{}).(*call); ok && c.timeout > 0 {
		return c
	}
	return nil
}

// ID returns the call's id, or zero outside a call.
func ID(ctx context.Context) uint64 {
	if c, ok := ctx.Value(key{}).(*call); ok {
		return c.id
	}
	return 0
}

// Left returns the time until the call's timeout, if it has one.
func Left(ctx context.Context) (left time.Duration, limited bool) {
	c := timed(ctx)
	if c == nil {
		return 0, false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.left(), true
}

// Follow counts the marks of p as the call's progress, until stop is called.
func Follow(ctx context.Context, p *Progress) (stop func()) {
	c := timed(ctx)
	if c == nil {
		return nothing
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.followed == nil {
		c.followed = map[*Progress]int{}
	}
	c.followed[p]++
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.own.Merge(p)
		if c.followed[p]--; c.followed[p] == 0 {
			delete(c.followed, p)
		}
	}
}

// Advance notes that the call has finished a part of its work.
func Advance(ctx context.Context) {
	if c := timed(ctx); c != nil {
		c.own.Mark()
	}
}

// Pause stops the clock while the program itself holds the call up, as by not
// reading its result. resume starts the timeout again.
func Pause(ctx context.Context) (resume func()) {
	c := timed(ctx)
	if c == nil {
		return nothing
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.paused++
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.paused--
		c.own.Mark()
	}
}
