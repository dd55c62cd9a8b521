package peer

import (
	"cmp"
	"context"
	"io"
	"sync"

	"dyad/dtl"
)

// loopback reaches this node's own Handler, for a program whose consumer
// directory is not the one that the file was written in.
func (r *Router) loopback() Link {
	return Link{Transport: loopback(r.Transport.Handler), Key: r.key, Audience: r.self.Run, Protocol: newestProtocol}
}

type loopback dtl.Handler

var loopbackBuffers = sync.Pool{New: func() any { return new([256 << 10]byte) }}

func (loopback) Addr() string { return "" }
func (loopback) Close() error { return nil }

func (serve loopback) Fetch(ctx context.Context, _ string, request []byte, dst io.Writer) error {
	var reply dtl.Reply
	err := serve(ctx, request, &reply)
	if err != nil {
		return err
	}
	defer reply.Finish(0)
	buffer := loopbackBuffers.Get().(*[256 << 10]byte)
	defer loopbackBuffers.Put(buffer)
	for at := int64(0); at < reply.Size() && err == nil; at += int64(len(buffer)) {
		piece := buffer[:min(int64(len(buffer)), reply.Size()-at)]
		if err = cmp.Or(ctx.Err(), reply.Fill(piece, at)); err == nil {
			_, err = dst.Write(piece)
		}
	}
	return err
}
