package client

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path"
	"strings"
	"syscall"

	"dyad/internal/local"
	"dyad/internal/settings"
)

// errAgain says that the path has gained a link, and must be resolved again.
var errAgain = errors.New("the path has changed")

// request is a call on one name.
type request struct {
	local.Request
	producing      bool // the name must be in the producer directory
	keepLink       bool // a link in the last component is not followed
	onData, onDone func(local.Reply) error
}

// callAt resolves name and makes the call, again whenever the service has put
// a published link on the path. It returns the path that was used.
func (c *Client) callAt(ctx context.Context, name string, req request) (resolved string, err error) {
	for range settings.MaxLinks {
		if req.Path, err = c.resolve(name, req.producing, req.keepLink); err != nil {
			return "", err
		}
		err = c.call(ctx, req.Request, req.onData, func(reply local.Reply) error {
			if reply.Outcome&local.Again != 0 {
				return errAgain
			} else if req.onDone == nil {
				return nil
			}
			return req.onDone(reply)
		})
		if !errors.Is(err, errAgain) {
			return req.Path, err
		}
	}
	return "", syscall.ELOOP
}

func (c *Client) resolve(name string, producing, keepLink bool) (string, error) {
	home := c.producer
	if !producing {
		home = cmp.Or(c.consumer, c.producer)
	}
	switch {
	case strings.ContainsRune(name, 0):
		return "", syscall.EINVAL
	case name == "":
		return "", syscall.ENOENT
	case home == "":
		return "", ErrUnmanaged
	case path.IsAbs(name):
		home = "/"
	}
	resolved, err := settings.FollowLinks(home+"/"+name, keepLink)
	if err != nil {
		return "", err
	}
	if _, ok := settings.Below(c.producer, resolved); ok {
		return resolved, nil
	}
	if _, ok := settings.Below(c.consumer, resolved); ok && !producing {
		return resolved, nil
	}
	return "", ErrUnmanaged
}

// nameOf returns the name of a resolved path.
func (c *Client) nameOf(resolved string) string {
	inConsumer, consumed := settings.Below(c.consumer, resolved)
	inProducer, produced := settings.Below(c.producer, resolved)
	if produced && (!consumed || len(inProducer) < len(inConsumer)) {
		return inProducer
	}
	return inConsumer
}

// failed adds the operation and the name to an error that lacks them.
func failed(op, name string, err error) error {
	if pathError := (*fs.PathError)(nil); err == nil || errors.As(err, &pathError) {
		return err
	}
	return &fs.PathError{Op: op, Path: name, Err: err}
}
