// Package client publishes, fetches and reads a DYAD group's files from Go.
//
// A [Client] talks to its node's service, which "dyad start" starts. It takes
// its directories and settings from the DYAD_* variables, or where they name no
// directory, from the service. Each method takes a name, which is a path
// relative to those directories, or an absolute path inside one.
//
// [Client.Fetch] brings a whole file to this node. [Client.Open] moves only the
// ranges that are read, all from one version; with [WithTransport] they come
// straight from the file's owner. Errors match the [syscall.Errno] that a
// system call would give, and so [io/fs.ErrNotExist] and its kin.
package client

import (
	"context"
	"errors"
	"io/fs"
	"sync"

	"dyad/internal/local"
	"dyad/internal/settings"
)

// maxIdle bounds the connections that are kept between calls.
const maxIdle = 16

var (
	// ErrNoService means that no service runs on this node.
	ErrNoService = local.ErrNoService
	// ErrUnmanaged means that a path lies outside the directories that the call needs.
	ErrUnmanaged = errors.New("not in a managed directory: see DYAD_PATH_PRODUCER and DYAD_PATH_CONSUMER")
)

// ServiceError is a failure that the service reported, or a call that
// DYAD_TIMEOUT ended. Its Text names the path, the cause and what to do; an
// error that a plain system call would give too has only its Errno.
type ServiceError = local.Error

// Client is safe for concurrent use. A call that waits holds up no other.
type Client struct {
	*options
	env                settings.Env
	service            Service
	producer, consumer string
	namespace          string
	// actsFor is the process of a Door.
	actsFor int
	direct  *directReader // nil without a transport

	closed context.Context
	cancel context.CancelFunc

	mu   sync.Mutex
	idle []*local.Conn
}

// Producer returns the directory in which the client publishes, or "".
func (c *Client) Producer() string { return c.producer }

// Consumer returns the directory into which the client fetches, or "".
func (c *Client) Consumer() string { return c.consumer }

// Environ returns the client's variables, with its directories filled in and
// made real. A child process that gets them manages the same files.
func (c *Client) Environ() []string { return c.env.List() }

// Close ends the calls in progress. They and later ones fail with [fs.ErrClosed].
func (c *Client) Close() error {
	c.cancel()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, conn := range c.idle {
		conn.Close()
	}
	c.idle = nil
	if c.direct != nil {
		return c.direct.transport.Close()
	}
	return nil
}

// call makes one request, and passes its last frame to onDone.
func (c *Client) call(ctx context.Context, req local.Request, onData, onDone func(local.Reply) error) error {
	return c.withConn(ctx, func(ctx context.Context, conn *local.Conn) error {
		reply, err := conn.Call(ctx, req, onData)
		if err == nil && onDone != nil {
			return onDone(reply)
		}
		return err
	})
}

// collect makes one request, and joins its DATA frames.
func (c *Client) collect(ctx context.Context, req local.Request) (data []byte, done local.Reply, err error) {
	err = c.withConn(ctx, func(ctx context.Context, conn *local.Conn) (err error) {
		data, done, err = conn.Collect(ctx, req)
		return err
	})
	return data, done, err
}

func (c *Client) withConn(ctx context.Context, use func(context.Context, *local.Conn) error) error {
	conn, err := c.take()
	if err != nil {
		return err
	}
	defer c.keep(conn)
	return c.untilClosed(ctx, func(ctx context.Context) error { return use(ctx, conn) })
}

// untilClosed runs work with a context that [Client.Close] cancels.
func (c *Client) untilClosed(ctx context.Context, work func(context.Context) error) error {
	if c.closed.Err() != nil {
		return fs.ErrClosed
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.closed, cancel)()
	err := work(ctx)
	if err != nil && c.closed.Err() != nil {
		return fs.ErrClosed
	}
	return err
}

func (c *Client) take() (*local.Conn, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed.Err() != nil {
		return nil, fs.ErrClosed
	}
	if last := len(c.idle) - 1; last >= 0 {
		conn := c.idle[last]
		c.idle = c.idle[:last]
		return conn, nil
	}
	conn, err := c.newConn(c.env)
	if err == nil {
		conn.ActsFor = c.actsFor
	}
	return conn, err
}

func (c *Client) keep(conn *local.Conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed.Err() != nil || len(c.idle) == maxIdle {
		conn.Close()
		return
	}
	c.idle = append(c.idle, conn)
}
