package fetch

import (
	"context"

	"dyad/internal/mirror"
	"dyad/internal/peer"
	"dyad/internal/request"
)

// relayFrom is the size from which it costs next to nothing to ask the owner
// whom to fetch from.
const relayFrom = 2 << 20

// Target is the file that a version is written to.
type Target struct {
	FD int
	// Have is how many bytes from the start it has already, and Sum their checksum.
	Have int64
	Sum  uint64
	// Progress is marked whenever bytes arrive.
	Progress *request.Progress
	// OnArrival hears of new bytes, and of how many from the start are there.
	OnArrival func(bytes, prefix int64)
	// OnRelay is given the Download for as long as other nodes may read from
	// it, and then nil.
	OnRelay func(*Download)
}

// File writes a whole version to a file, and verifies it. It returns
// failure.ErrOutdated if the catalog has a newer one, and failure.ErrChanging
// if the owner is rewriting it.
func (c *Consumer) File(ctx context.Context, e mirror.Entry, to Target) error {
	s := c.sourcesOf(e, to.Progress)
	download := newDownload(c.Request(ctx, peer.Get, e), to.FD, e.Size, to.Progress)
	if to.Have > 0 {
		download.restart(to.Have, to.Sum)
	}
	download.onArrival = func(bytes, prefix int64) {
		s.received(bytes)
		to.OnArrival(bytes, prefix)
	}
	verified := e.Flags&mirror.Summed != 0 && !c.NoChecksum
	if verified && e.Size >= relayFrom {
		to.OnRelay(download)
		defer to.OnRelay(nil)
		if answer, err := c.check(ctx, e.Owner, e, peer.AsOwner|peer.MayRedirect); err == nil && answer.Status == peer.Redirect {
			s.current = string(answer.Text)
		}
	}
	return s.run(ctx, func() error {
		err := s.transfer(ctx, e.Size, func(route *peer.Route) error { return download.from(ctx, route, s.flags()) })
		if err != nil {
			return err
		}
		if verified && download.checksum() != e.Sum {
			err = peer.ErrDamaged
		} else if !verified && e.Size > SmallFile {
			err = s.stillUnchanged(ctx)
		}
		if err != nil {
			download.restart(0, 0)
		}
		return err
	})
}

// stillUnchanged stands in for a checksum in telling that no writer touched
// the file during the transfer.
func (s *sources) stillUnchanged(ctx context.Context) error {
	answer, err := s.check(ctx, s.current, s.entry, s.flags())
	if err == nil && answer.Status != peer.OK {
		err = peer.Refusal{Answer: answer}
	}
	return err
}
