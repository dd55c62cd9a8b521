package mount

// An open is asked of the inode that a lookup has just found, but by then, or after a
// wait, the name may stand for another. It is then refused with ESTALE, at which the
// kernel starts the call over. It does so only once, so what was opened is kept for it.

import (
	"errors"
	"os"
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"dyad/internal/disk"
	"dyad/internal/local"
)

// retryTime is how long an open is kept for a thread that does not come back for it.
const retryTime = 5 * time.Second

// retry is an open that has been made, for a thread whose call is starting over.
type retry struct {
	handle *handle
	dir    *inode
	name   string
	found  description
}

type retries struct{ byThread sync.Map }

func (fs *fileSystem) keepForRetry(thread int, r *retry) {
	fs.dropRetry(thread)
	fs.retries.byThread.Store(thread, r)
	time.AfterFunc(retryTime, func() {
		if fs.retries.byThread.CompareAndDelete(thread, r) {
			fs.abandonRetry(r)
		}
	})
}

func (fs *fileSystem) abandonRetry(r *retry) {
	fs.release(r.handle)
	fs.inodes.forget(r.handle.inode.id, 1)
}

func (fs *fileSystem) dropRetry(thread int) {
	if r, kept := fs.retries.byThread.LoadAndDelete(thread); kept {
		go fs.abandonRetry(r.(*retry))
	}
}

// answerRetry reports whether a lookup is that of an open that is starting over, and if so answers it.
func (fs *fileSystem) answerRetry(thread int, dir *inode, name string, out *fuse.EntryOut) bool {
	kept, _ := fs.retries.byThread.Load(thread)
	r, _ := kept.(*retry)
	if r == nil || r.dir != dir || r.name != name {
		return false
	}
	n := r.handle.inode
	fs.inodes.mu.Lock()
	known := n.lookups > 0
	if known {
		n.lookups++
	}
	fs.inodes.mu.Unlock()
	if known {
		fs.inodes.fill(n, &r.found, out)
	}
	return known
}

// takeRetry returns the handle that was kept for a thread's open of an inode, or nil.
func (fs *fileSystem) takeRetry(thread int, n *inode) *handle {
	kept, ok := fs.retries.byThread.LoadAndDelete(thread)
	if !ok {
		return nil
	} else if r := kept.(*retry); r.handle.inode != n {
		fs.abandonRetry(r)
		return nil
	}
	fs.inodes.forget(n.id, 1)
	return kept.(*retry).handle
}

func writes(flags uint32) bool { return flags&unix.O_ACCMODE != unix.O_RDONLY }

// Open waits as the rules say, and moves bytes only for a change of them.
func (fs *fileSystem) Open(cancel <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	n := fs.inodes.get(in.NodeId)
	return fs.serve(cancel, &in.InHeader, untilAsked, func(c call) (err error) {
		h := fs.takeRetry(c.thread, n)
		if h == nil {
			v := fs.inodes.view(n)
			var found description
			if h, found, err = c.open(n, &v, in.Flags); err != nil {
				return err
			} else if h.inode != n {
				fs.keepForRetry(c.thread, &retry{h, v.parent, v.name, found})
				return errStale
			}
			fs.inodes.forget(n.id, 1)
		}
		return c.opened(h, in.Flags, out)
	})
}

// opened answers with a handle. One that has created or truncated a file, and may not write it, is done with it.
func (c call) opened(h *handle, flags uint32, out *fuse.OpenOut) error {
	if h.writer != nil && !writes(flags) {
		if err := c.closeAtOnce(h); err != nil {
			c.fileSystem.release(h)
			return err
		}
	}
	out.Fh = c.handles.add(h)
	if h.keepsPages {
		out.OpenFlags |= fuse.FOPEN_KEEP_CACHE
	}
	if !writes(flags) {
		out.OpenFlags |= fuse.FOPEN_NOFLUSH
	}
	if h.stream != nil {
		out.OpenFlags |= fuse.FOPEN_DIRECT_IO | fuse.FOPEN_NONSEEKABLE
	}
	return nil
}

// open opens what an inode's name stands for now, and counts a lookup of that. v is a view of the inode.
func (c call) open(n, v *inode, flags uint32) (h *handle, found description, err error) {
	path, err := c.inodes.path(n)
	switch {
	case err != nil && v.anchor() != nil:
		return c.reopenNameless(n, v, flags)
	case err != nil || v.parent == nil:
		return nil, found, errStale
	case writes(flags) || flags&unix.O_TRUNC != 0:
		// The kernel has taken O_CREAT off.
		if v.kind == futureFile || flags&unix.O_TRUNC != 0 {
			flags |= unix.O_CREAT
		}
		h, found, err = c.openToWrite(n, v.parent, v.name, path, flags, v.attr.Mode&0o777)
	default:
		h, found, err = c.openToRead(v.parent, v.name, path)
	}
	// The call may be one that creates, or the name may have become a link or a directory.
	if errors.Is(err, unix.ENOENT) && v.kind != futureFile || errors.Is(err, unix.ELOOP) || errors.Is(err, unix.EISDIR) {
		err = errStale
	}
	return h, found, err
}

