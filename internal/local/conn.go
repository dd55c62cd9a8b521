package local

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"dyad/internal/settings"
)

// RestartPatience is how long a program waits for a service that went away.
const RestartPatience = 30 * time.Second

// ErrNoService means that no service runs on this node.
var ErrNoService = errors.New("no service is running on this node: start one with `dyad start DIR`")

// Error is a failure that the service reported.
type Error struct {
	Errno syscall.Errno
	// Text names the path, the cause and what to do. A plain error has none.
	Text string
}

func (e *Error) Error() string {
	if e.Text == "" {
		return e.Errno.Error()
	}
	return e.Text
}

func (e *Error) Unwrap() error { return e.Errno }

// Conn is a connection to the node's service, for one call at a time.
type Conn struct {
	// Service holds the answer to HELLO.
	Service settings.Env
	// Notice, if set, receives the lines that the service wants printed.
	Notice func(line string)
	// Patience is how long a call waits for a service that died.
	Patience time.Duration

	socket  string
	hello   []byte
	conn    *net.UnixConn
	reader  *bufio.Reader
	scratch []byte
}

// NewConn prepares a connection for a program with the given variables. The
// first call makes it.
func NewConn(env settings.Env) (*Conn, error) {
	place, err := settings.Locate(env)
	if err != nil {
		return nil, err
	}
	hello, err := env.Hello()
	return &Conn{socket: place.Socket(), hello: JoinStrings(hello), Patience: RestartPatience}, err
}

// NewConnAt prepares a connection, with no settings, to the service that has
// the given state directory.
func NewConnAt(stateDir string) *Conn {
	return &Conn{socket: settings.Place{StateDir: stateDir}.Socket(), Patience: RestartPatience}
}

// Dial connects to the service. Where env names neither directory, the
// service's own are used; the second result is env with those filled in.
func Dial(ctx context.Context, env settings.Env) (*Conn, settings.Env, error) {
	c, err := NewConn(env)
	if err == nil {
		_, err = c.Call(ctx, Request{}, nil)
	}
	if err != nil || env["DYAD_PATH_PRODUCER"] != "" || env["DYAD_PATH_CONSUMER"] != "" {
		return c, env, err
	}
	c.Close()
	env = maps.Clone(env)
	for _, key := range []string{"DYAD_PATH_PRODUCER", "DYAD_PATH_CONSUMER"} {
		if dir := c.Service[key]; dir != "" {
			env[key] = dir
		}
	}
	service := c.Service
	if c, err = NewConn(env); err == nil {
		c.Service = service
	}
	return c, env, err
}

