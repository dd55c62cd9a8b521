//go:build flux

package fluxrpc

import (
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"dyad/dtl"
	"dyad/dtl/internal/inflight"
	"dyad/internal/flux"
)

const (
	// servicePrefix carries the version of the protocol.
	servicePrefix = "dyad1-"
	methodOpen    = "open"
	methodNext    = "next"
	methodDrop    = "drop"

	// numberSize is that of a stream's number and of a reply's size.
	numberSize = 8
	pieceSize  = 512 << 10
	// window is how many pieces a fetch asks for ahead.
	window = 4
)

// Backend connects to the broker at uri, or at FLUX_URI if uri is empty.
func Backend(uri string) dtl.Backend {
	return dtl.Backend{
		Name:     "flux_rpc",
		Open:     func(config dtl.Config) (dtl.Transport, error) { return open(uri, config) },
		Describe: func() (string, []string) { return flux.Version(), nil },
	}
}

type transport struct {
	conn     *flux.Conn
	addr     string
	handler  dtl.Handler
	patience time.Duration
	// closing ends with the Transport.
	closing context.Context
	stop    context.CancelFunc
	fetches inflight.Calls

	mu      sync.Mutex
	streams map[streamKey]*stream
	serving sync.WaitGroup
}

func open(uri string, config dtl.Config) (dtl.Transport, error) {
	if config.Protocol != "" {
		return nil, fmt.Errorf("flux_rpc takes no protocol, but %q was given", config.Protocol)
	}
	t := &transport{handler: config.Handler, patience: config.Patience(), streams: map[streamKey]*stream{}}
	t.closing, t.stop = context.WithCancel(context.Background())
	t.mu.Lock() // onRequest takes it, and so sees conn
	conn, err := flux.Open(uri, t.onRequest)
	t.conn = conn
	t.mu.Unlock()
	if err != nil {
		t.stop()
		return nil, fmt.Errorf("flux_rpc: %w", err)
	}
	if t.handler != nil {
		if err := t.register(); err != nil {
			t.Close()
			return nil, fmt.Errorf("flux_rpc: register with the broker: %w", err)
		}
	}
	return t, nil
}

func (t *transport) register() error {
	ctx, cancel := context.WithTimeout(t.closing, max(t.patience, dtl.DefaultTimeout))
	defer cancel()
	rank, err := t.conn.Number(ctx, "rank")
	if err != nil {
		return err
	}
	service := servicePrefix + rand.Text()[:16]
	t.addr = fmt.Sprintf("%d/%s", rank, service)
	return t.conn.Register(ctx, service)
}

func (t *transport) Addr() string { return t.addr }

// parseAddr refuses to name any of Flux's own services.
func parseAddr(addr string) (rank flux.Rank, service string, err error) {
	digits, service, _ := strings.Cut(addr, "/")
	number, err := strconv.ParseUint(digits, 10, 31)
	if err != nil || !strings.HasPrefix(service, servicePrefix) || strings.ContainsAny(service, ".\x00") {
		return 0, "", fmt.Errorf("%q is not a flux_rpc address of this version", addr)
	}
	return flux.Rank(number), service, nil
}

// Held returns the number of replies that are being sent.
func (t *transport) Held() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.streams)
}

func (t *transport) Close() error {
	t.mu.Lock()
	t.stop()
	t.mu.Unlock()
	// Streams tell their consumers before the connection goes.
	t.serving.Wait()
	t.conn.Close()
	return nil
}
