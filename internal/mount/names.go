package mount

// This file has the requests that make, remove and rename names.

import (
	"errors"
	"io/fs"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"dyad/internal/disk"
	"dyad/internal/local"
)

func (c call) pathToChange(dir *inode, name string) (string, error) {
	if isPrivate(dir, name) {
		return "", &local.Error{Errno: unix.EPERM, Text: name + ": DYAD keeps this name for itself: choose another"}
	}
	path, err := c.inodes.path(dir)
	return path + "/" + name, err
}

// make runs a request that makes a name, and answers with its inode.
func (fs *fileSystem) make(cancel <-chan struct{}, header *fuse.InHeader, name string, mode uint32, out *fuse.EntryOut, create func(c call, path string) error) fuse.Status {
	dir := fs.inodes.get(header.NodeId)
	defer fs.inodes.touched(dir)
	return fs.serve(cancel, header, untilKilled, func(c call) error {
		path, err := c.pathToChange(dir, name)
		if err == nil {
			err = create(c, path)
			fs.known.drop(path)
		}
		if err != nil {
			return err
		}
		s, err := c.look(path, local.NoWait)
		if err != nil || s.attr.Mode&unix.S_IFMT != mode&unix.S_IFMT {
			// It was made, whatever another node has done with it since. The kernel will look again.
			s.description = describeFuture(futureFile)
			s.attr.Mode = mode
		}
		fs.answer(dir, name, &s, out)
		return nil
	})
}

func fileMode(mode uint32) fs.FileMode {
	bits := fs.FileMode(mode & 0o777)
	for bit, flag := range map[uint32]fs.FileMode{unix.S_ISUID: fs.ModeSetuid, unix.S_ISGID: fs.ModeSetgid, unix.S_ISVTX: fs.ModeSticky} {
		if mode&bit != 0 {
			bits |= flag
		}
	}
	return bits
}

// Mkdir claims the name for the group.
func (fs *fileSystem) Mkdir(cancel <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	return fs.make(cancel, &in.InHeader, name, unix.S_IFDIR|in.Mode, out, func(c call, path string) error {
		return c.Door.Mkdir(c.ctx, path, fileMode(in.Mode))
	})
}

// Symlink stores a link into the mount as one into the managed directory, which each node has in a place of its own.
func (fs *fileSystem) Symlink(cancel <-chan struct{}, header *fuse.InHeader, text, name string, out *fuse.EntryOut) fuse.Status {
	return fs.make(cancel, header, name, unix.S_IFLNK|0o777, out, func(c call, path string) error {
		return c.Door.Symlink(c.ctx, moveBelow(text, fs.Point, fs.Dir), path)
	})
}

// Mknod makes an empty file, or a special one, which stays on this node.
func (fs *fileSystem) Mknod(cancel <-chan struct{}, in *fuse.MknodIn, name string, out *fuse.EntryOut) fuse.Status {
	return fs.make(cancel, &in.InHeader, name, in.Mode, out, func(c call, path string) error {
		return c.Make(c.ctx, path, func(path string) error { return unix.Mknod(path, in.Mode, int(in.Rdev)) })
	})
}

// Link also gives its first name to a file from O_TMPFILE.
func (fs *fileSystem) Link(cancel <-chan struct{}, in *fuse.LinkIn, name string, out *fuse.EntryOut) fuse.Status {
	source := fs.inodes.get(in.Oldnodeid)
	v := fs.inodes.view(source)
	return fs.make(cancel, &in.InHeader, name, v.attr.Mode, out, func(c call, path string) error {
		from, err := fs.inodes.path(source)
		if err == nil {
			return c.Door.Link(c.ctx, from, path)
		} else if v.anchor() == nil {
			return err
		}
		return c.Make(c.ctx, path, func(path string) error {
			err := withFD(v.anchor(), func(fd int) error {
				return unix.Linkat(unix.AT_FDCWD, disk.PathOf(fd), unix.AT_FDCWD, path, unix.AT_SYMLINK_FOLLOW)
			})
			if err == nil && v.writing != nil && v.writing.anyFile() != nil {
				err = v.writing.inherit(c.program, path, 0)
			}
			return err
		})
	})
}

func (fs *fileSystem) remove(cancel <-chan struct{}, header *fuse.InHeader, name string, remove func(c call, path string) error) fuse.Status {
	dir := fs.inodes.get(header.NodeId)
	defer fs.inodes.touched(dir)
	return fs.serve(cancel, header, untilKilled, func(c call) error {
		path, err := c.pathToChange(dir, name)
		if err == nil {
			err = remove(c, path)
			fs.known.drop(path)
		}
		if err == nil {
			fs.inodes.removed(dir, name)
		}
		return err
	})
}

// Unlink removes a name for the group.
func (fs *fileSystem) Unlink(cancel <-chan struct{}, header *fuse.InHeader, name string) fuse.Status {
	return fs.remove(cancel, header, name, func(c call, path string) error { return c.Door.Unlink(c.ctx, path) })
}

// Rmdir removes a directory for the group.
func (fs *fileSystem) Rmdir(cancel <-chan struct{}, header *fuse.InHeader, name string) fuse.Status {
	return fs.remove(cancel, header, name, func(c call, path string) error { return c.Door.Rmdir(c.ctx, path) })
}

// Rename moves no bytes of what is published.
func (fs *fileSystem) Rename(cancel <-chan struct{}, in *fuse.RenameIn, oldName, newName string) fuse.Status {
	flags, known := map[uint32]local.Flags{0: 0, unix.RENAME_NOREPLACE: local.Exclusive, unix.RENAME_EXCHANGE: local.Exchange}[in.Flags]
	if !known {
		return fuse.EINVAL
	}
	fromDir, toDir := fs.inodes.get(in.NodeId), fs.inodes.get(in.Newdir)
	defer fs.inodes.touched(fromDir, toDir)
	return fs.serve(cancel, &in.InHeader, untilKilled, func(c call) error {
		from, fromErr := c.pathToChange(fromDir, oldName)
		to, toErr := c.pathToChange(toDir, newName)
		if err := errors.Join(fromErr, toErr); err != nil {
			return err
		} else if fs.inodes.isOriginDir(fromDir, oldName) || fs.inodes.isOriginDir(toDir, newName) {
			return &local.Error{Errno: unix.EROFS, Text: from + ": a directory of the origin, which is never written, cannot be renamed or replaced: copy it instead"}
		} else if err := c.RenameWith(c.ctx, from, to, flags); err != nil {
			return err
		}
		fs.known.drop(from, to)
		fs.inodes.renamed(fromDir, oldName, toDir, newName, flags.Has(local.Exchange))
		return nil
	})
}

func (x *inodes) isOriginDir(parent *inode, name string) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	n := parent.children[name]
	return n != nil && n.kind == originDir
}