// Call sends a request and returns its last frame, whose payload lasts until
// the next call. DATA frames go to onData. If the service restarts, the
// request is repeated, and so are its frames. A request without an Op only
// connects. The service's own failures are of type *Error.
func (c *Conn) Call(ctx context.Context, req Request, onData func(Reply) error) (Reply, error) {
	if len(req.Path) >= unix.PathMax {
		return Reply{}, &Error{Errno: unix.ENAMETOOLONG}
	}
	if len(req.Path)+len(req.Rest) > MaxPayload {
		return Reply{}, &Error{Errno: unix.E2BIG}
	}
	var lostAt time.Time
	for {
		reply, err := c.try(ctx, req, onData)
		var lost lostError
		if !errors.As(err, &lost) {
			return reply, err
		}
		if lostAt.IsZero() || lost.after > time.Second {
			lostAt = time.Now()
		}
		if time.Since(lostAt) >= c.Patience {
			return Reply{}, fmt.Errorf("%w (the last one died: %w)", ErrNoService, lost.cause)
		}
		select {
		case <-ctx.Done():
			return Reply{}, ctx.Err()
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// lostError marks a service that is worth waiting for.
type lostError struct {
	cause error
	after time.Duration
}

func (e lostError) Error() string { return e.cause.Error() }

func (c *Conn) try(ctx context.Context, req Request, onData func(Reply) error) (Reply, error) {
	if err := ctx.Err(); err != nil {
		return Reply{}, err
	}
	if c.conn == nil {
		if err := c.connect(ctx); err != nil {
			c.Close()
			return Reply{}, err
		}
	}
	if req.Op == 0 {
		return Reply{}, nil
	}
	return c.exchange(ctx, req, onData)
}

func (c *Conn) connect(ctx context.Context) error {
	err := WithShortPath(c.socket, func(path string) (err error) {
		c.conn, err = net.DialUnix("unix", nil, &net.UnixAddr{Name: path, Net: "unix"})
		return err
	})
	switch {
	case errors.Is(err, unix.ENOENT):
		return ErrNoService
	case errors.Is(err, unix.ECONNREFUSED), errors.Is(err, unix.EAGAIN):
		return lostError{cause: unix.ECONNREFUSED}
	case err != nil:
		return err
	}
	if _, err := SameUser(c.conn); err != nil {
		return fmt.Errorf("%s: %w", c.socket, err)
	}
	c.reader = bufio.NewReader(c.conn)
	reply, err := c.exchange(ctx, Request{Op: OpHello, A: Version, Rest: c.hello}, nil)
	if err == nil {
		c.Service = settings.FromList(SplitStrings(reply.Payload))
	}
	return err
}

func (c *Conn) exchange(ctx context.Context, req Request, onData func(Reply) error) (Reply, error) {
	conn, began := c.conn, time.Now()
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	defer func() {
		if !stop() {
			c.Close()
		}
	}()
	c.scratch = req.Append(c.scratch[:0])
	_, err := conn.Write(c.scratch)
	for err == nil {
		var reply Reply
		if reply, err = c.readFrame(); err != nil {
			break
		}
		switch {
		case reply.Kind == Done && reply.Errno != 0:
			return reply, &Error{Errno: reply.Errno, Text: string(reply.Payload)}
		case reply.Kind == Done:
			return reply, nil
		case reply.Kind == Notice && c.Notice != nil:
			c.Notice(string(reply.Payload))
		case reply.Kind == Data && onData != nil:
			if err := onData(reply); err != nil {
				c.Close()
				return Reply{}, err
			}
		}
	}
	c.Close()
	if ctx.Err() != nil {
		return Reply{}, ctx.Err()
	}
	return Reply{}, lostError{err, time.Since(began)}
}

func (c *Conn) readFrame() (Reply, error) {
	var header [ReplyHeader]byte
	if _, err := io.ReadFull(c.reader, header[:]); err != nil {
		return Reply{}, err
	}
	reply, length, err := parseReplyHeader(header[:])
	if err != nil {
		return Reply{}, err
	}
	if cap(c.scratch) < length {
		c.scratch = make([]byte, length)
	}
	reply.Payload = c.scratch[:length]
	_, err = io.ReadFull(c.reader, reply.Payload)
	return reply, err
}

// Close drops the connection. A later call makes a new one.
func (c *Conn) Close() {
	if c.conn != nil {
		c.conn.Close()
		c.conn = nil
	}
}

// SameUser returns the pid at the other end, if that process is this user's.
func SameUser(conn *net.UnixConn) (pid int, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var cred *unix.Ucred
	if controlErr := raw.Control(func(fd uintptr) {
		cred, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	}); controlErr != nil || err != nil {
		return 0, errors.Join(controlErr, err)
	}
	if int(cred.Uid) != os.Geteuid() {
		return 0, fmt.Errorf("the other end belongs to user %d", cred.Uid)
	}
	return int(cred.Pid), nil
}

// WithShortPath calls use with a spelling of a socket's path that fits sun_path.
func WithShortPath(path string, use func(string) error) error {
	if len(path) < len(unix.RawSockaddrUnix{}.Path) {
		return use(path)
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path)))
}

// JoinStrings ends each string with NUL.
func JoinStrings(list []string) []byte {
	var b []byte
	for _, s := range list {
		b = append(append(b, s...), 0)
	}
	return b
}

// SplitStrings undoes JoinStrings, leaving out empty strings.
func SplitStrings(b []byte) []string {
	return strings.FieldsFunc(string(b), func(r rune) bool { return r == 0 })
}
