//go:build ucx

package ucx

// #include "worker.h"
import "C"

import (
	"context"
	"time"

	"dyad/dtl/internal/rma"
)

// Two endpoints shake hands before they carry anything, and one that closes
// halfway can abort the peer. On RDMA, UCX would answer the peer's request from a
// second endpoint. On TCP, the close would reset a socket that the peer is about
// to reuse. So a link that is given up in that time lingers until the handshake
// ends. Operations wait for the handshake, so that a link that lingers holds none.

// maxLinger is UCX's own limit for a peer that does not answer (UCX_UD_TIMEOUT).
// UCX never ends a handshake whose peer died halfway.
const maxLinger = 5 * time.Minute

// handshake is guarded by fabric.mu.
type handshake struct {
	link    *link
	began   time.Time
	ended   chan struct{}
	givenUp time.Time // zero while the link is in use
}

// watchHandshake starts a flush, which UCX completes once the link is connected.
func (f *fabric) watchHandshake(l *link) {
	f.lastID++
	if C.worker_flush(f.worker, l.ep, C.uint64_t(f.lastID)) == C.UCS_INPROGRESS {
		l.handshake = &handshake{link: l, began: time.Now(), ended: make(chan struct{})}
		f.handshakes[f.lastID] = l.handshake
	}
}

func (h *handshake) underway() bool {
	if h == nil {
		return false
	}
	select {
	case <-h.ended:
		return false
	default:
		return true
	}
}

// await returns what is left of the timeout.
func (h *handshake) await(ctx context.Context, timeout time.Duration) (time.Duration, error) {
	if !h.underway() {
		return timeout, nil
	}
	start := time.Now()
	_, err := rma.Await(ctx, timeout, h.ended)
	return timeout - time.Since(start), err
}

// endHandshakes lets the waiters go on, and closes the links that linger.
func (f *fabric) endHandshakes(which func(*handshake) bool) {
	for id, h := range f.handshakes {
		if which(h) {
			f.endHandshake(id)
		}
	}
}

func (f *fabric) endHandshake(id uint64) {
	h := f.handshakes[id]
	delete(f.handshakes, id)
	close(h.ended)
	if !h.givenUp.IsZero() {
		f.disconnect(h.link)
	}
}

func (h *handshake) stale() bool { return !h.givenUp.IsZero() && time.Since(h.givenUp) > maxLinger }
