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
	// joined, in place of onData, receives all the DATA frames.
	joined *[]byte
}

// unmanagedError is the service's refusal of a path outside the directories.
type unmanagedError struct{ *ServiceError }

func (e unmanagedError) Unwrap() []error { return []error{ErrUnmanaged, e.ServiceError} }

// callAt resolves name and makes the call, again whenever the service has put
// a published link on the path. It returns the path that was used.
func (c *Client) callAt(ctx context.Context, name string, req request) (resolved string, err error) {
	// The service refuses these requests itself, and its line lists the directories.
	serviceChecks := req.Op >= local.OpPublish && req.Op <= local.OpSeal || req.Op == local.OpFollow
	for range settings.MaxLinks {
		if req.Path, err = c.resolve(ctx, name, req); err != nil {
			return "", err
		}
		managed := c.manages(req.Path, req.producing)
		if !managed && !serviceChecks {
			return "", ErrUnmanaged
		}
		err = c.send(ctx, req)
		var refusal *ServiceError
		if !managed && errors.As(err, &refusal) && refusal.Errno == syscall.EINVAL {
			return "", unmanagedError{refusal}
		} else if !errors.Is(err, errAgain) {
			return req.Path, err
		}
	}
	return "", syscall.ELOOP
}

// callBelow makes a call that concerns all at or below a name, or with an empty one the whole namespace.
func (c *Client) callBelow(ctx context.Context, op, name string, req request) (err error) {
	if name == "" {
		return c.send(ctx, req)
	} else if req.Path, err = c.resolve(ctx, name, req); err == nil {
		err = c.send(ctx, req)
	}
	// The service refuses a path that is not managed, and its line lists the directories.
	if refusal, ok := errors.AsType[*ServiceError](err); ok && refusal.Errno == syscall.EINVAL && !c.manages(req.Path, false) {
		err = unmanagedError{refusal}
	}
	return failed(op, name, err)
}

func (c *Client) send(ctx context.Context, req request) (err error) {
	onDone := func(reply local.Reply) error {
		if reply.Outcome&local.Again != 0 {
			return errAgain
		} else if req.onDone == nil {
			return nil
		}
		return req.onDone(reply)
	}
	if req.joined == nil {
		return c.call(ctx, req.Request, req.onData, onDone)
	}
	var done local.Reply
	if *req.joined, done, err = c.collect(ctx, req.Request); err != nil {
		return err
	}
	return onDone(done)
}

// resolve returns the real path of a name, which may lie outside the directories.
func (c *Client) resolve(ctx context.Context, name string, req request) (string, error) {
	home := c.producer
	if !req.producing {
		home = cmp.Or(c.consumer, c.producer)
	}
	switch {
	case strings.ContainsRune(name, 0):
		return "", syscall.EINVAL
	case name == "":
		return "", syscall.ENOENT
	case path.IsAbs(name):
		home = ""
	case home == "":
		return "", ErrUnmanaged
	}
	return settings.FollowRefreshedLinks(home+"/"+name, req.keepLink, func(link string) error {
		if !c.manages(link, false) {
			return nil
		}
		// The link on disk may be a copy of one that has since been changed or withdrawn.
		err := c.call(ctx, local.Request{Op: local.OpStat, Flags: local.NoWait, Path: link}, nil, nil)
		if errors.Is(err, syscall.ENOENT) {
			return nil
		}
		return err
	})
}

func (c *Client) resolveManaged(ctx context.Context, name string, req request) (string, error) {
	resolved, err := c.resolve(ctx, name, req)
	if err == nil && !c.manages(resolved, false) {
		return "", ErrUnmanaged
	}
	return resolved, err
}

func (c *Client) manages(resolved string, producing bool) bool {
	_, produced := settings.Below(c.producer, resolved)
	_, consumed := settings.Below(c.consumer, resolved)
	return produced || consumed && !producing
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
