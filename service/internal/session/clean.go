package session

import (
	"cmp"
	"context"

	"dyad/internal/local"
	"dyad/internal/peer"
)

// clean sends what the other nodes have listed even if one has failed.
func (s *session) clean(ctx context.Context, req *local.Request) error {
	if !req.Flags.Has(local.Now | local.DryRun) {
		q, err := s.keepQuery(req)
		if err != nil {
			return err
		} else if err := s.finishKeeping(ctx, peer.KeepWait{KeepQuery: q, Once: true}, "nothing was cleaned"); err != nil {
			return err
		}
	}
	listed, err := s.caller.Clean(ctx, req.Path, req.Flags)
	return cmp.Or(s.sendData(listed), err)
}
