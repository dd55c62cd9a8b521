package client

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"dyad/internal/local"
)

// Info describes a file or a directory. It is an [fs.FileInfo].
type Info struct {
	name     string
	location local.Location
}

// Name is the last component of the path.
func (i Info) Name() string { return i.name }

// Size is the length in bytes.
func (i Info) Size() int64 { return i.location.Size }

// ModTime is the time of the last change.
func (i Info) ModTime() time.Time { return time.Unix(0, i.location.Mtime) }

// IsDir reports whether this is a directory.
func (i Info) IsDir() bool { return i.Mode().IsDir() }

// Sys returns nil.
func (i Info) Sys() any { return nil }

// Mode holds the type and the permission bits.
func (i Info) Mode() fs.FileMode {
	return typeOf(byte(i.location.Mode&syscall.S_IFMT>>12)) | fs.FileMode(i.location.Mode).Perm()
}

// Version identifies the bytes. It is 0 for a directory or an unpublished file.
func (i Info) Version() uint64 { return i.location.Version }

// Owner is the node that published the file, if one has.
func (i Info) Owner() string { return i.location.Owner }

func typeOf(direntType byte) fs.FileMode {
	switch direntType {
	case syscall.DT_REG:
		return 0
	case syscall.DT_DIR:
		return fs.ModeDir
	case syscall.DT_LNK:
		return fs.ModeSymlink
	}
	return fs.ModeIrregular
}

// Stat describes a file or directory without fetching it. It waits only below
// an --in directory of "dyad run".
func (c *Client) Stat(ctx context.Context, name string) (Info, error) {
	info, _, err := c.locate(ctx, name, false)
	return info, failed("stat", name, err)
}

// Describe is [Client.Stat], but never waits, and describes a link itself.
func (c *Client) Describe(ctx context.Context, name string) (Info, error) {
	info, _, err := c.locateNow(ctx, name, true)
	return info, failed("lstat", name, err)
}

func (c *Client) locate(ctx context.Context, name string, keepLink bool) (info Info, resolved string, err error) {
	// LOCATE would not wait below an --in directory, so a STAT does that first.
	if c.env["DYAD_TASK_IN"] != "" {
		if _, err := c.callAt(ctx, name, request{Request: local.Request{Op: local.OpStat}, keepLink: keepLink}); err != nil {
			return info, "", err
		}
	}
	return c.locateNow(ctx, name, keepLink)
}

func (c *Client) locateNow(ctx context.Context, name string, keepLink bool) (info Info, resolved string, err error) {
	info.name = path.Base(name)
	resolved, err = c.callAt(ctx, name, request{
		Request:  local.Request{Op: local.OpLocate},
		keepLink: keepLink,
		onDone: func(reply local.Reply) (err error) {
			info.location, err = local.ParseLocation(reply.Payload)
			if !keepLink && info.Mode().Type() == fs.ModeSymlink {
				return errAgain
			}
			return err
		},
	})
	return info, resolved, err
}

// List returns what is in a directory, here or published, sorted by name. The
// top directory is ".". ctx also governs the entries' Info methods.
func (c *Client) List(ctx context.Context, dir string) ([]fs.DirEntry, error) {
	types, err := c.listTypes(ctx, dir)
	if err != nil {
		return nil, failed("list", dir, err)
	}
	entries := make([]fs.DirEntry, 0, len(types))
	for _, name := range slices.Sorted(maps.Keys(types)) {
		entries = append(entries, entry{ctx, c, dir + "/" + name, types[name]})
	}
	return entries, nil
}

// Published returns the sorted names that are published in a directory so far,
// as "dyad ls" does. It never waits, and leaves out files that are only local.
func (c *Client) Published(ctx context.Context, dir string) ([]string, error) {
	l, err := c.listPublished(ctx, dir, local.NoWait)
	listed := l.kinds
	if err == nil && len(listed) == 0 {
		err = c.checkDirectory(ctx, dir)
	}
	if err != nil {
		return nil, failed("list", dir, err)
	}
	maps.DeleteFunc(listed, func(_ string, kind byte) bool { return kind == local.Hidden })
	return slices.Sorted(maps.Keys(listed)), nil
}

