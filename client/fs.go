package client

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"syscall"

	"dyad/internal/local"
)

// FS returns the group's names as a read-only file system, governed by ctx.
// Callers of an [fs.FS] probe for files, so it waits only where [Client.Stat]
// does. Its files are of type [*File]. It is also an [fs.StatFS], an
// [fs.ReadDirFS], an [fs.ReadLinkFS] and an [fs.GlobFS] that reports failures.
func (c *Client) FS(ctx context.Context) fs.FS { return fileSystem{ctx, c} }

type fileSystem struct {
	ctx    context.Context
	client *Client
}

func checkName(op, name string) error {
	if !fs.ValidPath(name) {
		return failed(op, name, fs.ErrInvalid)
	}
	return nil
}

func (s fileSystem) Open(name string) (fs.File, error) {
	if err := checkName("open", name); err != nil {
		return nil, err
	}
	info, path, err := s.client.locate(s.ctx, name, false)
	if err != nil {
		return nil, failed("open", name, err)
	}
	if info.IsDir() {
		return &directory{system: s, name: name, info: info}, nil
	}
	file, err := s.client.newFile(s.ctx, name, path, info)
	if err != nil {
		return nil, err
	}
	return file, nil
}

func (s fileSystem) Stat(name string) (fs.FileInfo, error) {
	if err := checkName("stat", name); err != nil {
		return nil, err
	}
	info, err := s.client.Stat(s.ctx, name)
	if err != nil {
		return nil, err
	}
	return info, nil
}

func (s fileSystem) Lstat(name string) (fs.FileInfo, error) {
	if err := checkName("lstat", name); err != nil {
		return nil, err
	}
	return s.client.lstat(s.ctx, name)
}

func (s fileSystem) ReadLink(name string) (string, error) {
	if err := checkName("readlink", name); err != nil {
		return "", err
	}
	// STAT puts a published link on the disk.
	path, err := s.client.callAt(s.ctx, name, request{Request: local.Request{Op: local.OpStat}, keepLink: true})
	if err != nil {
		return "", failed("readlink", name, err)
	}
	return os.Readlink(path)
}

func (s fileSystem) ReadDir(name string) ([]fs.DirEntry, error) {
	if err := checkName("readdir", name); err != nil {
		return nil, err
	}
	return s.client.List(s.ctx, name)
}

// Glob is here because [fs.Glob] takes every failure for "no match".
func (s fileSystem) Glob(pattern string) ([]string, error) {
	watched := &failureWatch{system: s}
	matches, err := fs.Glob(watched, pattern)
	if watched.failure != nil {
		return nil, watched.failure
	}
	return matches, err
}

// failureWatch keeps the first error that does not mean "absent", and makes no
// call after it.
type failureWatch struct {
	system  fileSystem
	failure error
}

func watch[T any](w *failureWatch, call func(string) (T, error), name string) (result T, err error) {
	if w.failure != nil {
		return result, w.failure
	}
	result, err = call(name)
	for _, absent := range []error{nil, fs.ErrNotExist, fs.ErrInvalid, syscall.ENOTDIR, syscall.ELOOP, ErrUnmanaged} {
		if errors.Is(err, absent) {
			return result, err
		}
	}
	w.failure = err
	return result, err
}

func (w *failureWatch) Open(name string) (fs.File, error)     { return watch(w, w.system.Open, name) }
func (w *failureWatch) Stat(name string) (fs.FileInfo, error) { return watch(w, w.system.Stat, name) }
func (w *failureWatch) ReadDir(name string) ([]fs.DirEntry, error) {
	return watch(w, w.system.ReadDir, name)
}

// directory is an open directory, which is listed when it is first read.
type directory struct {
	system fileSystem
	name   string
	info   Info
	unread []fs.DirEntry // nil until listed
}

func (d *directory) Stat() (fs.FileInfo, error) { return d.info, nil }
func (d *directory) Read([]byte) (int, error)   { return 0, failed("read", d.name, syscall.EISDIR) }
func (d *directory) Close() error               { return nil }

func (d *directory) ReadDir(count int) (entries []fs.DirEntry, err error) {
	if d.unread == nil {
		if d.unread, err = d.system.ReadDir(d.name); err != nil {
			return nil, err
		}
	}
	if count > 0 && len(d.unread) == 0 {
		return nil, io.EOF
	}
	if count <= 0 || count > len(d.unread) {
		count = len(d.unread)
	}
	entries, d.unread = d.unread[:count:count], d.unread[count:]
	return entries, nil
}
