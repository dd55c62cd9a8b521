// Package mount tests what is particular to `dyad mount`. The program cases, the
// comparison with a local directory and the chaos test also run through it.
package mount

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"dyad/test/harness"
)

const mib = 1 << 20

func TestMain(m *testing.M) { harness.Main(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// start returns a group under --posix whose programs all use mounts.
func start(t testing.TB, options harness.Options) *harness.Group {
	t.Helper()
	options.Flags, options.Doors = append(options.Flags, "--posix"), harness.Doors{harness.Mount}
	return harness.Start(t, options)
}

func pair(t *testing.T, flags ...string) (a, b *harness.Node) {
	t.Helper()
	g := start(t, harness.Options{Flags: flags})
	return g.Nodes[0], g.Nodes[1]
}

// shell starts outside the mount, since Go cannot be sure to start a child inside one that is stuck.
func shell(n *harness.Node, script string, args ...string) *harness.Cmd {
	return n.Command(append([]string{"bash", "-c", `cd "$0" && ` + script, n.MountPoint()}, args...)...)
}

func task(n *harness.Node, flags []string, script string) *harness.Cmd {
	return n.Task(flags, "bash", "-c", `cd "$0" && `+script, n.MountPoint())
}

func python(t *testing.T, n *harness.Node, program string, modules ...string) *harness.Cmd {
	return shell(n, `exec "$1" -u -c "$2"`, harness.NeedPython(t, modules...), "import errno, mmap, os, signal, socket, subprocess, sys, time\n"+program)
}

func expect(t *testing.T, cmd *harness.Cmd, want string) {
	t.Helper()
	if got := strings.TrimSpace(cmd.OK()); got != want {
		t.Fatalf("%q printed %q, want %q", cmd.Args, got, want)
	}
}

func awaitCount(t *testing.T, n *harness.Node, field string, want int64) {
	t.Helper()
	harness.Eventually(t, "the node's count of "+field+" is right", func() bool { return n.Status().Count(field) == want })
}

// gate is a file outside the mounts, which a script waits for.
type gate string

func newGate(t *testing.T) gate { return gate(filepath.Join(t.TempDir(), "gate")) }

func (g gate) shell() string {
	return "echo ready >&2; until [ -e " + string(g) + " ]; do sleep 0.01; done"
}

func (g gate) python() string {
	return "print('ready', file=sys.stderr)\nwhile not os.path.exists('" + string(g) + "'): time.sleep(0.01)\n"
}

func (g gate) open(t *testing.T) { must(t, os.WriteFile(string(g), nil, 0o600)) }

// reach starts a command, and returns when that stands at a gate.
func reach(t *testing.T, cmd *harness.Cmd) *harness.Process {
	t.Helper()
	p := cmd.Start()
	harness.Eventually(t, "the program is at its gate", func() bool { return strings.Contains(p.Stderr(), "ready") || !p.Running() })
	if !p.Running() {
		t.Fatalf("it has ended early: %v", p.Wait())
	}
	return p
}
