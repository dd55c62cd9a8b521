package mount

// A lookup must not wait: the kernel holds the directory's lock, which a producer on
// this node needs to create the very file. Nor does it say what the call is. So a
// name that a call may have to wait for is shown as an inode, whose requests hold no lock:
//
//   - A futureFile is what an open waits for. A stat of it waits or fails, as the rules say.
//   - A futureLink is what every call waits for, and may turn out to be a directory.
//     Reading it waits, and then leads to its own name, which the kernel looks up again.

import (
	"errors"
	"os"
	"strings"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"dyad/internal/local"
)

// maxTries bounds the repeats of a step whose name keeps changing.
const maxTries = 40

// sighting is the service's answer, and the file that came with it, if any.
type sighting struct {
	description
	seen local.Seen
	path string
	file *os.File
}

// look describes a path, as Caller.Look does with those flags.
func (c call) look(path string, flags local.Flags) (s sighting, err error) {
	sight, holds, asked := c.known.get(path)
	if holds && sight.Seen == local.SeenAbsent {
		// A program here may have made it, which the catalog hears of later or never.
		if c.env["DYAD_TASK_IN"]+c.env["DYAD_STREAM"] == "" && errors.Is(unix.Lstat(path, new(unix.Stat_t)), unix.ENOENT) {
			return s, unix.ENOENT
		}
	} else if holds {
		if s, err = c.sight(path, sight); err == nil && s.isLasting() && (!flags.Has(local.Read) || s.openCopy()) {
			return s, nil
		}
	}
	for range maxTries {
		var reply local.Reply
		if reply, err = c.ask(local.OpLook, flags, path); err == nil {
			sight, err = local.ParseSight(reply.Payload)
		}
		switch {
		case err != nil:
			return s, err
		case reply.Outcome&local.Again != 0:
			return s, errStale
		case sight.Seen == local.SeenAbsent:
			// Only a program that would have waited for a writer has been told that there is none.
			c.known.put(path, sight, asked, flags == 0 && c.env["DYAD_TASK_OUT"]+c.env["DYAD_NO_WAIT"] == "")
			return s, unix.ENOENT
		case reply.Outcome&local.Stream != 0:
			return sighting{description: describeFuture(stream), file: reply.File}, nil
		}
		// It may have been removed or renamed since the answer.
		if s, err = c.sight(path, sight); !errors.Is(err, unix.ENOENT) {
			s.file = reply.File
			c.known.put(path, sight, asked, err == nil && s.isLasting())
			break
		}
	}
	return s, err
}

// sight adds what the disk says to an answer.
func (fs *fileSystem) sight(path string, sight local.Sight) (s sighting, err error) {
	s = sighting{seen: sight.Seen, path: path}
	switch sight.Seen {
	case local.SeenVersion:
		s.description = describeVersion(sight)
	case local.SeenAwaited:
		s.description = describeFuture(futureLink)
	case local.SeenBegun, local.SeenExpected:
		s.description = describeFuture(futureFile)
	default:
		s.description, err = fs.describePath(path)
		if s.version = sight.Version; sight.Seen == local.SeenOriginDir && s.kind == directory {
			s.kind = originDir
		}
	}
	return s, err
}

// isLasting reports whether only a change in the catalog could make the answer another.
func (s *sighting) isLasting() bool {
	return s.kind == version || s.kind == directory || s.kind == originDir || s.kind == link
}

