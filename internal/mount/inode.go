package mount

// This file has the inodes that the kernel knows, and what each stands for.

import (
	"os"
	"strings"
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"dyad/internal/disk"
	"dyad/internal/local"
	"dyad/internal/settings"
)

const (
	// forGood is how long the kernel may keep what cannot change.
	forGood = time.Hour
	// blockSize makes programs that go by st_blksize write in pieces that are worth a request.
	blockSize = 128 << 10
	// diskNumbers sets the numbers of directories and this node's own files, which are those on the disk, apart from the others.
	diskNumbers = 1 << 62
)

type kind uint8

const (
	// onDisk is a file on this node's disk, which programs may change, or a special file.
	onDisk kind = iota
	// version is one version of another node's or the origin's file.
	version
	directory
	// originDir is a directory that nothing can remove or rename.
	originDir
	link
	// futureFile and futureLink stand for a name that a call is to wait for. lookup.go says how.
	futureFile
	futureLink
	stream
)

// inode is guarded by inodes.mu, but for its first three fields.
type inode struct {
	id, number uint64
	// text is a link's.
	text string

	kind     kind
	parent   *inode
	name     string
	children map[string]*inode
	lookups  uint64
	attr     fuse.Attr
	// disk is the number of the file on this node's disk, if any.
	disk uint64
	// moved says that a request about it may be for a name that it has had before.
	moved bool
	// version is what the kernel's pages are of. With onDisk, stamp must be the same too.
	version uint64
	stamp   stamp

	// forgotten is a directory's last child that the kernel has let go of. It does so at
	// once with one that it finds in place of another, and then looks the name up again.
	forgotten *inode
	// shown is what a directory that is open has been described as.
	shown *description

	opens int
	// file is a directory, for as long as the kernel knows it, or else the bytes, while it is open.
	file    *os.File
	loan    *loan
	writing *writing
}

type stamp struct{ size, mtime, ctime int64 }

// description is what a name is at one moment.
type description struct {
	kind          kind
	attr          fuse.Attr
	disk, version uint64
	text          string
	// held says that the file is open, so that no other can get its number.
	held bool
}

func (d *description) stamp() stamp {
	return stamp{int64(d.attr.Size), d.attr.ModTime().UnixNano(), d.attr.ChangeTime().UnixNano()}
}

type inodes struct {
	root string
	// spareDirs is how many more directories may hold a descriptor.
	spareDirs int

	mu     sync.Mutex
	last   uint64
	byID   map[uint64]*inode
	byDisk map[uint64]*inode
}

func newInodes(root string) *inodes {
	var files unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &files)
	top := &inode{id: fuse.FUSE_ROOT_ID, number: fuse.FUSE_ROOT_ID, kind: directory, lookups: 1}
	return &inodes{root: root, spareDirs: int(min(files.Cur/4, 1<<16)), last: top.id, byID: map[uint64]*inode{top.id: top}, byDisk: map[uint64]*inode{}}
}

func (x *inodes) get(id uint64) *inode {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.byID[id]
}

// view returns a copy, which can be read without the lock.
func (x *inodes) view(n *inode) inode {
	x.mu.Lock()
	defer x.mu.Unlock()
	return *n
}

func describeStat(st *unix.Stat_t) description {
	d := description{disk: st.Ino, attr: fuse.Attr{Size: uint64(st.Size), Blocks: uint64(st.Blocks), Mode: st.Mode,
		Nlink: uint32(st.Nlink), Owner: fuse.Owner{Uid: st.Uid, Gid: st.Gid}, Rdev: uint32(st.Rdev), Blksize: blockSize, //nolint:unconvert // the widths differ on arm64
		Atime: uint64(st.Atim.Sec), Atimensec: uint32(st.Atim.Nsec), Mtime: uint64(st.Mtim.Sec), Mtimensec: uint32(st.Mtim.Nsec),
		Ctime: uint64(st.Ctim.Sec), Ctimensec: uint32(st.Ctim.Nsec)}}
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		d.kind = directory
	case unix.S_IFLNK:
		d.kind = link
	}
	return d
}

func describeFile(file *os.File) (description, error) {
	var st unix.Stat_t
	err := withFD(file, func(fd int) error { return unix.Fstat(fd, &st) })
	d := describeStat(&st)
	d.held = true
	return d, err
}

var ownUser = fuse.Owner{Uid: uint32(os.Getuid()), Gid: uint32(os.Getgid())}

func describeVersion(s local.Sight) description {
	d := description{kind: version, disk: s.Inode, version: s.Version,
		attr: fuse.Attr{Size: uint64(s.Size), Blocks: (uint64(s.Size) + 511) / 512, Mode: s.Mode, Nlink: 1, Owner: ownUser, Blksize: blockSize}}
	mtime := time.Unix(0, s.Mtime)
	d.attr.SetTimes(&mtime, &mtime, &mtime)
	return d
}

func describeFuture(k kind) description {
	d := description{kind: k, attr: fuse.Attr{Mode: unix.S_IFREG | 0o644, Nlink: 1, Owner: ownUser, Blksize: blockSize}}
	if k == futureLink {
		d.attr.Mode = unix.S_IFLNK | 0o777
	}
	return d
}

