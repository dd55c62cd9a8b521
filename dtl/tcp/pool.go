package tcp

import (
	"context"
	"fmt"
	"net"
	"net/netip"

	"dyad/internal/socket"
)

// idlePerPeer bounds the connections to one peer that are kept between calls.
const idlePerPeer = 16

// take returns an idle connection to peer, or else a new one.
func (t *transport) take(ctx context.Context, peer string) (c *socket.Conn, pooled bool, err error) {
	t.mu.Lock()
	idle := t.idle[peer]
	if n := len(idle); n > 0 {
		c, t.idle[peer] = idle[n-1], idle[:n-1]
	} else {
		delete(t.idle, peer) // the peer may be gone for good
	}
	t.mu.Unlock()
	if c != nil {
		return c, true, nil
	}
	c, err = t.dial(ctx, peer)
	return c, false, err
}

func (t *transport) dial(ctx context.Context, peer string) (c *socket.Conn, err error) {
	// Only numeric addresses are announced, so none is ever looked up.
	if _, err := netip.ParseAddrPort(peer); err != nil {
		return nil, fmt.Errorf("%q is not a TCP address", peer)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(t.ctx, cancel)()
	err = t.dials.Run(ctx, peer, func(ctx context.Context) error {
		raw, err := t.dialer.DialContext(ctx, "tcp", peer)
		if err == nil {
			c, err = t.adopt(raw.(*net.TCPConn), peer)
		}
		return err
	})
	return c, err
}

// keep leaves a connection for the next call, or closes it.
func (t *transport) keep(peer string, c *socket.Conn) {
	t.mu.Lock()
	kept := !t.closed && t.conns[c] == peer && len(t.idle[peer]) < idlePerPeer
	if kept {
		t.idle[peer] = append(t.idle[peer], c)
	}
	t.mu.Unlock()
	if !kept {
		t.drop(c)
	}
}

// forget closes the idle connections to peer.
func (t *transport) forget(peer string) {
	t.mu.Lock()
	idle := t.idle[peer]
	delete(t.idle, peer)
	t.mu.Unlock()
	for _, c := range idle {
		t.drop(c)
	}
}

// Forget implements dtl.Forgetter.
func (t *transport) Forget(peer string) {
	if peer == "" || !t.enter() {
		return
	}
	defer t.running.Done()
	t.dials.Forget(peer)
	t.mu.Lock()
	for c, to := range t.conns {
		if to == peer {
			t.conns[c] = ""
			c.Interrupt()
		}
	}
	t.mu.Unlock()
	t.forget(peer)
}
