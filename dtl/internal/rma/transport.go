package rma

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"dyad/dtl"
	"dyad/dtl/internal/inflight"
)

// openTime is how long a library may take to start.
const openTime = 25 * time.Second

type transport struct {
	config dtl.Config
	fabric *guarded
	ready  chan struct{} // closed once fabric is set

	// ctx ends when the transport closes.
	ctx    context.Context
	cancel context.CancelFunc
	closed func() error

	// Two nodes that fetch from each other must not wait for the same buffers.
	fetching, serving pool
	scratch           sync.Pool // of *scratch
	fetches           inflight.Calls
	calls             atomic.Int64 // from peers, being served
	// noBuffer logs the first failure to register one.
	noBuffer sync.Once

	mu      sync.Mutex
	running sync.WaitGroup // whatever may use fabric
	streams map[uint64]*stream
}

// scratch is memory for one answer.
type scratch struct {
	bytes []byte
	reply dtl.Reply
}

// Open makes a Transport that moves bytes in the faster direction unless
// config names one. The Fabric that open returns passes each call from a peer
// to receive, which does not block.
func Open(config dtl.Config, faster dtl.Direction, open func(receive func(Inbound)) (Fabric, error)) (dtl.Transport, error) {
	switch config.Direction {
	case "":
		config.Direction = faster
	case dtl.Pull, dtl.Push:
	default:
		return nil, fmt.Errorf("no direction %q: there are %s and %s", config.Direction, dtl.Pull, dtl.Push)
	}
	t := &transport{config: config, ready: make(chan struct{}), streams: map[uint64]*stream{}}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	t.scratch.New = func() any { return &scratch{bytes: make([]byte, 0, MaxMessage)} }
	fabric, err := within(openTime, func() (Fabric, error) { return open(t.receive) })
	if err != nil {
		t.cancel()
		return nil, err
	}
	t.fabric = guard(fabric, config.Patience())
	size, release := poolSize(config)
	for _, p := range []*pool{&t.fetching, &t.serving} {
		p.register, p.size, p.stall = t.fabric.Register, size, min(longestStall, config.Patience()/5)
	}
	t.closed = sync.OnceValue(func() error {
		defer release()
		return t.close()
	})
	close(t.ready)
	return t, nil
}

func (t *transport) Addr() string { return t.fabric.Addr() }

// enter adds to t.running, unless the transport is closed.
func (t *transport) enter() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ctx.Err() != nil {
		return false
	}
	t.running.Add(1)
	return true
}

func (t *transport) Close() error { return t.closed() }

func (t *transport) close() error {
	t.mu.Lock()
	t.cancel()
	t.mu.Unlock()
	_, err := within(2*t.fabric.limit, func() (struct{}, error) { return struct{}{}, t.free() })
	return err
}

func (t *transport) free() error {
	t.running.Wait()
	t.mu.Lock()
	left := slices.Collect(maps.Values(t.streams))
	t.mu.Unlock()
	for _, s := range left {
		t.finish(s)
	}
	return t.fabric.Close()
}

// Held counts the buffers, streams and calls in use.
func (t *transport) Held() int {
	held := t.fetching.held() + t.serving.held() + t.fabric.Held()
	t.mu.Lock()
	defer t.mu.Unlock()
	return held + len(t.streams)
}
