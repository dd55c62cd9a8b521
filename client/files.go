package client

import (
	"cmp"
	"context"
	"io"
	"syscall"

	"dyad/internal/local"
)

// Progress is how far the publishing or fetching of a tree has come.
type Progress = local.Progress

// reportTo hands DATA frames to progress, which may be nil.
func reportTo(progress func(Progress)) func(local.Reply) error {
	return func(frame local.Reply) error {
		p, err := local.ParseProgress(frame.Payload)
		if err == nil && progress != nil {
			progress(p)
		}
		return err
	}
}

// Publish publishes a finished file of the producer directory, or everything
// below a directory.
func (c *Client) Publish(ctx context.Context, name string) error {
	return c.PublishTree(ctx, name, nil)
}

// PublishTree is [Client.Publish], and calls progress, if not nil, as it goes.
func (c *Client) PublishTree(ctx context.Context, name string, progress func(Progress)) error {
	_, err := c.callAt(ctx, name, request{Request: local.Request{Op: local.OpPublish, Flags: local.Tree},
		producing: true, keepLink: true, onData: reportTo(progress)})
	return failed("publish", name, err)
}

// Fetch waits for a file as an open would, brings it to this node and returns
// its path. For a directory it fetches everything below.
func (c *Client) Fetch(ctx context.Context, name string) (path string, err error) {
	path, err = c.callAt(ctx, name, request{Request: local.Request{Op: local.OpFetch, Flags: local.Read | local.Tree}})
	if err != nil {
		return "", failed("fetch", name, err)
	}
	return path, nil
}

// FetchTree fetches as [Client.Fetch] does, and calls progress, if not nil, as it goes.
func (c *Client) FetchTree(ctx context.Context, name string, progress func(Progress)) error {
	// The service follows a link itself, and fetches the link too.
	_, err := c.callAt(ctx, name, request{Request: local.Request{Op: local.OpFetch, Flags: local.Read | local.Tree},
		keepLink: true, onData: reportTo(progress)})
	return failed("fetch", name, err)
}

// FetchFile is [Client.Fetch], but brings nothing that is below a directory.
func (c *Client) FetchFile(ctx context.Context, name string) (path string, err error) {
	path, err = c.callAt(ctx, name, request{Request: local.Request{Op: local.OpFetch, Flags: local.Read}})
	if err != nil {
		return "", failed("fetch", name, err)
	}
	return path, nil
}

// startedOverError is an ESTALE that says what happened.
type startedOverError struct{}

func (startedOverError) Error() string {
	return "it was replaced, or the service restarted, while it was being read: read it again"
}
func (startedOverError) Unwrap() error { return syscall.ESTALE }

// CopyRange waits for a file as an open would, and writes to w up to length of
// its bytes from offset on, without fetching it. They are all of one version:
// since w cannot take bytes back, a read that has to start over fails with
// [syscall.ESTALE]. An error from w is returned as it is.
func (c *Client) CopyRange(ctx context.Context, w io.Writer, name string, offset, length int64) (written int64, err error) {
	var writeErr error
	checkPosition := func(frame local.Reply) error {
		if frame.Value != written {
			return startedOverError{}
		}
		return nil
	}
	_, err = c.callAt(ctx, name, request{
		Request: local.Request{Op: local.OpRead, A: offset, B: length},
		onData: func(frame local.Reply) error {
			if err := checkPosition(frame); err != nil {
				return err
			}
			var n int
			n, writeErr = w.Write(frame.Payload)
			written += int64(n)
			return writeErr
		},
		onDone: checkPosition,
	})
	return written, cmp.Or(writeErr, failed("read", name, err))
}

// Prefetch returns at once, and the service fetches those of the files that exist.
func (c *Client) Prefetch(ctx context.Context, names ...string) error {
	var batch []byte
	for i, name := range names {
		path, err := c.resolveManaged(ctx, name, request{})
		if err != nil {
			return failed("prefetch", name, err)
		}
		batch = append(append(batch, path...), 0)
		if i+1 < len(names) && len(batch) < local.MaxPayload/2 {
			continue
		}
		if err := c.call(ctx, local.Request{Op: local.OpPrefetch, Rest: batch}, nil, nil); err != nil {
			return failed("prefetch", name, err)
		}
		batch = batch[:0]
	}
	return nil
}

// Seal says that a directory is complete: nobody waits for a name that it lacks.
func (c *Client) Seal(ctx context.Context, dir string) error {
	_, err := c.callAt(ctx, dir, request{Request: local.Request{Op: local.OpSeal}, producing: true})
	return failed("seal", dir, err)
}
