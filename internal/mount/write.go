package mount

// This file opens files to write, and writes them. close.go says when that ends.

import (
	"context"
	"encoding/binary"
	"errors"
	"os"
	"sync"
	"sync/atomic"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"dyad/internal/disk"
	"dyad/internal/local"
	"dyad/internal/proc"
)

// writer is the part of a handle that may write.
type writer struct {
	of    *writing
	flags uint32
	// file is nil once the handle is taken to have no descriptor or mapping left.
	file atomic.Pointer[os.File]
	// onlyAppends holds until the service has been told otherwise.
	onlyAppends atomic.Bool
	// flushed says that a descriptor of it has been closed, and so that its open has returned.
	flushed atomic.Bool
	// user is the last thread that has written through it.
	user atomic.Uint32
}

// opens holds the writable opens that are under way, which a release by the same
// process does not cover. docs/socket-protocol.md has the stamps.
type opens struct {
	mu    sync.Mutex
	last  uint64
	stamp map[uint64]bool
}

func (x *opens) begin() (stamp uint64, end func()) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.last++; x.stamp == nil {
		x.stamp = map[uint64]bool{}
	}
	stamp, x.stamp[x.last] = x.last, true
	return stamp, func() {
		x.mu.Lock()
		defer x.mu.Unlock()
		delete(x.stamp, stamp)
	}
}

// release returns a request that covers the opens that have ended by now.
func (x *opens) release() local.Request {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.last++
	req := local.Request{Op: local.OpRelease, Version: x.last}
	for stamp := range x.stamp {
		req.Rest = binary.LittleEndian.AppendUint64(req.Rest, stamp)
	}
	return req
}

func requestFlags(flags uint32) local.Flags {
	all := local.Write | local.Guarded
	for bits, each := range map[uint32]local.Flags{unix.O_RDWR: local.Read, unix.O_CREAT: local.Create, unix.O_TRUNC: local.Truncate,
		unix.O_APPEND: local.Append, unix.O_CREAT | unix.O_EXCL: local.Exclusive} {
		if flags&bits == bits {
			all |= each
		}
	}
	return all
}

// openOnDisk tells the service of an open for writing, and makes it. The caller
// calls end once the open is known to the file's writing, and in any case.
func (c call) openOnDisk(path string, flags, mode uint32) (file *os.File, reply local.Reply, end func(), err error) {
	defer c.known.drop(path)
	access := unix.O_RDWR
	if flags&unix.O_ACCMODE == unix.O_WRONLY {
		access = unix.O_WRONLY
	}
	for range maxTries {
		var stamp uint64
		stamp, end = c.opens.begin()
		reply, err = c.Call(c.ctx, local.Request{Op: local.OpOpen, Flags: requestFlags(flags), Path: path, Version: stamp}, nil)
		if err == nil && reply.Outcome&local.Again != 0 {
			err = errStale
		} else if err == nil {
			if file, err = openFile(path, access|unix.O_NONBLOCK|int(flags&(unix.O_CREAT|unix.O_EXCL|unix.O_TRUNC)), mode); err == nil {
				return file, reply, end, nil
			}
		}
		// A request that was cut short may have been carried out.
		if end(); reply.Outcome&local.Track != 0 || c.ctx.Err() != nil {
			c.takeBack(path)
		}
		if evicted := reply.Outcome&local.Published != 0 && errors.Is(err, unix.ENOENT); !evicted {
			break
		}
	}
	return nil, reply, end, err
}

// takeBack ends an open that has failed, unless the process has the file open in another way.
func (c call) takeBack(path string) {
	req := c.opens.release()
	var st unix.Stat_t
	if unix.Lstat(path, &st) == nil && c.inodes.isWrittenBy(st.Ino, c.pid) {
		return
	}
	req.Flags, req.Path = local.Failed, path
	p, done := c.retain(), make(chan struct{})
	go func() {
		defer close(done)
		defer p.release()
		_, _ = p.Call(context.Background(), req, nil)
	}()
	select {
	case <-done:
	case <-c.ctx.Done():
	}
}

// openToWrite counts a lookup of the inode that it opens. asked, if not nil, is the one that the kernel has named.
func (c call) openToWrite(asked, dir *inode, name, path string, flags, mode uint32) (*handle, description, error) {
	file, reply, end, err := c.openOnDisk(path, flags, mode)
	defer end()
	if err != nil {
		return nil, description{}, err
	}
	found, err := describeFile(file)
	if err != nil || found.attr.Mode&unix.S_IFMT != unix.S_IFREG {
		file.Close()
		return nil, found, errStale
	}
	if asked != nil {
		c.inodes.adopt(asked, &found, file, uint64(reply.Value), flags&unix.O_TRUNC != 0)
	}
	return c.newWriter(c.inodes.enter(dir, name, &found), file, flags, reply.Outcome&local.Track != 0), found, nil
}

// adopt makes the inode of a version that of the file which a program has opened to change it.
// So its other descriptors and its locks belong to that file too, as in any directory.
func (x *inodes) adopt(n *inode, found *description, file *os.File, opened uint64, truncated bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	other := x.byDisk[found.disk]
	if n.kind != version || n.version != opened && !truncated || other != nil && other.opens > 0 {
		return
	}
	var bytes *os.File
	if n.opens > 0 {
		if bytes = reopenToRead(file); bytes == nil {
			return
		}
	}
	if n.file != nil {
		n.file.Close()
	}
	n.kind, n.disk, n.version, n.file = onDisk, found.disk, 0, bytes
	x.byDisk[n.disk] = n
}

