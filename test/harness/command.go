package harness

import (
	"io"
	"slices"
	"testing"
	"time"
)

// Cmd is a command that has not started. Its fields may be changed.
type Cmd struct {
	Args []string
	// Env is the whole environment; later settings win.
	Env   []string
	Dir   string
	Stdin io.Reader
	// Timeout, by default Patience, counts from the start. A command that
	// outlasts it is killed with its process group, and fails the test.
	Timeout time.Duration

	t      testing.TB
	prefix []string
}

// Command is a plain command outside any group, with no DYAD or Flux settings.
func Command(t testing.TB, args ...string) *Cmd {
	return &Cmd{Args: args, Env: cleanEnviron(), t: t}
}

// Command is a plain command on the node: not preloaded, and with no
// directories in its environment. The tree's bin directory is on its PATH.
func (n *Node) Command(args ...string) *Cmd {
	return &Cmd{Args: args, Env: n.Environ(), Dir: n.Home, t: n.group.t, prefix: n.Prefix}
}

// Dyad is the dyad command with the given arguments.
func (n *Node) Dyad(args ...string) *Cmd {
	return n.Command(append([]string{Path(n.group.t, "bin", "dyad")}, args...)...)
}

// Task is "dyad run FLAGS -- ARGS".
func (n *Node) Task(flags []string, args ...string) *Cmd {
	return n.Dyad(slices.Concat([]string{"run"}, flags, []string{"--"}, args)...)
}

// Linked is a program that uses the C, C++, Python or Go library: it is told
// the node's directories and where pydyad is.
func (n *Node) Linked(args ...string) *Cmd {
	cmd := n.Command(args...)
	// The node's own settings go last, so that they can override these.
	return cmd.With("DYAD_PATH_PRODUCER="+n.Producer, "DYAD_PATH_CONSUMER="+n.Consumer,
		"PYTHONPATH="+Path(cmd.t, "python")).With(n.Env...)
}

// Preloaded is an unmodified program with LD_PRELOAD and the node's directories.
func (n *Node) Preloaded(args ...string) *Cmd {
	cmd := n.Linked(args...)
	preload := "LD_PRELOAD=" + Path(cmd.t, "lib", "libdyad_wrapper.so")
	if len(cmd.prefix) == 0 {
		return cmd.With(preload)
	}
	cmd.prefix = slices.Concat(cmd.prefix, []string{"env", preload})
	return cmd
}

// With adds KEY=VALUE settings.
func (c *Cmd) With(env ...string) *Cmd {
	c.Env = append(c.Env, env...)
	return c
}

// In sets the working directory.
func (c *Cmd) In(dir string) *Cmd {
	c.Dir = dir
	return c
}

// Within sets the timeout.
func (c *Cmd) Within(timeout time.Duration) *Cmd {
	c.Timeout = timeout
	return c
}

// Run runs the command to its end, whatever its exit status.
func (c *Cmd) Run() Result {
	c.t.Helper()
	return c.Start().Wait()
}

// OK runs the command, requires success and returns its standard output.
func (c *Cmd) OK() string {
	c.t.Helper()
	return c.Start().OK()
}

// Fails runs the command and requires a failure whose standard error
// contains each of the given texts.
func (c *Cmd) Fails(texts ...string) Result {
	c.t.Helper()
	return c.Start().Fails(texts...)
}
