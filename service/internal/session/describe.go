package session

import (
	"context"

	"golang.org/x/sys/unix"

	"dyad/internal/failure"
	"dyad/internal/local"
)

func (s *session) describe(_ context.Context, req *local.Request, _ *result) error {
	return failure.New(unix.EPROTO, "unknown request %d", req.Op)
}
