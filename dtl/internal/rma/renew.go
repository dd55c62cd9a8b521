package rma

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"dyad/dtl"
	"dyad/internal/retry"
)

// CheckEvery is how often a Renewing asks whether its instance is still fit.
const CheckEvery = 500 * time.Millisecond

// Renewing is a Transport that replaces its instance of a library, for faults and
// leaks that the library has no other remedy for. The address then changes.
type Renewing struct {
	// Current returns the instance in use.
	Current func() dtl.Transport
	// Unfit returns why that instance must be replaced, or nothing.
	Unfit func(context.Context) string
	// Replace opens a new instance and makes it the current one.
	Replace func() error

	stop    context.CancelFunc
	watcher sync.WaitGroup
}

// Start begins the checks.
func (r *Renewing) Start(config dtl.Config) {
	var ctx context.Context
	ctx, r.stop = context.WithCancel(context.Background())
	r.watcher.Go(func() { r.watch(ctx, config) })
}

func (r *Renewing) watch(ctx context.Context, config dtl.Config) {
	pauses := retry.New(time.Second, time.Minute)
	for retry.Sleep(ctx, CheckEvery) == nil {
		why := r.Unfit(ctx)
		if why == "" {
			continue
		}
		old := r.Current()
		err := r.Replace()
		config.Log.Warn().Err(err).Msg(why + "; replacing the worker")
		if err != nil {
			_ = pauses.Pause(ctx)
			continue
		}
		if config.Moved != nil {
			config.Moved()
		}
		old.Close()
	}
}

// Addr implements dtl.Transport.
func (r *Renewing) Addr() string { return r.Current().Addr() }

// Forget implements dtl.Forgetter.
func (r *Renewing) Forget(peer string) { dtl.Forget(r.Current(), peer) }

// Held counts the buffers, streams and calls in use.
func (r *Renewing) Held() int { return r.Current().(*transport).Held() }

// Fetch implements dtl.Transport.
func (r *Renewing) Fetch(ctx context.Context, peer string, request []byte, dst io.Writer) error {
	used := r.Current()
	err := used.Fetch(ctx, peer, request, dst)
	if errors.Is(err, dtl.ErrClosed) && r.Current() != used {
		return errors.New("this node's worker had to be replaced")
	}
	return err
}

// Close implements dtl.Transport.
func (r *Renewing) Close() error {
	r.stop()
	r.watcher.Wait()
	return r.Current().Close()
}
