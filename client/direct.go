package client

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"dyad/client/fetch"
	"dyad/dtl"
	"dyad/internal/local"
	"dyad/internal/peer"
)

// retryAfter is how long an owner that failed is read through the service.
const retryAfter = 30 * time.Second

// directReader reads ranges from their owners over the client's own transport.
type directReader struct {
	client    *Client
	mode      string
	transport dtl.Transport

	mu     sync.Mutex
	routes map[string]route // by node
}

type route struct {
	link     *peer.Link
	failedAt time.Time
}

func newDirectReader(c *Client, backend dtl.Backend, config dtl.Config) (*directReader, error) {
	config.Handler = nil
	transport, err := backend.Open(config)
	if err != nil {
		return nil, err
	}
	d := &directReader{client: c, mode: backend.Name, transport: transport, routes: map[string]route{}}
	if config.Protocol != "" {
		d.mode += ":" + config.Protocol
	}
	return d, nil
}

// read reports whether it has filled p, which lies inside the file.
func (d *directReader) read(f *File, p []byte, offset int64) bool {
	owner := f.info.Owner()
	if d == nil || owner == "" || f.info.Version() == 0 {
		return false
	}
	d.mu.Lock()
	known := d.routes[owner]
	d.mu.Unlock()
	if time.Since(known.failedAt) < retryAfter {
		return false
	}
	req := peer.Request{Op: peer.Range, Flags: peer.AsOwner, Version: f.info.Version(), Offset: offset,
		Namespace: d.client.namespace, Name: d.client.nameOf(f.path)}
	// After a refusal, the service knows whether to wait, use a copy or fail.
	settled := func(err error) bool {
		return err == nil || errors.As(err, new(peer.Refusal)) || f.ctx.Err() != nil || d.client.closed.Err() != nil
	}
	if known.link != nil {
		if err := fetch.ReadRange(f.ctx, *known.link, req, p); settled(err) {
			return err == nil
		}
	}
	// The owner is new to us, or may have restarted at another address.
	link, err := d.findRoute(f.ctx, owner)
	if err == nil {
		d.remember(owner, route{link: &link})
		err = fetch.ReadRange(f.ctx, link, req, p)
	}
	if !settled(err) {
		d.remember(owner, route{failedAt: time.Now()})
		d.client.notice(fmt.Sprintf("cannot read from node %s over %s, so reading through the service: %v", owner, d.mode, err))
	}
	return err == nil
}

func (d *directReader) remember(owner string, r route) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.routes[owner] = r
}

func (d *directReader) findRoute(ctx context.Context, owner string) (link peer.Link, err error) {
	req := local.Request{Op: local.OpRoute, Rest: []byte(owner)}
	err = d.client.call(ctx, req, nil, func(reply local.Reply) (err error) {
		link, err = peer.Direct(reply.Payload, d.mode, d.transport)
		return err
	})
	return link, err
}