// listing is the service's: a DT_* type, or Hidden, by name, and the directory on disk that it adds to.
type listing struct {
	kinds map[string]byte
	path  string
	inode uint64
}

func (c *Client) listPublished(ctx context.Context, dir string, flags local.Flags) (l listing, err error) {
	var records []byte
	l.path, err = c.callAt(ctx, dir, request{Request: local.Request{Op: local.OpList, Flags: flags}, joined: &records, onDone: func(done local.Reply) error {
		l.inode = uint64(done.Value)
		return nil
	}})
	if err != nil {
		return l, err
	}
	l.kinds = map[string]byte{}
	return l, local.EachListed(records, func(kind byte, name string) { l.kinds[name] = kind })
}

// readDisk also returns the directory's inode, or 0 if it cannot be opened.
func readDisk(path string) (entries []fs.DirEntry, inode uint64, err error) {
	dir, err := os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil, 0, err
	}
	defer dir.Close()
	info, err := dir.Stat()
	if err != nil {
		return nil, 0, err
	}
	entries, err = dir.ReadDir(0)
	return entries, info.Sys().(*syscall.Stat_t).Ino, err
}

// listBoth returns the service's listing and the disk's, of one directory: a
// rename may put another in its place between the two.
func (c *Client) listBoth(ctx context.Context, dir string) (l listing, onDisk []fs.DirEntry, err error) {
	const maxTries = 20
	seen := map[[2]uint64]bool{}
	for range maxTries {
		if l, err = c.listPublished(ctx, dir, 0); err != nil {
			return l, nil, err
		}
		var inode uint64
		if onDisk, inode, err = readDisk(l.path); l.inode == 0 || l.inode == inode {
			seen = nil
			break
		}
		seen[[2]uint64{l.inode, inode}] = true
	}
	switch {
	// A difference that never changes is no rename: the service has other storage.
	case len(seen) > 1:
		return l, nil, fmt.Errorf("it keeps being renamed: %w", syscall.ESTALE)
	case errors.Is(err, fs.ErrNotExist):
		err = c.checkDirectory(ctx, dir)
	}
	return l, onDisk, err
}

// checkDirectory tells an empty directory from an absent one, which LIST does not.
func (c *Client) checkDirectory(ctx context.Context, dir string) error {
	info, _, err := c.locateNow(ctx, dir, false)
	if err == nil && !info.IsDir() {
		return syscall.ENOTDIR
	}
	return err
}

func (c *Client) listTypes(ctx context.Context, dir string) (map[string]fs.FileMode, error) {
	l, onDisk, err := c.listBoth(ctx, dir)
	if err != nil {
		return nil, err
	}
	types := map[string]fs.FileMode{}
	for _, here := range onDisk {
		if !strings.HasPrefix(here.Name(), local.TempPrefix) {
			types[here.Name()] = here.Type()
		}
	}
	for name, kind := range l.kinds {
		if types[name] = typeOf(kind); kind == local.Hidden {
			delete(types, name)
		}
	}
	return types, nil
}

type entry struct {
	ctx    context.Context
	client *Client
	path   string
	kind   fs.FileMode
}

func (e entry) Name() string      { return path.Base(e.path) }
func (e entry) IsDir() bool       { return e.kind.IsDir() }
func (e entry) Type() fs.FileMode { return e.kind }
func (e entry) String() string    { return fs.FormatDirEntry(e) }

func (e entry) Info() (fs.FileInfo, error) { return e.client.lstat(e.ctx, e.path) }

func (c *Client) lstat(ctx context.Context, name string) (fs.FileInfo, error) {
	info, _, err := c.locate(ctx, name, true)
	if err != nil {
		return nil, failed("lstat", name, err)
	}
	return info, nil
}