func withFD(file *os.File, use func(fd int) error) (err error) {
	raw, _ := file.SyscallConn()
	if raw.Control(func(fd uintptr) { err = use(int(fd)) }) != nil {
		return unix.EBADF
	}
	return err
}

func (x *inodes) forgetDisk(n *inode) {
	if x.byDisk[n.disk] == n {
		delete(x.byDisk, n.disk)
	}
}

// place gives an inode a name, or with a nil parent none. It needs mu.
func (x *inodes) place(n, parent *inode, name string) {
	n.moved = n.moved || n.parent != nil && (n.parent != parent || n.name != name)
	if n.parent != nil && n.parent.children[n.name] == n {
		delete(n.parent.children, n.name)
	}
	if n.parent, n.name = parent, name; parent == nil || name == "" {
		return
	} else if parent.children == nil {
		parent.children = map[string]*inode{}
	}
	parent.children[name] = n
}

// removed is for a name that a program here has removed.
func (x *inodes) removed(parent *inode, name string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.unname(parent.children[name])
}

// unname needs mu.
func (x *inodes) unname(n *inode) {
	if n == nil {
		return
	} else if n.opens == 0 && n.attr.Nlink <= 1 {
		x.forgetDisk(n)
	}
	x.place(n, nil, "")
}

// renamed is for a rename that a program here has made.
func (x *inodes) renamed(fromDir *inode, from string, toDir *inode, to string, exchange bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	source, target := fromDir.children[from], toDir.children[to]
	if exchange && target != nil {
		x.place(target, fromDir, from)
	} else if target != source {
		x.unname(target)
	}
	if source != nil {
		x.place(source, toDir, to)
	}
}

// forget takes back so many lookups.
func (x *inodes) forget(id, lookups uint64) {
	x.mu.Lock()
	defer x.mu.Unlock()
	n := x.byID[id]
	if n == nil || id == fuse.FUSE_ROOT_ID {
		return
	} else if n.lookups -= min(lookups, n.lookups); n.lookups > 0 {
		return
	}
	delete(x.byID, id)
	x.forgetDisk(n)
	if n.parent != nil && n.parent.children[n.name] == n {
		delete(n.parent.children, n.name)
		if n.kind == version {
			n.parent.forgotten = n
		}
	}
	if n.kind == directory && n.file != nil {
		n.file.Close()
		n.file = nil
		x.spareDirs++
	}
}

// anchor opens a directory, so that a program in it follows when any node renames it.
func (x *inodes) anchor(n *inode, path string) {
	if v := x.view(n); v.kind != directory || v.file != nil {
		return
	}
	file, err := openFile(path, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return
	}
	d, _ := describeFile(file)
	x.mu.Lock()
	defer x.mu.Unlock()
	if n.file != nil || n.disk != d.disk || x.spareDirs == 0 {
		file.Close()
		return
	}
	n.file = file
	x.spareDirs--
}

// openFile does not offer the file to Go's poller, as os.OpenFile would.
func openFile(path string, flags int, mode uint32) (*os.File, error) {
	fd, err := unix.Open(path, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC|unix.O_NOCTTY, mode)
	if err != nil {
		return nil, err
	} else if flags&unix.O_NONBLOCK != 0 {
		// That was in case of a FIFO.
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, 0)
	}
	return os.NewFile(uintptr(fd), path), nil
}

// pathOfFile returns nothing for a file that has lost the name by which it was opened.
func pathOfFile(file *os.File) (path string) {
	_ = withFD(file, func(fd int) (err error) {
		var opened unix.Stat_t
		if path, _ = os.Readlink(disk.PathOf(fd)); strings.HasSuffix(path, " (deleted)") &&
			(unix.Fstat(fd, &opened) != nil || !hasNumber(path, opened.Ino)) {
			path = ""
		}
		return nil
	})
	return path
}

// path returns where an inode is in the managed directory, or errStale.
func (x *inodes) path(n *inode) (string, error) {
	if n == nil {
		return "", errStale
	} else if n.id == fuse.FUSE_ROOT_ID {
		return x.root, nil
	}
	v := x.view(n)
	anchor := v.anchor()
	if anchor != nil {
		if path := pathOfFile(anchor); path != "" {
			if _, inside := settings.Below(x.root, path); inside {
				return path, nil
			}
		}
	}
	path, err := x.path(v.parent)
	if err != nil {
		return "", err
	}
	path += "/" + v.name
	// Another directory or file may have come in its place.
	if (anchor != nil || v.kind == directory || v.kind == onDisk && v.moved) && !hasNumber(path, v.disk) {
		return "", errStale
	}
	return path, nil
}

// anchor returns a descriptor that follows the inode's renames, if there is one. It is for a view.
func (n *inode) anchor() *os.File {
	switch {
	case n.kind == version:
		return nil
	case n.file == nil && n.writing != nil:
		return n.writing.anyFile()
	}
	return n.file
}

// fill answers a request that has counted a lookup of the inode.
func (x *inodes) fill(n *inode, d *description, out *fuse.EntryOut) {
	out.NodeId, out.Attr = n.id, d.attr
	out.Ino = n.number
	switch x.view(n).kind {
	case originDir:
		out.SetEntryTimeout(forGood)
	case version:
		out.SetAttrTimeout(forGood)
	}
}