// openCopy reports whether it has opened the copy of a version that was there at the answer.
func (s *sighting) openCopy() bool {
	if s.kind != version || s.disk == 0 {
		return false
	}
	file, err := openFile(s.path, unix.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	if now, _ := describeFile(file); now.disk != s.disk || now.attr.Size != s.attr.Size || !now.attr.ModTime().Equal(s.attr.ModTime()) {
		file.Close()
		return false
	}
	s.file = file
	return true
}

func (fs *fileSystem) describePath(path string) (d description, err error) {
	var st unix.Stat_t
	if err := unix.Lstat(path, &st); err != nil {
		return d, err
	} else if d = describeStat(&st); d.kind != link {
		return d, nil
	} else if d.text, err = os.Readlink(path); err != nil {
		return d, unix.ENOENT
	}
	// A link into the managed directory must not lead past the mount.
	d.text = moveBelow(d.text, fs.Dir, fs.Point)
	d.attr.Size = uint64(len(d.text))
	return d, nil
}

// inDir runs a step that changes nothing on the path of a name, and again if the directory was renamed meanwhile.
func (c call) inDir(dir *inode, name string, step func(path string) error) error {
	before, err := c.inodes.path(dir)
	for range maxTries {
		if err != nil {
			break
		}
		failure := step(strings.TrimSuffix(before+"/"+name, "/"))
		var after string
		if after, err = c.inodes.path(dir); after == before {
			return failure
		}
		before = after
	}
	return errStale
}

// isPrivate reports whether a name is one of the service's own.
func isPrivate(dir *inode, name string) bool {
	return strings.HasPrefix(name, local.TempPrefix) || name == local.PrivateDir && dir.id == fuse.FUSE_ROOT_ID
}

// Lookup implements fuse.RawFileSystem, as do the other exported methods.
func (fs *fileSystem) Lookup(cancel <-chan struct{}, header *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	dir := fs.inodes.get(header.NodeId)
	if fs.answerRetry(int(header.Pid), dir, name, out) {
		return fuse.OK
	} else if isPrivate(dir, name) {
		return fuse.ENOENT
	} else if s, ok := fs.recall(dir, name); ok {
		fs.answer(dir, name, &s, out)
		return fuse.OK
	}
	status := fs.serve(cancel, header, untilAsked, func(c call) error { return c.lookup(dir, name, out) })
	if status != fuse.OK {
		fs.dropRetry(int(header.Pid))
	}
	return status
}

func (c call) lookup(dir *inode, name string, out *fuse.EntryOut) error {
	var s sighting
	err := c.inDir(dir, name, func(path string) (err error) {
		if s, err = c.look(path, 0); err != nil || s.seen != local.SeenAwaited && s.seen != local.SeenExpected {
			return err
		}
		switch c.intent(path) {
		case neverWaits:
			s, err = c.look(path, local.NoWait)
		case opensNoLink:
			s.description = describeFuture(futureFile)
		}
		return err
	})
	if err == nil {
		c.answer(dir, name, &s, out)
	}
	return err
}

func (fs *fileSystem) answer(dir *inode, name string, s *sighting, out *fuse.EntryOut) {
	n := fs.inodes.enter(dir, name, &s.description)
	fs.inodes.anchor(n, s.path)
	fs.inodes.fill(n, &s.description, out)
}

// recall returns what a name is, if that is known and the same for every program.
func (fs *fileSystem) recall(dir *inode, name string) (s sighting, ok bool) {
	path, err := fs.inodes.path(dir)
	if err != nil {
		return s, false
	}
	path = strings.TrimSuffix(path+"/"+name, "/")
	if sight, holds, _ := fs.known.get(path); holds && sight.Seen != local.SeenAbsent {
		s, err = fs.sight(path, sight)
		ok = err == nil && s.isLasting()
	}
	return s, ok
}

// Forget has no answer.
func (fs *fileSystem) Forget(id, lookups uint64) { fs.inodes.forget(id, lookups) }

// await is a stat of an inode that stands for a name still to come. If it has, the kernel must look again.
func (c call) await(n *inode, flags local.Flags) error {
	v := c.inodes.view(n)
	return c.inDir(v.parent, v.name, func(path string) error {
		if _, err := c.look(path, local.Wait|flags); err != nil {
			return err
		}
		return errStale
	})
}

// Readlink is where a path waits for a futureLink.
func (fs *fileSystem) Readlink(cancel <-chan struct{}, header *fuse.InHeader) ([]byte, fuse.Status) {
	n := fs.inodes.get(header.NodeId)
	v := fs.inodes.view(n)
	if v.kind != futureLink {
		return []byte(n.text), fuse.OK
	}
	status := fs.serve(cancel, header, untilAsked, func(c call) error {
		if err := c.await(n, local.TakesStream); !errors.Is(err, errStale) && !errors.Is(err, unix.ENOENT) {
			return err
		}
		return nil
	})
	if status != fuse.OK {
		return nil, status
	}
	return []byte(v.name), status
}

// GetAttr follows a lookup, or is for a descriptor. Only a directory may have had neither.
func (fs *fileSystem) GetAttr(cancel <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	n := fs.inodes.get(in.NodeId)
	switch fs.inodes.view(n).kind {
	case futureFile, futureLink:
		return fs.serve(cancel, &in.InHeader, untilAsked, func(c call) error { return c.await(n, 0) })
	case directory, originDir:
		if s, ok := fs.recall(n, ""); ok && fs.inodes.show(n, &s, out) {
			return fuse.OK
		}
		return fs.serve(cancel, &in.InHeader, untilAsked, func(c call) error { return c.describeDir(n, out) })
	}
	fs.describe(n, out)
	return fuse.OK
}

// describe gives an inode's attributes as they are on the disk, or else as they were last seen.
func (fs *fileSystem) describe(n *inode, out *fuse.AttrOut) {
	v := fs.inodes.view(n)
	var d description
	var err error
	if anchor := v.anchor(); v.kind == version || v.kind == stream {
		err = errStale
	} else if anchor != nil {
		d, err = describeFile(anchor)
	} else if path, stale := fs.inodes.path(n); stale != nil {
		err = stale
	} else if d, err = fs.describePath(path); d.disk != v.disk && v.kind != originDir && n.id != fuse.FUSE_ROOT_ID {
		err = errStale
	}
	if out.Attr = d.attr; err != nil || d.attr.Mode&unix.S_IFMT != v.attr.Mode&unix.S_IFMT && n.id != fuse.FUSE_ROOT_ID {
		out.Attr = v.attr
	}
	if out.Ino = n.number; v.kind == version {
		out.SetTimeout(forGood)
	}
}

// Access answers access(2) and chdir.
func (fs *fileSystem) Access(cancel <-chan struct{}, in *fuse.AccessIn) fuse.Status {
	n := fs.inodes.get(in.NodeId)
	switch v := fs.inodes.view(n); v.kind {
	case futureFile, futureLink:
		return fs.serve(cancel, &in.InHeader, untilAsked, func(c call) error { return c.await(n, 0) })
	case version, stream:
		allowed := v.attr.Mode >> 6
		if ownUser.Uid == 0 {
			allowed = unix.R_OK | unix.W_OK | min(v.attr.Mode&0o111, unix.X_OK)
		}
		if in.Mask&^allowed&0o7 != 0 {
			return fuse.EACCES
		}
		return fuse.OK
	case link:
		return fuse.OK
	}
	path, err := fs.inodes.path(n)
	if err == nil {
		err = unix.Access(path, in.Mask&0o7)
	}
	return fuse.ToStatus(err)
}

// StatFs describes the disk of the managed directory.
func (fs *fileSystem) StatFs(_ <-chan struct{}, _ *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	var st syscall.Statfs_t
	err := syscall.Statfs(fs.Dir, &st)
	out.FromStatfsT(&st)
	return fuse.ToStatus(err)
}

// Ioctl knows none.
func (fs *fileSystem) Ioctl(<-chan struct{}, *fuse.IoctlIn, []byte, *fuse.IoctlOut, []byte) fuse.Status {
	return fuse.Status(unix.ENOTTY)
}