func (c call) openToRead(dir *inode, name, path string) (*handle, description, error) {
	for range maxTries {
		s, err := c.look(path, local.Read|local.TakesFile)
		if err == nil && s.kind == onDisk && s.attr.Mode&unix.S_IFMT == unix.S_IFREG {
			var opened description
			if s.file, err = openFile(path, unix.O_RDONLY|unix.O_NONBLOCK, 0); errors.Is(err, unix.ENOENT) {
				continue
			} else if err == nil {
				if opened, err = describeFile(s.file); opened.disk != s.disk {
					s.file.Close()
					continue
				}
				s.attr, s.held = opened.attr, true
			}
		} else if err == nil && s.kind != version && s.kind != stream {
			err = errStale
		}
		if err != nil {
			return nil, s.description, err
		}
		n := c.inodes.enter(dir, name, &s.description)
		if s.kind == stream {
			h := c.newHandle(n, nil)
			h.stream = s.file
			return h, s.description, nil
		}
		h := c.newHandle(n, s.file)
		h.keepsPages = c.inodes.pagesAreOf(n, &s.description)
		return h, s.description, nil
	}
	return nil, description{}, errStale
}

// pagesAreOf reports whether the kernel's pages of an inode are of what has just been opened, as they will be from now on.
func (x *inodes) pagesAreOf(n *inode, d *description) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	if n.kind == version {
		return true
	}
	now := d.stamp()
	same := d.version != 0 && d.version == n.version && now == n.stamp
	n.version, n.stamp = d.version, now
	return same
}

// reopenNameless is for /proc/PID/fd/N of a file that has been removed.
func (c call) reopenNameless(n, v *inode, flags uint32) (h *handle, found description, err error) {
	var file *os.File
	if err = withFD(v.anchor(), func(fd int) (err error) {
		file, err = os.OpenFile(disk.PathOf(fd), int(flags&(unix.O_ACCMODE|unix.O_TRUNC)), 0)
		return err
	}); err != nil {
		return nil, found, err
	}
	c.inodes.mu.Lock()
	n.lookups++
	c.inodes.mu.Unlock()
	if !writes(flags) {
		return c.newHandle(n, file), found, nil
	}
	return c.newWriter(n, file, flags, false), found, nil
}

// Create makes a file that a lookup has just not found.
func (fs *fileSystem) Create(cancel <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	dir := fs.inodes.get(in.NodeId)
	return fs.serve(cancel, &in.InHeader, untilAsked, func(c call) error {
		return c.create(dir, name, in.Flags, in.Mode, out)
	})
}

func (c call) create(dir *inode, name string, flags, mode uint32, out *fuse.CreateOut) error {
	defer c.inodes.touched(dir)
	path, err := c.pathToChange(dir, name)
	if err != nil {
		return err
	}
	h, found, err := c.openToWrite(nil, dir, name, path, flags|unix.O_CREAT, mode&0o7777)
	if errors.Is(err, unix.ELOOP) {
		return errStale
	} else if err != nil {
		return err
	}
	c.inodes.fill(h.inode, &found, &out.EntryOut)
	if err = c.opened(h, flags, &out.OpenOut); err != nil {
		c.inodes.forget(h.inode.id, 1)
	}
	return err
}

// Tmpfile makes a file that the service hears of only if it is given a name.
func (fs *fileSystem) Tmpfile(cancel <-chan struct{}, in *fuse.CreateIn, out *fuse.CreateOut) fuse.Status {
	dir := fs.inodes.get(in.NodeId)
	return fs.serve(cancel, &in.InHeader, untilKilled, func(c call) error {
		path, err := fs.inodes.path(dir)
		if err != nil {
			return err
		}
		file, err := openFile(path, int(in.Flags&(unix.O_ACCMODE|unix.O_EXCL))|unix.O_TMPFILE, in.Mode&0o7777)
		if err != nil {
			return err
		}
		found, _ := describeFile(file)
		n := fs.inodes.enter(dir, "", &found)
		// The kernel counts the link off itself.
		found.attr.Nlink = 1
		fs.inodes.fill(n, &found, &out.EntryOut)
		return c.opened(c.newWriter(n, file, in.Flags, false), in.Flags, &out.OpenOut)
	})
}

// Release comes some time after the last descriptor or mapping of a handle has gone.
func (fs *fileSystem) Release(_ <-chan struct{}, in *fuse.ReleaseIn) {
	fs.release(fs.handles.get(in.Fh))
}
