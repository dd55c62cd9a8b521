package client

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"dyad/internal/local"
	"dyad/internal/settings"
)

// Writer is a local file that is published when it is closed.
type Writer struct {
	*os.File
	ctx    context.Context
	client *Client
	use    *fileUse
	ended  atomic.Bool
}

// Create is [Client.OpenFile] for a file that is new, or replaces one.
func (c *Client) Create(ctx context.Context, name string) (*Writer, error) {
	return c.OpenFile(ctx, name, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o666)
}

// OpenFile opens a file to write, as [os.OpenFile] does. Without O_TRUNC it
// starts from the newest version, and with O_APPEND, what several nodes add at
// once is all kept.
func (c *Client) OpenFile(ctx context.Context, name string, flag int, perm fs.FileMode) (*Writer, error) {
	w, err := c.openFile(ctx, name, flag, perm)
	return w, failed("open", name, err)
}

func openFlags(flag int) local.Flags {
	flags := local.Write
	for bits, each := range map[int]local.Flags{os.O_RDWR: local.Read, os.O_CREATE: local.Create, os.O_TRUNC: local.Truncate,
		os.O_APPEND: local.Append, os.O_CREATE | os.O_EXCL: local.Exclusive} {
		if flag&bits == bits {
			flags |= each
		}
	}
	return flags
}

func (c *Client) openFile(ctx context.Context, name string, flag int, perm fs.FileMode) (*Writer, error) {
	file, err := c.toChange(name)
	if err != nil || flag&(os.O_WRONLY|os.O_RDWR) == 0 {
		return nil, cmp.Or(err, error(syscall.EINVAL))
	}
	flags := openFlags(flag)
	req := request{keepLink: flags.Has(local.Exclusive) || flag&syscall.O_NOFOLLOW != 0}
	if !flags.Has(local.Create | local.Truncate) {
		// It waits before it counts as a use, which would keep this process from publishing the file.
		req.Request = local.Request{Op: local.OpOpen, Flags: local.Read}
		if _, err := c.callAt(ctx, file, req); err != nil {
			return nil, err
		}
	}
	for range settings.MaxLinks {
		resolved, err := c.resolveManaged(ctx, file, req)
		if err != nil {
			return nil, err
		}
		w := &Writer{ctx: ctx, client: c, use: beginUse(resolved)}
		var outcome local.Outcome
		err = c.call(ctx, local.Request{Op: local.OpOpen, Flags: flags, Path: resolved}, nil, func(done local.Reply) error {
			outcome = done.Outcome
			return nil
		})
		if err == nil && outcome&local.Again == 0 {
			if w.File, err = os.OpenFile(resolved, flag, perm); err == nil {
				return w, nil
			}
		}
		// A request that was cut short may have been carried out.
		_ = w.release(resolved, local.Failed, outcome&local.Track != 0 || ctx.Err() != nil)
		if evicted := outcome&local.Published != 0 && errors.Is(err, syscall.ENOENT); err != nil && !evicted {
			return nil, err
		}
	}
	return nil, syscall.ELOOP
}

// Close closes the file and publishes it, once the node has no other writer of
// it. If it was changed in place, and another node has published it meanwhile,
// Close fails with [syscall.ESTALE] and the file stays here as unfinished.
func (w *Writer) Close() error { return w.end(0) }

// Abandon closes the file and leaves it unfinished, as if its writer had been
// killed. After Close it does nothing, so it can be deferred.
func (w *Writer) Abandon() { _ = w.end(local.Abandon) }

func (w *Writer) end(flags local.Flags) error {
	if w.ended.Swap(true) {
		return failed("close", w.Name(), fs.ErrClosed)
	}
	// Any node may have renamed it.
	present, err := os.Readlink("/proc/self/fd/" + strconv.Itoa(int(w.Fd())))
	if err != nil || strings.HasSuffix(present, " (deleted)") {
		present = w.Name()
	}
	if err = w.File.Close(); err != nil {
		flags = local.Abandon
	}
	return cmp.Or(err, failed("close", w.Name(), w.release(present, flags, true)))
}

// fileUse counts this process's Writers of one path. The service counts
// processes, so only the last of them releases the file.
type fileUse struct {
	path string
	// references is guarded by uses.
	references int

	// mu is held during the release, so that the next open comes after it.
	mu                      sync.Mutex
	writers                 int
	owed, opened, abandoned bool
}

var uses = struct {
	sync.Mutex
	byPath map[string]*fileUse
}{byPath: map[string]*fileUse{}}

func beginUse(path string) *fileUse {
	uses.Lock()
	u := uses.byPath[path]
	if u == nil {
		u = &fileUse{path: path}
		uses.byPath[path] = u
	}
	u.references++
	uses.Unlock()
	u.mu.Lock()
	defer u.mu.Unlock()
	u.writers++
	return u
}

func (u *fileUse) forget() {
	uses.Lock()
	defer uses.Unlock()
	if u.references--; u.references == 0 {
		delete(uses.byPath, u.path)
	}
}

// release ends a use. owed says that the service counts the process as a writer for it.
func (w *Writer) release(present string, flags local.Flags, owed bool) (err error) {
	u := w.use
	defer u.forget()
	u.mu.Lock()
	defer u.mu.Unlock()
	u.owed, u.opened, u.abandoned = u.owed || owed, u.opened || flags != local.Failed, u.abandoned || flags == local.Abandon
	if u.writers--; u.writers > 0 {
		return nil
	}
	if u.abandoned {
		flags = local.Abandon
	} else if u.opened {
		flags = 0
	}
	if u.owed {
		err = w.client.tell(w.ctx, local.OpRelease, flags, present)
	}
	u.owed, u.opened, u.abandoned = false, false, false
	return err
}
