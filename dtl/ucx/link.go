//go:build ucx

package ucx

// #include "worker.h"
import "C"

import (
	"strings"
	"sync/atomic"

	"dyad/dtl/internal/rma"
)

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
	var ep C.ucp_ep_h
	if err := check("reach the peer", C.worker_connect(f.worker, packed, &ep)); err != nil {
		return nil, err
	}
	f.lastID++
	lanes := describeEndpoint(ep)
	l := &link{addr: addr, ep: ep, serial: f.lastID, tcp: onlyTCP(lanes), sysv: strings.Contains(lanes, ":sysv/")}
	f.byEndpoint[ep] = l
	return l, nil
}

// destination is a peer, with the serial of its link if it is the caller.
type destination struct {
	addr   string
	serial uint64
}

// acquire replaces a link whose partner the peer has replaced: the two may
// share a connection, which the peer has closed.
func (f *fabric) acquire(to destination) (*rma.Peer[*link], error) {
	for {
		p, err := f.links.Acquire(to.addr)
		if err != nil || p.Endpoint.partner.CompareAndSwap(0, to.serial) || to.serial <= p.Endpoint.partner.Load() {
			return p, err
		}
		f.links.Release(p, true)
	}
}

func (f *fabric) hangUp(l *link) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.byEndpoint, l.ep)
	f.dropKeys(func(key *remoteKey) bool { return key.link == l })
	C.worker_disconnect(f.worker, l.ep)
}
