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
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"sync"

	"dyad/catalog"
	"dyad/dtl"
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

// Client is safe for concurrent use. A call that waits holds up no other.
type Client struct {
	env                settings.Env
	producer, consumer string
	namespace          string
	notice             func(string)
	direct             *directReader // nil without a transport

	closed context.Context
	cancel context.CancelFunc

	mu   sync.Mutex
	idle []*local.Conn
}

// An Option changes how [Dial] connects.
type Option func(*options)

type options struct {
	environ []string
	notice  func(string)
	backend *dtl.Backend
	config  dtl.Config
}

// WithEnviron uses the given KEY=VALUE strings in place of the process's
// environment. Of two with one key, the later counts.
func WithEnviron(environ []string) Option {
	return func(o *options) { o.environ = environ }
}

// WithNotices receives the lines that would go to standard error, such as
// what a long wait is for. It may be called from several goroutines at once.
func WithNotices(notice func(line string)) Option {
	return func(o *options) { o.notice = notice }
}

// WithTransport opens a transport of the client's own, over which a [File]
// reads from its owner with no hop through this node's service. The owner must
// run that mode. Where it does not, or cannot be reached, the client says so in
// a notice and reads through the service.
func WithTransport(backend dtl.Backend, config dtl.Config) Option {
	return func(o *options) { o.backend, o.config = &backend, config }
}

// Dial connects to this node's service, which checks the settings. Inside Flux
// it starts one if need be, with the dyad command on the PATH.
func Dial(ctx context.Context, with ...Option) (*Client, error) {
	o := options{environ: os.Environ(), notice: func(line string) { fmt.Fprintln(os.Stderr, "dyad:", line) }}
	for _, option := range with {
		option(&o)
	}
	conn, env, err := dialOrStart(ctx, o.environ)
	if err != nil {
		return nil, err
	}
	conn.Notice = o.notice
	c := &Client{env: env, notice: o.notice, idle: []*local.Conn{conn}}
	c.namespace = cmp.Or(env["DYAD_KVS_NAMESPACE"], conn.Service["DYAD_KVS_NAMESPACE"], catalog.DefaultNamespace)
	c.closed, c.cancel = context.WithCancel(context.Background())
	if c.producer, err = c.fixDirectory("DYAD_PATH_PRODUCER"); err == nil {
		c.consumer, err = c.fixDirectory("DYAD_PATH_CONSUMER")
	}
	if err == nil && o.backend != nil {
		c.direct, err = newDirectReader(c, *o.backend, o.config)
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func dialOrStart(ctx context.Context, environ []string) (*local.Conn, settings.Env, error) {
	env := settings.FromList(environ)
	conn, filled, err := local.Dial(ctx, env)
	place, _ := settings.Locate(env)
	if !errors.Is(err, ErrNoService) || place.FluxURI+place.RemoteFlux == "" {
		return conn, filled, err
	}
	demand := "--on-demand=start"
	// A service that starts a new group would have no directories to lend.
	if env["DYAD_PATH_PRODUCER"]+env["DYAD_PATH_CONSUMER"] == "" {
		demand = "--on-demand=join"
	}
	start := exec.CommandContext(ctx, "dyad", "start", demand, "--mode=auto")
	start.Env = append(os.Environ(), environ...)
	if said, failure := start.CombinedOutput(); bytes.Contains(said, []byte(ErrNoService.Error())) {
		return nil, nil, err
	} else if failure != nil {
		return nil, nil, fmt.Errorf("%w (dyad start: %w: %s)", err, failure, said)
	}
	return local.Dial(ctx, env)
}

// fixDirectory keeps a directory the same when the process changes its own.
func (c *Client) fixDirectory(key string) (dir string, err error) {
	if c.env[key] != "" {
		dir, err = settings.RealPath(c.env[key])
		c.env[key] = dir
	}
	return dir, err
}

// Producer returns the directory in which the client publishes, or "".
func (c *Client) Producer() string { return c.producer }

// Consumer returns the directory into which the client fetches, or "".
func (c *Client) Consumer() string { return c.consumer }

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
	conn, err := c.take()
	if err != nil {
		return err
	}
	defer c.keep(conn)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.closed, cancel)()

	reply, err := conn.Call(ctx, req, onData)
	switch {
	case err != nil && c.closed.Err() != nil:
		return fs.ErrClosed
	case err == nil && onDone != nil:
		return onDone(reply)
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
	conn, err := local.NewConn(c.env)
	if err == nil {
		conn.Notice = c.notice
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