// reopenToRead returns nil for a file that may not be read.
func reopenToRead(file *os.File) (reopened *os.File) {
	_ = withFD(file, func(fd int) error {
		if fd, err := disk.ReopenToRead(fd); err == nil {
			reopened = os.NewFile(uintptr(fd), file.Name())
		}
		return nil
	})
	return reopened
}

// newWriter is newHandle for a file that is open for writing. tracked says that the service counts the program as its writer.
func (c call) newWriter(n *inode, file *os.File, flags uint32, tracked bool) *handle {
	var bytes *os.File
	if flags&unix.O_ACCMODE != unix.O_WRONLY {
		// A descriptor that could write would keep the file from being published.
		bytes = reopenToRead(file)
	}
	h, now := c.newHandle(n, bytes), proc.Now()
	c.inodes.mu.Lock()
	if n.version = 0; n.writing == nil {
		n.writing = &writing{since: now, writers: map[int]*program{}}
	}
	h.writer = &writer{of: n.writing, flags: flags}
	c.inodes.mu.Unlock()
	h.writer.file.Store(file)
	h.writer.onlyAppends.Store(flags&unix.O_APPEND != 0 && flags&unix.O_TRUNC == 0)
	h.writer.of.add(h, tracked)
	return h
}

// change runs a change of a handle's bytes.
func (fs *fileSystem) change(cancel <-chan struct{}, header *fuse.InHeader, h *handle, appends bool, do func(fd int) error) fuse.Status {
	w := h.writer
	if w == nil {
		return fuse.EBADF
	}
	w.user.Store(header.Pid)
	if file := w.file.Load(); file != nil && (appends || !w.onlyAppends.Load()) {
		return h.program.status(withFD(file, do))
	}
	return fs.serveFor(h.program, cancel, header, untilKilled, func(c call) error {
		file, err := c.writeAgain(h)
		if path, unnamed := fs.inodes.path(h.inode); err == nil && unnamed == nil && !appends && w.onlyAppends.Load() {
			_, err = c.ask(local.OpHold, local.Rewrites, path)
			w.onlyAppends.Store(err != nil)
		}
		if err != nil {
			return err
		}
		return withFD(file, do)
	})
}

// writeAgain returns a handle's file, which it opens anew if a close was taken for the last and was not.
func (c call) writeAgain(h *handle) (*os.File, error) {
	w := h.writer
	w.of.closing.Lock()
	defer w.of.closing.Unlock()
	if file := w.file.Load(); file != nil {
		return file, nil
	}
	path, err := c.inodes.path(h.inode)
	if err != nil {
		return nil, err
	}
	heir := c.heir(max(proc.Inspect(c.thread).Process, 0))
	if heir.pid == 0 {
		heir.release()
		heir = c.retain()
	}
	defer heir.release()
	c.program = heir
	c.say(path + ": it was published at a close, though this process could still write it, and will be published again: use `dyad run --publish=exit` to publish it once")
	file, reply, end, err := c.openOnDisk(path, w.flags&(unix.O_ACCMODE|unix.O_APPEND), 0)
	defer end()
	if err != nil {
		return nil, err
	} else if found, _ := describeFile(file); found.disk != c.inodes.view(h.inode).disk {
		file.Close()
		c.takeBack(path)
		return nil, errStale
	}
	if w.file.Store(file); reply.Outcome&local.Track != 0 {
		w.of.count(heir)
	}
	return file, nil
}

// Write goes straight to the disk.
func (fs *fileSystem) Write(cancel <-chan struct{}, in *fuse.WriteIn, data []byte) (written uint32, status fuse.Status) {
	// The kernel's idea of the end may be out of date.
	appends, how := in.Flags&unix.O_APPEND != 0 && in.WriteFlags&fuse.WRITE_CACHE == 0, 0
	if appends {
		how = unix.RWF_APPEND
	}
	status = fs.change(cancel, &in.InHeader, fs.handles.get(in.Fh), appends, func(fd int) error {
		for int(written) < len(data) {
			n, err := unix.Pwritev2(fd, [][]byte{data[written:]}, int64(in.Offset)+int64(written), how)
			// The kernel would take a short write of a mapped page for a whole one.
			if err != nil && written > 0 && in.WriteFlags&fuse.WRITE_CACHE == 0 {
				break
			} else if err != nil {
				return err
			}
			written += uint32(n)
		}
		return nil
	})
	return written, status
}

// Fallocate goes straight to the disk.
func (fs *fileSystem) Fallocate(cancel <-chan struct{}, in *fuse.FallocateIn) fuse.Status {
	return fs.change(cancel, &in.InHeader, fs.handles.get(in.Fh), false, func(fd int) error {
		return unix.Fallocate(fd, in.Mode, int64(in.Offset), int64(in.Length))
	})
}

// Fsync flushes a file that is on this node's disk.
func (fs *fileSystem) Fsync(_ <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	v := fs.inodes.view(fs.handles.get(in.Fh).inode)
	if file := v.anchor(); file != nil && v.kind == onDisk {
		return fuse.ToStatus(withFD(file, unix.Fsync))
	}
	return fuse.OK
}
