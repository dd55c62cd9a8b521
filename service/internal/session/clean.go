package session

import (
	"cmp"
	"context"

	"dyad/internal/local"
)

// clean sends what the other nodes have listed even if one has failed.
func (s *session) clean(ctx context.Context, req *local.Request) error {
	listed, err := s.caller.Clean(ctx, req.Path, req.Flags)
	return cmp.Or(s.sendData(listed), err)
}
