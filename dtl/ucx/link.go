//go:build ucx

package ucx

// #include "worker.h"
import "C"

import (
	"hash/maphash"
	"math"
	"strings"
	"sync/atomic"
	"time"

	"dyad/dtl/internal/rma"
)

const (
	// maxPaired is the last of its endpoints to one peer that UCX pairs.
	maxPaired = math.MaxUint16
	// maxSkips bounds the endpoints that one operation makes to catch up.
	maxSkips = 16
)

var addressSeed = maphash.MakeSeed()

// link is an endpoint.
type link struct {
	addr    string
	ep      C.ucp_ep_h
	tcp     bool          // it has no other lane
	sysv    bool          // it can attach the peer's System V segments
	serial  uint64        // grows from link to link
	partner atomic.Uint64 // the serial of the peer's link, once it has called
	failure atomic.Pointer[error]
	backlog int // operations that UCX has not finished; guarded by fabric.mu

	handshake *handshake // nil if there was none to wait for
}

func (l *link) failed() bool { return l.failure.Load() != nil }

func (f *fabric) dial(addr string) (*link, error) {
	peer, err := parseAddress(addr)
	if err != nil {
		return nil, err
	}
	packed := C.CBytes(peer.from(f.self.place))
	defer C.free(packed)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.endHandshakes((*handshake).stale)
	if err := f.refusals.recent(addr); err != nil {
		return nil, err
	}
	serial := f.nextSerial(addr)
	// UCX reuses a socket that it has accepted from this peer, and aborts if that
	// was reset unnoticed, as when the peer is killed while it connects.
	C.worker_progress(f.worker)
	var ep C.ucp_ep_h
	if err := explained(func() error { return check("reach the peer", C.worker_connect(f.worker, packed, &ep)) }); err != nil {
		return nil, f.refusals.note(addr, err)
	}
	lanes := describeEndpoint(ep)
	l := &link{addr: addr, ep: ep, serial: serial, tcp: onlyTCP(lanes), sysv: strings.Contains(lanes, ":sysv/")}
	f.byEndpoint[ep] = l
	if f.rdma || strings.Contains(lanes, ":tcp/") {
		f.watchHandshake(l)
	}
	return l, nil
}

// nextSerial counts the endpoints made to a peer, as UCX does, and on RDMA
// returns that count. Elsewhere it returns a number far past maxPaired.
//
// UCX keeps its count for as long as the worker lives, and a peer that looks dead
// may only be frozen, so ours cannot be dropped either. See maxAddresses.
func (f *fabric) nextSerial(addr string) uint64 {
	peer := maphash.String(addressSeed, addr)
	if f.dials[peer]++; f.dials[peer] == 1 {
		f.addresses.Add(1)
	}
	if f.rdma {
		return f.dials[peer]
	}
	f.lastID++
	return f.lastID
}

func (f *fabric) Forget(addr string) { f.links.Drop(addr) }

// destination is a peer, with the serial of its link if it is the caller.
type destination struct {
	addr   string
	serial uint64
}

// acquire replaces a link that shares its connection with one that the peer has closed.
func (f *fabric) acquire(to destination) (*rma.Peer[*link], error) {
	for skips := 0; ; skips++ {
		p, err := f.links.Acquire(to.addr)
		if err != nil || skips == maxSkips || !p.Endpoint.outdated(to.serial) {
			return p, err
		}
		f.links.Release(p, true)
	}
}

// outdated takes the serial of the link that the peer has called on.
func (l *link) outdated(theirs uint64) bool {
	if !l.tcp && max(l.serial, theirs) <= maxPaired {
		// On RDMA, UCX joins our nth endpoint to the peer's nth, even if that is
		// closed. One side may have missed some, so the lower count catches up.
		return l.serial < theirs
	}
	return !l.partner.CompareAndSwap(0, theirs) && theirs > l.partner.Load()
}

func (f *fabric) hangUp(l *link) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if l.handshake.underway() {
		l.handshake.givenUp = time.Now()
		return
	}
	f.disconnect(l)
}

func (f *fabric) disconnect(l *link) {
	delete(f.byEndpoint, l.ep)
	f.dropKeys(func(key *remoteKey) bool { return key.link == l })
	C.worker_disconnect(f.worker, l.ep)
}
