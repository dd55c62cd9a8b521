package client

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"dyad/dtl"
	"dyad/internal/local"
	"dyad/internal/peer"
)

const (
	// piecesInFlight bounds the requests of one large read.
	piecesInFlight = 4
	// retryAfter is how long an owner that failed is read through the service.
	retryAfter = 30 * time.Second
)

// errDeclined is an owner's answer that it does not serve that version now.
// The service knows whether to wait, use a copy or fail.
var errDeclined = errors.New("the owner declined")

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
	settled := func(err error) bool {
		return err == nil || errors.Is(err, errDeclined) || f.ctx.Err() != nil || d.client.closed.Err() != nil
	}
	if known.link != nil {
		if err := readPieces(f.ctx, *known.link, req, p); settled(err) {
			return err == nil
		}
	}
	// The owner is new to us, or may have restarted at another address.
	link, err := d.findRoute(f.ctx, owner)
	if err == nil {
		d.remember(owner, route{link: &link})
		err = readPieces(f.ctx, link, req, p)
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

func readPieces(ctx context.Context, link peer.Link, req peer.Request, p []byte) error {
	if len(p) <= peer.MaxRange {
		status, err := link.Read(ctx, req, p)
		if err == nil && status != peer.OK {
			return errDeclined
		}
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(piecesInFlight)
	for len(p) > 0 && ctx.Err() == nil {
		piece, pieceReq := p[:min(len(p), peer.MaxRange)], req
		group.Go(func() error { return readPieces(ctx, link, pieceReq, piece) })
		p, req.Offset = p[len(piece):], req.Offset+int64(len(piece))
	}
	if err := group.Wait(); err != nil || len(p) == 0 {
		return err
	}
	return ctx.Err()
}
