//go:build ucx

package ucx

// #include "worker.h"
import "C"

import (
	"context"
	"errors"
	"sync/atomic"

	"dyad/dtl"
	"dyad/dtl/internal/rma"
)

const (
	checkEvery = rma.CheckEvery
	// maxMissed is how many checks in a row a worker may fail.
	maxMissed = 6
	// maxAddresses bounds the peers, living or dead, that one worker has known.
	// Each costs about 100 bytes.
	maxAddresses = 1 << 16
)

// transport replaces its worker where UCX has no other remedy. All peers on a
// machine write to one queue in a worker's shared memory, and one that is killed
// between taking a slot and filling it blocks the queue for good. And a worker
// keeps something of every peer that it has ever connected to, or failed to.
type transport struct {
	rma.Renewing
	current  atomic.Pointer[generation]
	hasQueue bool
}

type generation struct {
	dtl.Transport
	fabric *fabric
	missed int // checks of the queue, in a row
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
	t := &transport{hasQueue: allowed(true, sharedMemory...)}
	t.Current, t.Unfit = func() dtl.Transport { return t.current.Load().Transport }, t.unfit
	t.Replace = func() error {
		fresh, err := newGeneration(config)
		if err == nil {
			t.current.Store(fresh)
		}
		return err
	}
	if err := t.Replace(); err != nil {
		return nil, err
	}
	t.Start(config)
	return t, nil
}

func (t *transport) unfit(ctx context.Context) string {
	g := t.current.Load()
	if t.hasQueue && g.fabric.queueBlocked(ctx) {
		g.missed++
	} else {
		g.missed = 0
	}
	switch {
	case g.missed >= maxMissed:
		return "a peer has blocked UCX's queue in shared memory"
	case g.fabric.addresses.Load() > maxAddresses:
		return "UCX holds records of too many past peers"
	case g.fabric.refusals.leaked.Load() >= maxLeaked:
		return "UCX holds the sockets of too many failed connections"
	}
	return ""
}

// queueBlocked sends the worker a message through its own queue. It also wakes
// the worker, because a killed peer may have taken its signal and not sent it.
func (f *fabric) queueBlocked(ctx context.Context) bool {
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
