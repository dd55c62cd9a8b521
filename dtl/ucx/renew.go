//go:build ucx

package ucx

// #include "worker.h"
import "C"

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"dyad/dtl"
	"dyad/dtl/internal/rma"
)

const (
	checkEvery = 500 * time.Millisecond
	// maxMissed is how many checks in a row a worker may fail.
	maxMissed = 6
)

// transport replaces its worker if that goes deaf. All peers on a machine write
// to one queue in a worker's shared memory, and one that is killed between
// taking a slot and filling it blocks the queue for good.
type transport struct {
	config  dtl.Config
	current atomic.Pointer[generation]
	stop    context.CancelFunc
	watcher sync.WaitGroup
}

type generation struct {
	dtl.Transport
	fabric *fabric
}

func newGeneration(config dtl.Config) (g *generation, err error) {
	g = &generation{}
	g.Transport, err = rma.Open(config, dtl.Push, func(receive func(rma.Inbound)) (_ rma.Fabric, err error) {
		err = explained(func() error { g.fabric, err = open(config, receive); return err })
		return g.fabric, err
	})
	return g, err
}

func openTransport(config dtl.Config) (dtl.Transport, error) {
	first, err := newGeneration(config)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	t := &transport{config: config, stop: stop}
	t.current.Store(first)
	if allowed(true, sharedMemory...) {
		t.watcher.Go(func() { t.watch(ctx) })
	}
	return t, nil
}

func (t *transport) watch(ctx context.Context) {
	ticks := time.NewTicker(checkEvery)
	defer ticks.Stop()
	for missed := 0; ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks.C:
		}
		old := t.current.Load()
		if missed++; !old.fabric.deaf(ctx) {
			missed = 0
		}
		if missed < maxMissed {
			continue
		}
		missed = 0
		fresh, err := newGeneration(t.config)
		t.config.Log.Warn().Err(err).Msg("a peer has blocked UCX's queue in shared memory; replacing the worker")
		if err == nil {
			t.current.Store(fresh)
			if t.config.Moved != nil {
				t.config.Moved()
			}
			old.Close()
		}
	}
}

// deaf sends the worker a message through its own queue. It also wakes the
// worker, because a killed peer may have taken its signal and not sent it.
func (f *fabric) deaf(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, checkEvery)
	defer cancel()
	result := f.perform(ctx, destination{addr: f.addr}, true, func(op *operation) C.ucs_status_t {
		if f.wakeup != nil {
			C.ucp_worker_signal(f.worker.ucp)
		}
		return f.send(op, frame{kind: kindAnswer, call: op.id})
	})
	result.free()
	return errors.Is(result.err, context.DeadlineExceeded)
}

func (t *transport) Addr() string { return t.current.Load().Addr() }

func (t *transport) Held() int { return t.current.Load().Transport.(interface{ Held() int }).Held() }

func (t *transport) Fetch(ctx context.Context, peer string, request []byte, dst io.Writer) error {
	g := t.current.Load()
	err := g.Fetch(ctx, peer, request, dst)
	if errors.Is(err, dtl.ErrClosed) && t.current.Load() != g {
		return errors.New("this node's UCX worker had to be replaced")
	}
	return err
}

func (t *transport) Close() error {
	t.stop()
	t.watcher.Wait()
	return t.current.Load().Close()
}
