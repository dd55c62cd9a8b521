package mount

// This file has the requests that set a file's size, mode, owner or times.

import (
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"dyad/internal/disk"
)

// SetAttr moves bytes only to truncate another node's file to a part of them.
func (fs *fileSystem) SetAttr(cancel <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	n := fs.inodes.get(in.NodeId)
	defer fs.inodes.touched(n)
	size, resizes := in.GetSize()
	if id, open := in.GetFh(); resizes && open {
		resizes = false
		if status := fs.change(cancel, &in.InHeader, fs.handles.get(id), false, func(fd int) error { return unix.Ftruncate(fd, int64(size)) }); status != fuse.OK {
			return status
		}
	}
	// Truncating sets the time by itself.
	if in.Valid&fuse.FATTR_SIZE != 0 {
		in.Valid &^= fuse.FATTR_ATIME | fuse.FATTR_MTIME
	}
	status := fuse.OK
	if resizes || in.Valid&(fuse.FATTR_MODE|fuse.FATTR_UID|fuse.FATTR_GID|fuse.FATTR_ATIME|fuse.FATTR_MTIME) != 0 {
		status = fs.serve(cancel, &in.InHeader, untilKilled, func(c call) error {
			if v := fs.inodes.view(n); v.kind == futureFile || v.kind == futureLink {
				return c.await(n, 0)
			} else if resizes {
				if err := c.truncate(n, &v, int64(size)); err != nil {
					return err
				}
			}
			return c.setAttributes(n, in)
		})
	}
	fs.describe(n, out)
	return status
}

func (c call) truncate(n, v *inode, size int64) error {
	flags := uint32(unix.O_WRONLY)
	if size == 0 {
		flags |= unix.O_TRUNC
	}
	h, _, err := c.open(n, v, flags)
	if err != nil {
		return err
	}
	defer c.inodes.forget(h.inode.id, 1)
	defer c.fileSystem.release(h)
	if err = withFD(h.writer.file.Load(), func(fd int) error { return unix.Ftruncate(fd, size) }); err != nil {
		return err
	}
	return c.closeAtOnce(h)
}

func (c call) setAttributes(n *inode, in *fuse.SetAttrIn) (err error) {
	v := c.inodes.view(n)
	path, unnamed := c.inodes.path(n)
	// onDisk makes a change that only this node's file can have.
	onDisk := func(set func(path string, flags int) error) error {
		if unnamed == nil {
			return c.Change(c.ctx, path, func(path string) error { return set(path, unix.AT_SYMLINK_NOFOLLOW) })
		} else if v.anchor() == nil {
			return unnamed
		}
		return withFD(v.anchor(), func(fd int) error { return set(disk.PathOf(fd), 0) })
	}
	uid, _ := in.GetUID()
	gid, _ := in.GetGID()
	// An owner never travels, so the same one is no reason to fetch the file.
	if keeps := func(id, has uint32) bool { return id == ^uint32(0) || id == has && v.kind == version }; !keeps(uid, v.attr.Uid) || !keeps(gid, v.attr.Gid) {
		err = onDisk(func(path string, flags int) error {
			return unix.Fchownat(unix.AT_FDCWD, path, int(int32(uid)), int(int32(gid)), flags)
		})
	}
	if mode, sets := in.GetMode(); sets && err == nil {
		if unnamed == nil && v.kind != link {
			err = c.Chmod(c.ctx, path, fileMode(mode))
		} else {
			err = onDisk(func(path string, flags int) error { return unix.Fchmodat(unix.AT_FDCWD, path, mode, flags) })
		}
		c.inodes.amend(n, err, func(attr *fuse.Attr) { attr.Mode = attr.Mode&unix.S_IFMT | mode })
	}
	atime, setsAtime := in.GetATime()
	mtime, setsMtime := in.GetMTime()
	switch {
	case err != nil || !setsAtime && !setsMtime:
	case v.kind == version && unnamed == nil:
		if !setsAtime {
			atime = time.Time{}
		}
		if !setsMtime {
			mtime = time.Time{}
		}
		err = c.Chtimes(c.ctx, path, atime, mtime)
		c.inodes.amend(n, err, func(attr *fuse.Attr) {
			if setsMtime {
				attr.SetTimes(&mtime, &mtime, &mtime)
			}
		})
	default:
		times := []unix.Timespec{timespec(in, fuse.FATTR_ATIME, fuse.FATTR_ATIME_NOW, in.Atime, in.Atimensec),
			timespec(in, fuse.FATTR_MTIME, fuse.FATTR_MTIME_NOW, in.Mtime, in.Mtimensec)}
		err = onDisk(func(path string, flags int) error { return unix.UtimesNanoAt(unix.AT_FDCWD, path, times, flags) })
	}
	return err
}

func timespec(in *fuse.SetAttrIn, sets, toNow uint32, seconds uint64, nanoseconds uint32) unix.Timespec {
	switch {
	case in.Valid&sets == 0:
		return unix.Timespec{Nsec: unix.UTIME_OMIT}
	case in.Valid&toNow != 0:
		return unix.Timespec{Nsec: unix.UTIME_NOW}
	}
	return unix.Timespec{Sec: int64(seconds), Nsec: int64(nanoseconds)}
}

// amend has the descriptors of a version show a change that has succeeded. Its name stands for a new version by now.
func (x *inodes) amend(n *inode, failure error, change func(*fuse.Attr)) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if failure == nil {
		change(&n.attr)
	}
}
