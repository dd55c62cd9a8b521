//go:build margo

package margo

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"dyad/dtl"
	"dyad/dtl/internal/rma"
)

// Over na+sm, Mercury never frees what it holds for a peer that was killed: up to
// four descriptors, a mapping, and one of the instance's 256 queue pairs. Only a
// new instance gets those back.
const (
	sharedPrefix = "na+sm://"
	// maxDead bounds the ended processes that one instance has known.
	maxDead = 64
	// maxEndpoints bounds the addresses that it has known, which also change when
	// a peer replaces its instance. It is far above the number of living peers,
	// or each replacement could cause the next.
	maxEndpoints = 1024
)

// generation is one instance of Margo.
type generation struct {
	dtl.Transport
	fabric *fabric
}

// renewing is a Transport over na+sm.
type renewing struct {
	rma.Renewing
	current atomic.Pointer[generation]
}

func newGeneration(config dtl.Config) (g *generation, err error) {
	g = &generation{}
	g.Transport, err = rma.Open(config, dtl.Push, func(receive func(rma.Inbound)) (_ rma.Fabric, err error) {
		g.fabric, err = open(config, receive)
		return g.fabric, err
	})
	return g, err
}

func openTransport(config dtl.Config) (dtl.Transport, error) {
	first, err := newGeneration(config)
	if err != nil {
		return nil, err
	}
	if !first.fabric.shared {
		return first.Transport, nil
	}
	t := &renewing{}
	t.current.Store(first)
	t.Current = func() dtl.Transport { return t.current.Load().Transport }
	t.Unfit = func(context.Context) string {
		if t.current.Load().fabric.met.tooMany() {
			return "Mercury holds the shared memory of too many past peers"
		}
		return ""
	}
	t.Replace = func() error {
		fresh, err := newGeneration(config)
		if err == nil {
			t.current.Store(fresh)
		}
		return err
	}
	t.Start(config)
	return t, nil
}

// callBegins and callEnded find the peers that owe an answer. If one of those
// lives, Close cannot free the instance.
func (f *fabric) callBegins(id uint64, addr string) {
	if f.shared {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.callees[id] = addr
	}
}

func (f *fabric) callEnded(id uint64, cancelled bool) {
	if !f.shared {
		return
	}
	f.mu.Lock()
	addr, isCall := f.callees[id]
	delete(f.callees, id)
	f.mu.Unlock()
	if isCall && cancelled {
		f.unanswered.add(addr)
	}
}

// endpoints is a set of addresses of na+sm.
type endpoints struct {
	mu    sync.Mutex
	addrs map[string]struct{}
	// grown spares an idle instance the checks of tooMany.
	grown bool
}

func (e *endpoints) add(addr string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if _, known := e.addrs[addr]; known {
		return
	}
	if e.addrs == nil {
		e.addrs = map[string]struct{}{}
	}
	e.addrs[strings.Clone(addr)], e.grown = struct{}{}, true
}

// count says how many of the addresses belong to living and to ended processes.
// The caller holds mu.
func (e *endpoints) count() (living, ended int) {
	for addr := range e.addrs {
		digits, _, _ := strings.Cut(strings.TrimPrefix(addr, sharedPrefix), "-")
		if pid, _ := strconv.Atoi(digits); pid > 0 && errors.Is(unix.Kill(pid, 0), unix.ESRCH) {
			ended++
		}
	}
	return len(e.addrs) - ended, ended
}

func (e *endpoints) anyLiving() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	living, _ := e.count()
	return living > 0
}

func (e *endpoints) tooMany() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.grown {
		living, ended := e.count()
		e.grown = ended >= maxDead || living+ended >= maxEndpoints
	}
	return e.grown
}
