package rma

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

// ErrStuck means that a call into the library did not return.
var ErrStuck = errors.New("the transport's library is stuck: start the service again, or with another mode")

// guarded is a Fabric whose callers keep their deadlines even if its library
// never returns. Each call runs on a goroutine that its caller can leave behind.
type guarded struct {
	Fabric
	// limit lies past the Fabric's own timeout.
	limit time.Duration
	calls sync.WaitGroup
	// stuck counts the calls past the limit. While there are any, new ones
	// fail at once, so that they do not pile up.
	stuck atomic.Int64
}

func guard(fabric Fabric, timeout time.Duration) *guarded {
	return &guarded{Fabric: fabric, limit: timeout + max(timeout/2, 2*time.Second)}
}

// run starts work in calls and waits for it. Before work touches the caller's
// memory it must call claim. If that returns false, run has already returned; if
// true, run now waits for work whatever happens to ctx.
func (g *guarded) run(ctx context.Context, calls *sync.WaitGroup, work func(claim func() bool) error) error {
	if g.stuck.Load() > 0 {
		return ErrStuck
	}
	var decided atomic.Bool
	claim := func() bool { return decided.CompareAndSwap(false, true) }
	done := make(chan error, 1)
	calls.Go(func() { done <- work(claim) })
	result, err := Await(ctx, g.limit, done)
	switch {
	case err == nil:
		return result
	case !claim():
		return <-done
	case errors.Is(err, ErrTimeout):
		g.countStuck(done)
		return ErrStuck
	}
	go func() {
		if _, err := Await(context.Background(), g.limit, done); err != nil {
			g.countStuck(done)
		}
	}()
	return err
}

func (g *guarded) countStuck(done <-chan error) {
	g.stuck.Add(1)
	go func() {
		<-done
		g.stuck.Add(-1)
	}()
}

// Call keeps message until the library returns, so it must not be reused.
func (g *guarded) Call(ctx context.Context, peer string, message []byte, use func([]byte) error) error {
	return g.run(ctx, &g.calls, func(claim func() bool) error {
		return g.Fabric.Call(ctx, peer, message, func(answer []byte) error {
			if !claim() {
				return nil
			}
			return use(answer)
		})
	})
}

// Get may leave the library with into, so wait for users before retiring it.
func (g *guarded) Get(ctx context.Context, users *sync.WaitGroup, peer string, key []byte, into Buffer, n int) error {
	return g.run(ctx, users, func(func() bool) error { return g.Fabric.Get(ctx, peer, key, into, n) })
}

func (g *guarded) Register(size int) (buffer Buffer, err error) {
	err = g.run(context.Background(), &g.calls, func(claim func() bool) error {
		made, err := g.Fabric.Register(size)
		if claim() {
			buffer = made
		}
		return err
	})
	return buffer, err
}

func (g *guarded) Close() error {
	g.calls.Wait()
	return g.Fabric.Close()
}

// within runs a step that may get stuck in a library, and leaves it behind
// after the limit.
func within[T any](limit time.Duration, step func() (T, error)) (T, error) {
	type outcome struct {
		value T
		err   error
	}
	done := make(chan outcome, 1)
	go func() {
		value, err := step()
		done <- outcome{value, err}
	}()
	result, err := Await(context.Background(), limit, done)
	if err != nil {
		return result.value, ErrStuck
	}
	return result.value, result.err
}
