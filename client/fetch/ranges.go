package fetch

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"dyad/internal/checksum"
	"dyad/internal/mirror"
	"dyad/internal/peer"
	"dyad/internal/request"
)

// piecesInFlight bounds the requests of one large range.
const piecesInFlight = 4

// Ranges reads parts of one version. It remembers which source works.
type Ranges struct{ sources *sources }

// Ranges returns a reader of a version. Its errors are those of File.
func (c *Consumer) Ranges(e mirror.Entry) Ranges {
	return Ranges{c.sourcesOf(e, new(request.Progress))}
}

// StartAt names the first source to try.
func (r Ranges) StartAt(node string) { r.sources.current = node }

// Sums returns those of the version's blocks. Of one that has no checksum, its
// source must read the file for that.
func (r Ranges) Sums(ctx context.Context) (checksum.List, error) {
	return r.sources.sums(ctx, peer.Hashed)
}

// Listed is Sums for a version that has a checksum, before the block at an offset is fetched.
func (r Ranges) Listed(ctx context.Context, offset int64) (checksum.List, error) {
	r.sources.block = offset
	return r.sources.sums(ctx, 0)
}

// ReadAt fills p, which must lie inside the file.
func (r Ranges) ReadAt(ctx context.Context, p []byte, offset int64) error {
	s := r.sources
	if s.began, s.block = time.Now(), offset; len(p) == 0 {
		// Any partial copy has that.
		s.block = s.entry.Size
	}
	req := s.Request(ctx, peer.Range, s.entry)
	return s.run(ctx, func() error {
		req.Offset, req.Flags = offset, s.flags()
		return s.transfer(ctx, int64(len(p)), func(ctx context.Context, route *peer.Route) error {
			err := ReadRange(ctx, route.Links[0], req, p)
			if err == nil {
				s.received(int64(len(p)))
			}
			return err
		})
	})
}

// ReadRange fills p, of any size, over one link, and verifies each piece. It
// returns a peer.Refusal if the node does not serve that version now.
func ReadRange(ctx context.Context, link peer.Link, req peer.Request, p []byte) error {
	if len(p) > peer.MaxRange {
		return readPieces(ctx, link, req, p)
	}
	status, err := link.Read(ctx, req, p)
	if err == nil && status != peer.OK {
		return peer.Refusal{Answer: peer.Answer{Head: peer.Head{Status: status}}}
	}
	return err
}

func readPieces(ctx context.Context, link peer.Link, req peer.Request, p []byte) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(piecesInFlight)
	for len(p) > 0 && ctx.Err() == nil {
		piece, pieceReq := p[:min(len(p), peer.MaxRange)], req
		group.Go(func() error { return ReadRange(ctx, link, pieceReq, piece) })
		p, req.Offset = p[len(piece):], req.Offset+int64(len(piece))
	}
	if err := group.Wait(); err != nil || len(p) == 0 {
		return err
	}
	return ctx.Err()
}
