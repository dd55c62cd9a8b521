package client

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"syscall"

	"dyad/internal/local"
)

// Stream waits until a file is published or a writer has begun it, and reads it
// as it is written. The reader gives [io.EOF] only once the file is published,
// with exactly the bytes that it gave. If the writer fails, or changes those bytes,
// it gives an error instead. ctx governs the reads too.
func (c *Client) Stream(ctx context.Context, name string) (io.ReadCloser, error) {
	return c.follow(ctx, name, 0)
}

// Follow is [Client.Stream], but goes on through later appends until the file's directory is sealed.
func (c *Client) Follow(ctx context.Context, name string) (io.ReadCloser, error) {
	return c.follow(ctx, name, local.Append)
}

func (c *Client) follow(ctx context.Context, name string, flags local.Flags) (io.ReadCloser, error) {
	s := &stream{ctx: ctx, client: c, name: name}
	_, err := c.callAt(ctx, name, request{Request: local.Request{Op: local.OpFollow, Flags: flags}, onDone: func(done local.Reply) error {
		s.file = done.File
		return nil
	}})
	if err != nil {
		return nil, failed("follow", name, err)
	}
	end := func() { s.file.Close() }
	s.stops = [...]func() bool{context.AfterFunc(ctx, end), context.AfterFunc(c.closed, end)}
	return s, nil
}

type stream struct {
	ctx    context.Context
	client *Client
	name   string
	file   *os.File
	stops  [2]func() bool
	// err stays, since the kernel reports a failure once and then the end.
	err error
}

func (s *stream) Read(p []byte) (n int, err error) {
	if s.err != nil {
		return 0, s.err
	}
	switch n, err = s.file.Read(p); {
	case err == nil, errors.Is(err, io.EOF):
		return n, err
	case errors.Is(err, syscall.ECONNRESET):
		err = cmp.Or(s.explain(), err)
	case errors.Is(err, fs.ErrClosed):
		err = cmp.Or(s.ctx.Err(), fs.ErrClosed)
	}
	s.err = failed("read", s.name, err)
	return n, s.err
}

func (s *stream) explain() error {
	info, err := s.file.Stat()
	if err != nil {
		return err
	}
	return s.client.call(s.ctx, local.Request{Op: local.OpStreamError, A: int64(info.Sys().(*syscall.Stat_t).Ino)}, nil, nil)
}

func (s *stream) Close() error {
	for _, stop := range s.stops {
		stop()
	}
	return s.file.Close()
}

// StreamFailure is for `dyad run`. It returns why a stream has failed in a program
// that had the marker in DYAD_RUN, or nil.
func (c *Client) StreamFailure(ctx context.Context, marker string) error {
	if _, err := os.Lstat(marker + local.StreamNoteSuffix); err != nil {
		return nil
	}
	return c.call(ctx, local.Request{Op: local.OpStreamError, Rest: []byte(marker)}, nil, nil)
}
