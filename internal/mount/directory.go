package mount

// This file has the requests that read directories.

import (
	"errors"
	"io/fs"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"dyad/internal/local"
)

// dots is the number of entries before a directory's own.
const dots = 2

func (c call) list(h *handle) error {
	err := c.inDir(h.inode, "", func(path string) (err error) {
		read := func() ([]fs.DirEntry, error) { return c.List(c.ctx, path) }
		if d, failure := c.describePath(path); failure == nil && c.env["DYAD_TASK_IN"] == "" {
			h.entries, err = c.known.list(path, d.stamp(), read)
		} else {
			h.entries, err = read()
		}
		return err
	})
	if errors.Is(err, errStale) && c.inodes.isRemoved(h.inode) {
		return unix.ENOENT
	}
	return err
}

// isRemoved reports whether a directory is known to have gone, and not merely to be elsewhere.
func (x *inodes) isRemoved(n *inode) bool {
	file := x.view(n).file
	return file != nil && pathOfFile(file) == ""
}

func (c call) describeDir(n *inode, out *fuse.AttrOut) error {
	var s sighting
	err := c.inDir(n, "", func(path string) (err error) {
		s, err = c.look(path, local.NoWait)
		return err
	})
	if err == nil && c.inodes.show(n, &s, out) {
		return nil
	}
	// A descriptor of one that has gone can still be described.
	if c.describe(n, out); errors.Is(err, errStale) || errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EACCES) {
		return nil
	}
	return err
}

// show reports whether a sighting is of a directory, and if so describes that. One that is open keeps its
// times until its entries change. On the disk they also move when a copy arrives, which tar would take for a change.
func (x *inodes) show(n *inode, s *sighting, out *fuse.AttrOut) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	if s.kind != n.kind || s.kind == directory && s.disk != n.disk && n.id != fuse.FUSE_ROOT_ID {
		return false
	}
	out.Attr = s.attr
	out.Ino = n.number
	if shown := n.shown; shown != nil && shown.version == s.version && shown.attr.Mode == out.Mode {
		out.Attr = shown.attr
	} else if n.opens > 0 {
		n.shown = &description{attr: out.Attr, version: s.version}
	}
	return true
}

// touched is for directories that a program here has changed, of which the catalog may not hear at once.
func (x *inodes) touched(dirs ...*inode) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, dir := range dirs {
		dir.shown = nil
	}
}

// OpenDir is where a listing waits for a seal, since the kernel holds the directory's lock while it reads.
func (fs *fileSystem) OpenDir(cancel <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	n := fs.inodes.get(in.NodeId)
	return fs.serve(cancel, &in.InHeader, untilAsked, func(c call) error {
		path, err := fs.inodes.path(n)
		if err != nil && !fs.inodes.isRemoved(n) {
			return err
		}
		if err := unix.Access(path, unix.R_OK); errors.Is(err, unix.EACCES) {
			return err
		}
		h := c.newHandle(n, nil)
		if c.env["DYAD_TASK_IN"] != "" {
			if err := c.list(h); err != nil {
				fs.release(h)
				return err
			}
		}
		out.Fh = fs.handles.add(h)
		return nil
	})
}

// ReadDir lists the directory anew whenever it is read from the start.
func (fs *fileSystem) ReadDir(cancel <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	h := fs.handles.get(in.Fh)
	if in.Offset == 0 || h.entries == nil {
		if status := fs.serveFor(h.program, cancel, &in.InHeader, untilAsked, func(c call) error { return c.list(h) }); status != fuse.OK {
			return status
		}
	}
	fs.inodes.mu.Lock()
	defer fs.inodes.mu.Unlock()
	for at := in.Offset; at < uint64(dots+len(h.entries)); at++ {
		entry := fuse.DirEntry{Name: ".."[:min(at+1, dots)], Mode: unix.S_IFDIR, Off: at + 1}
		known := [dots]*inode{h.inode, h.inode.parent}[min(at, dots-1)]
		if at >= dots {
			listed := h.entries[at-dots]
			entry.Name, entry.Mode, known = listed.Name(), typeBits(listed.Type()), h.inode.children[listed.Name()]
		}
		if known != nil {
			entry.Ino = known.number
		}
		if !out.AddDirEntry(entry) {
			break
		}
	}
	return fuse.OK
}

// typeBits leaves the type of a special file for a stat to tell.
func typeBits(mode fs.FileMode) uint32 {
	return map[fs.FileMode]uint32{0: unix.S_IFREG, fs.ModeDir: unix.S_IFDIR, fs.ModeSymlink: unix.S_IFLNK}[mode]
}

// ReleaseDir has no answer.
func (fs *fileSystem) ReleaseDir(in *fuse.ReleaseIn) { fs.release(fs.handles.get(in.Fh)) }

// FsyncDir flushes the directory on this node's disk.
func (fs *fileSystem) FsyncDir(_ <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	path, err := fs.inodes.path(fs.inodes.get(in.NodeId))
	if err != nil {
		return fuse.OK
	}
	dir, err := openFile(path, unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err == nil {
		defer dir.Close()
		err = dir.Sync()
	}
	return fuse.ToStatus(err)
}
