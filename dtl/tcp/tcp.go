// Package tcp is the transport over plain TCP. Each call has a pooled
// connection to itself, so that calls never queue behind one another, and the
// owner sends files with sendfile.
//
// A request is a 4-byte tag, a 4-byte length and that many bytes. A reply is
// an 8-byte length, or -1 for a refusal, and that many bytes.
package tcp

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"dyad/dtl"
	"dyad/dtl/internal/inflight"
	"dyad/internal/socket"
)

const (
	tag        = "DYT1"
	headerSize = 8
	refusal    = ^uint64(0)
)

var le = binary.LittleEndian

// Backend describes this transport.
func Backend() dtl.Backend {
	return dtl.Backend{Name: "tcp", Open: Open, Describe: func() (string, []string) { return "kernel", interfaces() }}
}

type transport struct {
	config   dtl.Config
	dialer   net.Dialer
	listener *net.TCPListener
	ctx      context.Context
	cancel   context.CancelFunc
	poller   *socket.Poller
	dials    inflight.Calls
	running  sync.WaitGroup
	closing  sync.Once

	mu     sync.Mutex
	closed bool
	// conns has the address that each connection was made to. That is empty for
	// one that was accepted, or whose peer has been forgotten.
	conns map[*socket.Conn]string
	idle  map[string][]*socket.Conn
}

// Open starts a rail.
func Open(config dtl.Config) (dtl.Transport, error) {
	t := &transport{config: config, conns: map[*socket.Conn]string{}, idle: map[string][]*socket.Conn{}}
	t.dialer = net.Dialer{Timeout: config.Patience(), Control: tune}
	t.dialer.SetMultipathTCP(false)
	host := cmp.Or(config.Host, "127.0.0.1")
	if config.Device != "" {
		var err error
		if host, err = InterfaceAddress(config.Device); err != nil {
			return nil, err
		}
		t.dialer.LocalAddr = &net.TCPAddr{IP: net.ParseIP(host)}
	}
	var err error
	if t.poller, err = socket.NewPoller(); err != nil {
		return nil, err
	}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	if config.Handler == nil {
		return t, nil
	}
	listen := net.ListenConfig{Control: tune}
	listen.SetMultipathTCP(false)
	listener, err := listen.Listen(t.ctx, "tcp", net.JoinHostPort(host, "0"))
	if err != nil {
		t.Close()
		return nil, err
	}
	t.listener = listener.(*net.TCPListener)
	t.running.Go(t.accept)
	return t, nil
}

// tune leaves BBR, whose pacing halves a stream inside a cluster, for an
// algorithm that every user may choose. Accepted sockets inherit it.
func tune(_, _ string, raw syscall.RawConn) error {
	return raw.Control(func(fd uintptr) {
		if name, _ := unix.GetsockoptString(int(fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION); strings.HasPrefix(name, "bbr") {
			_ = unix.SetsockoptString(int(fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno")
		}
	})
}

func (t *transport) Addr() string {
	if t.listener == nil {
		return ""
	}
	return t.listener.Addr().String()
}

func (t *transport) Close() error {
	t.closing.Do(func() {
		t.cancel()
		if t.listener != nil {
			t.listener.Close()
		}
		t.mu.Lock()
		t.closed = true
		for c := range t.conns {
			c.Interrupt()
		}
		t.mu.Unlock()
		t.running.Wait()
		for c := range t.conns {
			c.Close()
		}
		t.poller.Close()
	})
	return nil
}

// adopt tracks a connection so that Close can end it.
func (t *transport) adopt(raw *net.TCPConn, peer string) (*socket.Conn, error) {
	c, err := t.poller.Adopt(raw)
	if err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.closed:
		c.Close()
		return nil, dtl.ErrClosed
	case len(t.conns) >= maxConns:
		c.Close()
		return nil, fmt.Errorf("over the limit of %d connections", maxConns)
	}
	t.conns[c] = peer
	return c, nil
}

func (t *transport) drop(c *socket.Conn) {
	c.Close()
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.conns, c)
}
