package client

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"dyad/catalog"
	"dyad/dtl"
	"dyad/internal/local"
	"dyad/internal/settings"
)

const (
	producerVariable = "DYAD_PATH_PRODUCER"
	consumerVariable = "DYAD_PATH_CONSUMER"
)

// An Option changes how [Dial] connects.
type Option func(*options)

type options struct {
	environ       []string
	notice        func(string)
	backend       *dtl.Backend
	config        dtl.Config
	start         Starter
	patience      time.Duration
	stateDir      string
	noDirectories bool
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

// A Starter starts the service of a Flux rank that has none. With joinOnly it
// may only add the rank to a group that runs, and otherwise returns [ErrNoService].
type Starter func(ctx context.Context, joinOnly bool) error

// WithStarter replaces the way that [Dial] starts a service. With nil it starts none.
func WithStarter(start Starter) Option {
	return func(o *options) { o.start = start }
}

// WithPatience sets how long a call waits for a service that died to come
// back. The default is 30 s.
func WithPatience(patience time.Duration) Option {
	return func(o *options) { o.patience = patience }
}

// WithStateDir connects to the service that has the given state directory,
// whichever the variables lead to. It starts none.
func WithStateDir(dir string) Option {
	return func(o *options) { o.stateDir = dir }
}

// WithoutDirectories makes a client that manages no files, for a program that
// only asks about the service or the group.
func WithoutDirectories() Option {
	return func(o *options) { o.noDirectories = true }
}

// Dial connects to this node's service, which checks the settings. Inside Flux
// it starts one if need be, with the dyad command on the PATH. ctx governs only
// the connecting.
func Dial(ctx context.Context, with ...Option) (*Client, error) {
	o := &options{environ: os.Environ(), patience: local.RestartPatience}
	o.notice = func(line string) { fmt.Fprintln(os.Stderr, "dyad:", line) }
	o.start = o.runStartCommand
	for _, option := range with {
		option(o)
	}
	c := &Client{options: o, env: settings.FromList(o.environ)}
	c.closed, c.cancel = context.WithCancel(context.Background())
	if err := c.open(ctx); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Client) open(ctx context.Context) (err error) {
	if c.noDirectories {
		delete(c.env, producerVariable)
		delete(c.env, consumerVariable)
	}
	// Made real now, they stay the same when the process changes its directory.
	for _, key := range []string{producerVariable, consumerVariable, "DYAD_PATH_ORIGIN"} {
		if c.env[key] == "" {
			continue
		}
		if c.env[key], err = settings.RealPath(c.env[key]); err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
	}
	named := c.env[producerVariable]+c.env[consumerVariable] != ""
	conn, err := c.greet(ctx)
	if errors.Is(err, ErrNoService) && c.mayStart() {
		// A service that starts a new group would have no directories to lend.
		if err = c.startService(ctx, !named); err == nil {
			conn, err = c.greet(ctx)
		}
	}
	if err != nil {
		return err
	}
	c.service = Service{conn.Service["DYAD_NODE"], conn.Service[producerVariable], conn.Service[consumerVariable], conn.Service["DYAD_POSIX"] == "true"}
	c.namespace = cmp.Or(c.env["DYAD_KVS_NAMESPACE"], conn.Service["DYAD_KVS_NAMESPACE"], catalog.DefaultNamespace)
	if named || c.noDirectories {
		c.keep(conn)
	} else {
		// The next connection tells the service of these directories.
		conn.Close()
		c.env[producerVariable], c.env[consumerVariable] = c.service.Producer, c.service.Consumer
		c.env = settings.FromList(c.env.List())
	}
	c.producer, c.consumer = c.env[producerVariable], c.env[consumerVariable]
	if c.backend != nil {
		c.direct, err = newDirectReader(c, *c.backend, c.config)
	}
	return err
}

func (c *Client) greet(ctx context.Context) (*local.Conn, error) {
	conn, err := c.newConn(c.env)
	if err == nil {
		_, err = conn.Call(ctx, local.Request{}, nil)
	}
	return conn, err
}

func (o *options) newConn(env settings.Env) (conn *local.Conn, err error) {
	if o.stateDir != "" {
		conn, err = local.NewConnIn(o.stateDir, env)
	} else {
		conn, err = local.NewConn(env)
	}
	if err == nil {
		conn.Notice, conn.Patience = o.notice, o.patience
	}
	return conn, err
}

func (c *Client) mayStart() bool {
	place, err := settings.Locate(c.env)
	return err == nil && place.FluxURI+place.RemoteFlux != "" && c.start != nil && c.stateDir == ""
}

// startService leaves a start that outlasts DYAD_TIMEOUT to finish by itself.
func (c *Client) startService(ctx context.Context, joinOnly bool) error {
	ended := make(chan error, 1)
	go func() { ended <- c.start(ctx, joinOnly) }()
	var expired <-chan time.Time
	timeout, _ := settings.Get(c.env, "DYAD_TIMEOUT", settings.Duration)
	if timeout > 0 {
		expired = time.After(timeout)
	}
	select {
	case err := <-ended:
		return err
	case <-expired:
		return local.TimedOut(timeout, "", "has not started yet; run `dyad start` beforehand")
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (o *options) runStartCommand(ctx context.Context, joinOnly bool) error {
	demand := "--on-demand=start"
	if joinOnly {
		demand = "--on-demand=join"
	}
	start := exec.CommandContext(ctx, "dyad", "start", demand, "--mode=auto")
	start.Env = append(os.Environ(), o.environ...)
	said, err := start.CombinedOutput()
	switch {
	case err == nil:
		return nil
	case bytes.Contains(said, []byte(ErrNoService.Error())):
		return ErrNoService
	}
	return fmt.Errorf("%w (dyad start: %w: %s)", ErrNoService, err, said)
}
