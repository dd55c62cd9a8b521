package client

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"sync/atomic"
	"syscall"

	"dyad/internal/local"
)

// File reads one version of a file, moving only the bytes that are asked for.
// Once that version can no longer be had, reads fail with [syscall.ESTALE].
// ReadAt is safe for concurrent use; Read and Seek are not.
type File struct {
	ctx    context.Context
	client *Client
	name   string
	path   string
	info   Info
	cursor *io.SectionReader
	// unpublished is a local file. It has no version, so a descriptor pins it.
	unpublished *os.File
	closed      atomic.Bool
}

// Open waits for a file as the system call would, and pins its newest version.
// ctx governs the File's reads too.
func (c *Client) Open(ctx context.Context, name string) (*File, error) {
	// A read of no bytes is the wait.
	if _, err := c.callAt(ctx, name, request{Request: local.Request{Op: local.OpRead}}); err != nil {
		return nil, failed("open", name, err)
	}
	info, path, err := c.locate(ctx, name, false)
	if err != nil {
		return nil, failed("open", name, err)
	}
	return c.newFile(ctx, name, path, info)
}

func (c *Client) newFile(ctx context.Context, name, path string, info Info) (*File, error) {
	if info.IsDir() {
		return nil, failed("open", name, syscall.EISDIR)
	}
	f := &File{ctx: ctx, client: c, name: name, path: path, info: info}
	if info.Version() == 0 {
		var err error
		// One that is not here is the origin's, which does not change.
		if f.unpublished, err = os.Open(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	f.cursor = io.NewSectionReader(f, 0, info.Size())
	return f, nil
}

// ReadAt implements [io.ReaderAt].
func (f *File) ReadAt(p []byte, offset int64) (int, error) {
	switch {
	case f.closed.Load():
		return 0, failed("read", f.name, fs.ErrClosed)
	case offset < 0:
		return 0, failed("read", f.name, syscall.EINVAL)
	case f.unpublished != nil:
		return f.unpublished.ReadAt(p, offset)
	}
	inside := p[:min(int64(len(p)), max(0, f.info.Size()-offset))]
	if len(inside) > 0 && !f.client.direct.read(f, inside, offset) {
		if err := f.readThroughService(inside, offset); err != nil {
			return 0, failed("read", f.name, err)
		}
	}
	if len(inside) < len(p) {
		return len(inside), io.EOF
	}
	return len(p), nil
}

func (f *File) readThroughService(p []byte, offset int64) error {
	req := local.Request{Op: local.OpRead, Path: f.path, A: offset, B: int64(len(p)), Version: f.info.Version()}
	return f.client.call(f.ctx, req, func(data local.Reply) error {
		if data.Value < 0 || data.Value > int64(len(p)-len(data.Payload)) {
			return syscall.EPROTO
		}
		copy(p[data.Value:], data.Payload)
		return nil
	}, func(done local.Reply) error {
		if done.Value != int64(len(p)) {
			return syscall.ESTALE
		}
		return nil
	})
}

// Read implements [io.Reader].
func (f *File) Read(p []byte) (int, error) { return f.cursor.Read(p) }

// Seek implements [io.Seeker].
func (f *File) Seek(offset int64, whence int) (int64, error) { return f.cursor.Seek(offset, whence) }

// Size is the length of the version that was opened.
func (f *File) Size() int64 { return f.info.Size() }

// Stat returns the [Info] of the version that was opened.
func (f *File) Stat() (fs.FileInfo, error) { return f.info, nil }

// Close makes later reads fail.
func (f *File) Close() error {
	if f.closed.Swap(true) {
		return failed("close", f.name, fs.ErrClosed)
	}
	if f.unpublished != nil {
		return f.unpublished.Close()
	}
	return nil
}
