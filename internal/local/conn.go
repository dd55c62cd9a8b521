package local

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"dyad/internal/retry"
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
	// ActsFor is the process whose calls a mount makes on this connection, or zero.
	ActsFor int

	socket   string
	deadline deadline
	hello    []byte
	conn     *net.UnixConn
	stream   *stream
	reader   *bufio.Reader
	scratch  []byte
}

// NewConn prepares a connection for a program with the given variables. The
// first call makes it.
func NewConn(env settings.Env) (*Conn, error) {
	place, err := settings.Locate(env)
	if err != nil {
		return nil, err
	}
	return NewConnIn(place.StateDir, env)
}

// NewConnIn is [NewConn] for the service that has the given state directory.
func NewConnIn(stateDir string, env settings.Env) (*Conn, error) {
	hello, err := env.Hello()
	c := &Conn{socket: settings.Place{StateDir: stateDir}.Socket(), hello: JoinStrings(hello), Patience: RestartPatience}
	// The service rejects a bad value.
	c.deadline.timeout, _ = settings.Get(env, "DYAD_TIMEOUT", settings.Duration)
	return c, err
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
// connects. The service's own failures, and a timeout, are of type *Error.
func (c *Conn) Call(ctx context.Context, req Request, onData func(Reply) error) (Reply, error) {
	return c.call(ctx, req, onData, func() {})
}

// Collect is [Conn.Call] for a result that is all its DATA frames joined.
func (c *Conn) Collect(ctx context.Context, req Request) (data []byte, done Reply, err error) {
	done, err = c.call(ctx, req, func(frame Reply) error {
		data = append(data, frame.Payload...)
		return nil
	}, func() { data = nil })
	return data, done, err
}

func (c *Conn) call(ctx context.Context, req Request, onData func(Reply) error, onRepeat func()) (Reply, error) {
	if len(req.Path) >= unix.PathMax {
		return Reply{}, &Error{Errno: unix.ENAMETOOLONG}
	}
	if len(req.Path)+len(req.Rest) > MaxPayload {
		return Reply{}, &Error{Errno: unix.E2BIG}
	}
	c.deadline.renew()
	var lostAt time.Time
	var pauses retry.Backoff
	for {
		reply, err := c.try(ctx, req, onData)
		var lost lostError
		if errors.Is(err, errSilent) {
			return Reply{}, TimedOut(c.deadline.timeout, req.Path,
				"does not answer; if it is stopped, continue it, or else run `dyad stop --here` and `dyad start`")
		} else if !errors.As(err, &lost) {
			return reply, err
		}
		// A service that stayed up for a second had come back: this outage is a new one.
		if lostAt.IsZero() || lost.after > time.Second {
			lostAt, pauses = time.Now(), retry.New(2*time.Millisecond, 100*time.Millisecond)
		}
		switch {
		case c.deadline.passed() && errors.Is(lost.cause, errNotAccepting):
			return Reply{}, TimedOut(c.deadline.timeout, req.Path, "accepts no connection; run `dyad doctor`")
		case c.deadline.passed():
			return Reply{}, TimedOut(c.deadline.timeout, req.Path, "went away and has not come back; run `dyad start`")
		case time.Since(lostAt) >= c.Patience:
			return Reply{}, fmt.Errorf("%w (the last one died: %w)", ErrNoService, lost.cause)
		}
		if pauses.Pause(ctx) != nil {
			return Reply{}, ctx.Err()
		}
		onRepeat()
	}
}

// errNotAccepting means that the service's queue of new connections is full.
var errNotAccepting = fmt.Errorf("%w", unix.ECONNREFUSED)

// lostError is a failure after which the service may come back.
type lostError struct {
	cause error
	// after is how long the request had been with the service.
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
	var err error
	c.conn, err = DialSocket(c.socket)
	switch {
	case errors.Is(err, unix.ENOENT):
		return ErrNoService
	case errors.Is(err, unix.ECONNREFUSED):
		return lostError{cause: unix.ECONNREFUSED}
	case errors.Is(err, unix.EAGAIN):
		return lostError{cause: errNotAccepting}
	case err != nil:
		return err
	}
	if _, err := SameUser(c.conn); err != nil {
		return fmt.Errorf("%s: %w", c.socket, err)
	}
	c.stream = &stream{conn: c.conn, socket: c.socket, deadline: &c.deadline, lingers: c.ActsFor != 0}
	c.reader = bufio.NewReader(c.stream)
	reply, err := c.exchange(ctx, Request{Op: OpHello, A: Version, B: NewestVersion, Version: uint64(c.ActsFor), Rest: c.hello}, nil)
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
	c.stream.ctx, c.stream.wantsFile = ctx, req.Op == OpFollow || req.Flags.Has(TakesFile)
	_, err := c.stream.Write(c.scratch)
	for err == nil {
		var reply Reply
		if reply, err = c.readFrame(); err != nil {
			break
		}
		if reply.Kind == Data {
			c.deadline.renew()
		}
		switch {
		case reply.Kind == Done && reply.Errno != 0:
			return reply, &Error{Errno: reply.Errno, Text: string(reply.Payload)}
		case reply.Kind == Done && reply.Outcome&(Stream|Lent) != 0 && c.stream.file == nil:
			return reply, &Error{Errno: unix.EMFILE, Text: "no descriptor is free; raise `ulimit -n`"}
		case reply.Kind == Done:
			reply.File, c.stream.file = c.stream.file, nil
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
	} else if errors.Is(err, errSilent) || errors.Is(err, unix.EPROTO) {
		return Reply{}, err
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
