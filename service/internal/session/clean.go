package session

import (
	"context"

	"golang.org/x/sys/unix"

	"dyad/internal/failure"
	"dyad/internal/local"
)

func (s *session) clean(_ context.Context, req *local.Request) error {
	return failure.New(unix.EPROTO, "unknown request %d", req.Op)
}
