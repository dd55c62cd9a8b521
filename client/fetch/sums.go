package fetch

import (
	"context"

	"dyad/internal/checksum"
	"dyad/internal/mirror"
	"dyad/internal/peer"
)

// MaxSums bounds the bytes of sums in one reply: those of 32 GiB.
const MaxSums = 512 << 10

// sums gets the version's list, and checks it against the catalog's checksum.
func (s *sources) sums(ctx context.Context, flags peer.Flags) (list checksum.List, err error) {
	err = s.run(ctx, func() error {
		list = checksum.List{Size: s.entry.Size}
		err := s.transfer(ctx, 0, func(ctx context.Context, route *peer.Route) error {
			return s.readSums(ctx, route.Links[0], flags, &list)
		})
		if err == nil && s.entry.Flags&mirror.Summed != 0 && !list.HasSum(s.entry.Sum) {
			return peer.ErrDamaged
		}
		return err
	})
	return list, err
}

func (s *sources) readSums(ctx context.Context, link peer.Link, flags peer.Flags, list *checksum.List) error {
	req := s.Request(ctx, peer.Sums, s.entry)
	for req.Flags, req.Length = s.flags()|flags, MaxSums; ; req.Flags &^= peer.MayRedirect {
		req.Offset = int64(len(list.Blocks)) * checksum.EncodedSize
		body, err := link.Summed(ctx, &req)
		if err != nil {
			return err
		} else if err := list.Decode(body); err != nil || len(body) < MaxSums {
			return err
		}
		s.progress.Mark()
	}
}
