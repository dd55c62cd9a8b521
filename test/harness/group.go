// Package harness drives whole groups of real services through the real
// commands, for end-to-end tests:
//
//	g := harness.Start(t, harness.Options{Catalog: harness.Flux})
//	a, b := g.Nodes[0], g.Nodes[1]
//	reader := b.Preloaded("cat", b.Consumer+"/f").Start()
//	a.Preloaded("sh", "-c", "echo hello > $0", a.Producer+"/f").OK()
//	got := reader.OK()
//
// It uses the tree in DYAD_TEST_PREFIX, by default the repository's build
// directory. Whatever it starts ends with the test.
package harness

import (
	"cmp"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// Catalog says how a group's nodes find each other.
type Catalog string

// The catalogs.
const (
	Embedded Catalog = "embedded"
	Flux     Catalog = "flux" // a real instance, with a node for each rank
)

// EachCatalog runs test once for each catalog, as subtests.
func EachCatalog(t *testing.T, test func(*testing.T, Catalog)) {
	for _, catalog := range []Catalog{Embedded, Flux} {
		t.Run(string(catalog), func(t *testing.T) { test(t, catalog) })
	}
}

// Options describe a group. The zero value is two nodes on the embedded
// catalog, each with one directory that has both roles.
type Options struct {
	Catalog Catalog
	Nodes   int
	// Split gives each node separate producer and consumer directories.
	Split bool
	// Mode is passed to "dyad start". The test skips if it is not built in.
	Mode string
	// Flags are passed to every node's "dyad start".
	Flags []string
	// Env holds KEY=VALUE settings for every command, Flux's brokers included.
	Env []string
	// Configure may change each node's exported fields before it starts.
	Configure func(*Node)
	// Network puts each node in a namespace of its own, before Configure. Under Flux
	// that includes its broker, and so its service. The brokers talk over Unix
	// sockets, which no fault of the network reaches.
	Network *Network
	// Doors chooses between the preload and a mount for each node's Program.
	Doors Doors
	// TempDir is where the group's directory is made, by default /tmp.
	TempDir string
}

// Group is a set of nodes that share a catalog.
type Group struct {
	Nodes   []*Node
	Catalog Catalog
	// Dir is an unmanaged directory that is removed after the test.
	Dir string

	t   testing.TB
	env []string
}

// Start makes a group and starts the service of every node, in order.
func Start(t testing.TB, options Options) *Group {
	t.Helper()
	g := New(t, options)
	for _, n := range g.Nodes {
		n.Start()
	}
	g.MountAll()
	return g
}

// New makes a group, and its Flux instance, but starts no service.
func New(t testing.TB, options Options) *Group {
	t.Helper()
	g := &Group{t: t, Catalog: cmp.Or(options.Catalog, Embedded)}
	NeedCatalog(t, g.Catalog)
	if slices.Contains(options.Doors, Mount) {
		NeedFUSE(t)
	}
	flags := options.Flags
	if options.Mode != "" {
		NeedMode(t, options.Mode)
		flags = append([]string{"--mode=" + options.Mode}, flags...)
	}
	g.Dir = shortTempDir(t, options.TempDir)
	g.env = append(cleanEnviron(), "PATH="+Path(t, "bin")+":"+os.Getenv("PATH"))
	g.env = append(g.env, options.Env...)

	count := cmp.Or(options.Nodes, 2)
	var uris []string
	if g.Catalog == Flux {
		uris = g.startFlux(count, options.Network)
	}
	for rank := range count {
		n := &Node{Rank: rank, Door: options.Doors.of(rank), Flags: append([]string(nil), flags...), group: g}
		if g.Catalog == Flux {
			n.joinFlux(uris[rank])
		} else {
			n.joinEmbedded()
		}
		n.Home = mkdir(t, g.Dir, "node"+strconv.Itoa(rank))
		if options.Split {
			n.Producer, n.Consumer = mkdir(t, n.Home, "out"), mkdir(t, n.Home, "in")
		} else {
			n.Producer = mkdir(t, n.Home, "data")
			n.Consumer = n.Producer
		}
		if options.Network != nil {
			options.Network.Join(n)
		}
		if options.Configure != nil {
			options.Configure(n)
		}
		g.Nodes = append(g.Nodes, n)
	}
	if g.Catalog == Embedded {
		g.guardAgainstCrash()
	}
	t.Cleanup(g.close)
	return g
}

// For returns the same group, reporting to a subtest. Commands made from its
// nodes fail that subtest, and end with it; the services do not.
func (g *Group) For(t testing.TB) *Group {
	view := *g
	view.t, view.Nodes = t, nil
	for _, n := range g.Nodes {
		node := *n
		node.group = &view
		view.Nodes = append(view.Nodes, &node)
	}
	return &view
}

// guardAgainstCrash stops the services if the test binary is killed or panics,
// which runs no clean-up. It notices by the end of its standard input.
func (g *Group) guardAgainstCrash() {
	const script = `read -r _ || { for node; do DYAD_NODE=$node dyad stop --here; done; rm -rf "$0"; }`
	guard := exec.Command("sh", "-c", script, g.Dir)
	for _, n := range g.Nodes {
		guard.Args, guard.Env = append(guard.Args, n.Name), slices.Concat(g.env, n.identity)
	}
	guard.SysProcAttr = &unix.SysProcAttr{Setpgid: true}
	lifeline, err := guard.StdinPipe()
	must(g.t, err)
	must(g.t, guard.Start())
	g.t.Cleanup(func() {
		_, _ = io.WriteString(lifeline, "done\n")
		_ = guard.Wait()
	})
}

func (g *Group) close() {
	// The first node holds the embedded catalog, so it goes last.
	for i := len(g.Nodes) - 1; i >= 0; i-- {
		n := g.Nodes[i]
		if g.t.Failed() {
			g.t.Logf("the log of node %s ends with:\n%s", n.Name, tail(n.Log(), 40))
		}
		n.shutDown()
		n.unmount()
	}
}

// shortTempDir keeps socket paths within sun_path, which t.TempDir does not.
func shortTempDir(t testing.TB, parent string) string {
	t.Helper()
	dir, err := os.MkdirTemp(cmp.Or(parent, "/tmp"), "dyad-t")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	dir, err = filepath.EvalSymlinks(dir)
	must(t, err)
	return dir
}

func cleanEnviron() (env []string) {
	for _, setting := range os.Environ() {
		prefix, _, _ := strings.Cut(setting, "_")
		if !slices.Contains([]string{"DYAD", "FLUX", "SLURM", "PBS"}, prefix) && !strings.HasPrefix(setting, "LD_PRELOAD=") {
			env = append(env, setting)
		}
	}
	return env
}

func mkdir(t testing.TB, parts ...string) string {
	t.Helper()
	dir := filepath.Join(parts...)
	must(t, os.MkdirAll(dir, 0o700))
	return dir
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func tail(text string, count int) string {
	lines := strings.Split(strings.TrimRight(text, "\n"), "\n")
	return strings.Join(lines[max(0, len(lines)-count):], "\n")
}
