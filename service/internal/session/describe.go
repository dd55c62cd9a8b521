package session

import (
	"bytes"
	"context"
	"strings"

	"golang.org/x/sys/unix"

	"dyad/internal/failure"
	"dyad/internal/local"
)

func (s *session) describe(ctx context.Context, req *local.Request, res *result) error {
	count := bytes.Count(req.Rest, []byte{0})
	if count > local.MaxDescribed {
		return failure.New(unix.EINVAL, "one request describes at most %d names", local.MaxDescribed)
	}
	// An empty name keeps its place, since the answers go by position.
	bases := strings.Split(string(req.Rest), "\x00")[:count]
	all, lease, err := s.caller.Describe(ctx, req.Path, req.Flags, bases)
	res.Payload, res.Value = local.AppendDescriptions(nil, all), int64(lease)
	return err
}
