package fetch

import (
	"context"
	"errors"

	"github.com/zeebo/xxh3"

	"dyad/internal/checksum"
	"dyad/internal/mirror"
	"dyad/internal/peer"
	"dyad/internal/request"
)

// ErrUnread means that no node has read a block at the origin.
var ErrUnread = errors.New("no node has read the block")

func statusOf(err error) peer.Status {
	refusal, _ := errors.AsType[peer.Refusal](err)
	return refusal.Status
}

// Block fills p with one block of a version, from its owner or from a node that
// has asked for that block before, and checks it. Its errors are those of File.
func (c *Consumer) Block(ctx context.Context, e mirror.Entry, b checksum.BlockSum, p []byte) error {
	s := c.sourcesOf(e, new(request.Progress))
	s.mayRedirect, s.block = true, b.Offset()
	req := s.Request(ctx, peer.Get, e)
	req.Offset, req.Length = b.Offset(), int64(len(p))
	checked := peer.Checked
	return s.run(ctx, func() error {
		req.Flags = s.flags() | peer.OneBlock | checked
		return s.transfer(ctx, req.Length, func(ctx context.Context, route *peer.Route) error {
			answer, err := route.Links[0].Fill(ctx, &req, p)
			switch {
			case err != nil:
				return err
			case answer.Status != peer.OK:
				return peer.Refusal{Answer: answer}
			case answer.Length != req.Length || xxh3.Hash(p) != b.Hash:
				// The file may have done more than grow, which its owner is then to say.
				checked = 0
				return peer.ErrDamaged
			}
			s.received(req.Length)
			return nil
		})
	})
}

// OriginBlock fills p with a block of a file at the origin, if another node has read that. key names
// the block in the register. Otherwise it returns ErrLost, and the caller is to read it there, or
// with following ErrUnread, if no node has asked for it and none will expect it of this one.
func (c *Consumer) OriginBlock(ctx context.Context, e mirror.Entry, key uint64, offset int64, p []byte, following bool, progress *request.Progress) error {
	var flags peer.Flags
	if following {
		flags = peer.Following
	}
	source, entered := c.join(ctx, key, flags)
	if following && !entered {
		return ErrUnread
	} else if source == "" {
		return ErrLost
	}
	req := c.Request(ctx, peer.Get, e)
	req.Flags, req.Offset, req.Length = peer.OneBlock, offset, int64(len(p))
	body, err := c.Shared(ctx, source, req, c.Modes, progress)
	if err != nil || len(body) != len(p) {
		return ErrLost
	}
	c.count(source, int64(copy(p, body)))
	return nil
}
