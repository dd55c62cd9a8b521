package systems

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"dyad/test/harness"
)

func onFluxHosts(t *testing.T, dir string, args ...string) *harness.Cmd {
	t.Helper()
	harness.NeedRoot(t)
	harness.NeedCatalog(t, harness.Flux)
	keep := dir
	for _, tree := range []string{harness.Path(t), harness.Source(t)} {
		if strings.HasPrefix(tree, "/tmp/") {
			keep += " " + tree
		}
	}
	return inRig(t, "flux-hosts.sh", args...).With("KEEP=" + keep)
}

func TestTheManualsJobsOnThreeFluxHosts(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	readme := example(t, dir, "README.md", "A job under Flux")
	whole := example(t, dir, "docs/clusters.md", "Flux")
	equal(t, "the README's job", onFluxHosts(t, dir, readme).OK(), "42\n")
	equal(t, "the batch job", onFluxHosts(t, dir, "sh", "-ec", `cd "$1"; flux job attach $(flux batch --output=out "$0"); cat out`, whole, dir).OK(), "42\n42\n")
	requireResult(t, dir)
}

func TestNodesAnnounceAnAddressThatPeersReach(t *testing.T) {
	t.Parallel()
	for name, first := range map[string][]string{
		"leads nowhere":    nil,
		"has no link":      {"CARRIER=down"},
		"is a cut-off ib0": {"FIRST=ib0"},
		"is a working ib0": {"FIRST=ib0", "CARRIER=joined"},
	} {
		t.Run("the first interface "+name, func(t *testing.T) {
			onFluxHosts(t, t.TempDir(), "bash", script(t, "flux-hosts.sh")).With(first...).OK()
		})
	}
}

func TestRanksThatAreDownOrLate(t *testing.T) {
	harness.NeedCatalog(t, harness.Flux)
	harness.Command(t, "bash", script(t, "flux-late.sh")).With("PATH=" + harness.Path(t, "bin") + ":" + os.Getenv("PATH")).In(t.TempDir()).OK()
}

func TestARankThatFailsIsNamedAndTheOthersWork(t *testing.T) {
	g := harness.New(t, harness.Options{Catalog: harness.Flux, Nodes: 3})
	must(t, os.RemoveAll(g.Nodes[2].Producer))
	must(t, os.WriteFile(g.Nodes[2].Producer, nil, 0o600))
	oneLine(t, g.Nodes[0].Dyad("start", g.Dir+"/node{node}/data").Run(), 1, "node 2 (", g.Nodes[2].Producer, "name one that")
	pass(t, g.Nodes[0], g.Nodes[1], "f")
}

func TestNestedInstancesAndProxiesJoinTheGroup(t *testing.T) {
	t.Parallel()
	g := harness.New(t, harness.Options{Catalog: harness.Flux})
	a, b := g.Nodes[0], g.Nodes[1]
	a.Dyad("start", g.Dir+"/node{node}/data").OK()
	pid := b.PID()
	nested := []string{"flux", "run", "--requires=rank:1", "flux", "start"}
	for name, way := range map[string][]string{
		"nested":       nested,
		"nested twice": append(nested[:5:5], "flux", "run", "flux", "start"),
		"proxy":        {"flux", "proxy", "local://" + strings.TrimSuffix(b.StateDir, ".dyad")},
	} {
		t.Run(name, func(t *testing.T) {
			b := g.For(t).Nodes[1]
			job := filepath.Join(t.TempDir(), "job")
			for program, command := range map[string]string{
				"command": "dyad run -- cat",
				"preload": fmt.Sprintf("DYAD_PATH_CONSUMER=%s LD_PRELOAD=%s cat", b.Consumer, harness.Path(t, "lib/libdyad_wrapper.so")),
			} {
				file := strings.ReplaceAll(name, " ", "-") + "-" + program
				a.Preloaded("sh", "-c", `echo 42 > "$0"`, a.Producer+"/"+file).OK()
				must(t, os.WriteFile(job, fmt.Appendf(nil, "%s %s/%s && dyad status | grep -c '^[01] '", command, b.Consumer, file), 0o600))
				equal(t, program, b.Command(append(way, "sh", job)...).OK(), "42\n2\n")
			}
		})
	}
	oneLine(t, b.Command(append(nested, "sh", "-c", "dyad ls >/dev/null && dyad stop")...).Run(), 0, "enclosing", "FLUX_URI=")
	own := b.Command(append(nested, "sh", "-c", `dyad ls >/dev/null && dyad start "$0" && dyad ls && dyad stop`, g.Dir+"/own")...).OK()
	equal(t, "the names of a nested group", own, "")
	equal(t, "the enclosing service", b.PID(), pid)
}

func TestAnInstanceReachedBySSH(t *testing.T) {
	g := harness.New(t, harness.Options{Catalog: harness.Flux})
	a := g.Nodes[0]
	// FLUX_SSH is Flux's own way to name another remote shell.
	shell := filepath.Join(g.Dir, "shell")
	must(t, os.WriteFile(shell, []byte("#!/bin/sh\nshift\nexec \"$@\"\n"), 0o700))
	remote := func(args ...string) *harness.Cmd {
		return a.Dyad(args...).With("FLUX_SSH="+shell, "FLUX_URI=ssh://localhost"+strings.TrimSuffix(a.StateDir, ".dyad"), "DYAD_STATE_DIR="+g.Dir+"/state")
	}
	remote("start", g.Dir+"/node{node}/data").OK()
	pass(t, a, g.Nodes[1], "f")
	equal(t, "the lines of status", strings.Count(remote("status").OK(), "\n"), 3)
	oneLine(t, remote("ls").Run(), 1, "ssh", "local://")
	remote("stop").OK()
	equal(t, "the services left", a.PID()+g.Nodes[1].PID(), 0)
}

func TestAGuestOfAnotherUsersInstanceIsTold(t *testing.T) {
	harness.NeedRoot(t)
	g := harness.New(t, harness.Options{Catalog: harness.Flux, Nodes: 1})
	a := g.Nodes[0]
	dyad := harness.PublicTree(t) + "/bin/dyad"
	a.Command("sh", "-ec", `echo access.allow-guest-user=true | flux config load; chmod a+x "$0" "$0/flux"`, g.Dir).OK()
	for _, args := range [][]string{{"start", "/dev/shm/unused"}, {"stop"}, {"status"}, {"run", "true"}} {
		oneLine(t, a.Command(append(harness.AsNobody(t, dyad), args...)...).In("/").Run(), 1, "belongs to user 0", "flux batch")
	}
}

func TestEachNodeKeepsItsOwnSlingshotSettings(t *testing.T) {
	g := harness.New(t, harness.Options{Catalog: harness.Flux, Nodes: 1, Env: []string{"SLINGSHOT_SVC_IDS=5"}})
	a := g.Nodes[0]
	a.Dyad("start", a.Producer).With("SLINGSHOT_SVC_IDS=9", "FI_CXI_RX_MATCH_MODE=hybrid").OK()
	environ, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", a.PID()))
	must(t, err)
	for _, setting := range []string{"SLINGSHOT_SVC_IDS=5", "FI_CXI_RX_MATCH_MODE=hybrid"} {
		equal(t, setting, strings.Contains(string(environ), setting), true)
	}
}
