package mount

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"dyad/client"
	"dyad/test/harness"
)

func requireMounted(t *testing.T, g *harness.Group, want bool) {
	t.Helper()
	for _, n := range g.Nodes {
		if harness.IsMounted(n.MountPoint()) != want || (n.Mounter() != 0) != want {
			t.Fatalf("node %s: mounted is %v, and its process %d", n.Name, harness.IsMounted(n.MountPoint()), n.Mounter())
		}
	}
}

func TestMountsComeAndGoOnEveryNode(t *testing.T) {
	harness.EachCatalog(t, func(t *testing.T, catalog harness.Catalog) {
		g := start(t, harness.Options{Catalog: catalog, Nodes: 3})
		a, b := g.Nodes[0], g.Nodes[1]
		pattern := filepath.Join(g.Dir, "mount-{node}")
		requireMounted(t, g, true)
		if status := a.Dyad("status").OK(); !strings.Contains(status, "mounted at "+b.MountPoint()) {
			t.Errorf("the status does not list the mounts:\n%s", status)
		}
		b.Dyad("mount", pattern).Fails("already mounted")

		inside := newGate(t)
		user := reach(t, shell(b, inside.shell()))
		a.Dyad("mount", "-u", pattern).Fails("node "+b.Name, "is in use")
		if harness.IsMounted(a.MountPoint()) || !harness.IsMounted(b.MountPoint()) {
			t.Fatal("only the mount that is in use should stay")
		}
		// Mounting again is for the nodes that lack it.
		a.Dyad("mount", pattern).OK()
		requireMounted(t, g, true)
		inside.open(t)
		user.OK()
		b.Dyad("mount", "-u").OK()
		requireMounted(t, g, false)
		a.Dyad("mount", "-u", pattern).Fails("is not a mount of this group")

		c := b.Dial()
		must(t, c.Mount(t.Context(), pattern))
		if err := c.Mount(t.Context(), pattern); !errors.As(err, new(client.MountError)) {
			t.Errorf("a second Mount gave %v", err)
		}
		must(t, c.Unmount(t.Context(), pattern))
		requireMounted(t, g, false)

		g.MountAll()
		reach(t, shell(b, newGate(t).shell()))
		a.Dyad("stop").OK()
		requireMounted(t, g, false)
		for _, n := range g.Nodes {
			n.Start()
		}
		requireMounted(t, g, false)
	})
}

func TestAMountPointThatWillNotDoIsRefusedInOneLine(t *testing.T) {
	harness.NeedFUSE(t)
	origin := t.TempDir()
	g := harness.Start(t, harness.Options{Flags: []string{"--origin", origin}})
	a := g.Nodes[0]
	must(t, os.MkdirAll(g.Dir+"/full-n1/child", 0o700))
	must(t, os.WriteFile(g.Dir+"/file", nil, 0o600))
	for point, cause := range map[string]string{
		g.Dir + "/full-{node}": "is not empty", g.Dir + "/file": "cannot make the mount point",
		a.Producer + "/{node}/inside": "overlaps the managed directory", g.Dir: "overlaps the managed directory",
		origin + "/{node}": "overlaps the origin", "/proc": "is already mounted (proc)", g.Dir + "/one-for-both": "with {node} in it",
	} {
		if said := a.Dyad("mount", point).Fails(cause).Stderr; strings.Count(said, "\n") != 1 {
			t.Errorf("%s: %s", point, said)
		}
		if table, _ := os.ReadFile("/proc/self/mounts"); strings.Contains(string(table), g.Dir) {
			t.Fatalf("%s was refused, and left a mount:\n%s", point, table)
		}
	}
	a.Dyad("mount").Fails("name the directory")

	// Text stays text, and a link stands for its target.
	odd := g.Dir + "/a b,c\\$(d)\xff{node}"
	must(t, os.Symlink(g.Dir, g.Dir+"/link"))
	a.Dyad("mount", strings.Replace(odd, "/a b", "/link/a b", 1)+"/").OK()
	a.Command("sh", "-c", `echo text > "$0/f"`, strings.Replace(odd, "{node}", "n0", 1)).OK()
	expect(t, a.Command("cat", strings.Replace(odd, "{node}", "n1", 1)+"/f"), "text")
	a.Dyad("mount", "-u", odd).OK()
	a.Dyad("stop").OK()
	a.Dyad("mount", g.Dir+"/late").Fails("no service is running")
}

// asUser runs a script as nobody, on a machine with /dev/fuse in that mode, or with none.
func asUser(t *testing.T, deviceMode, script string) *harness.Cmd {
	harness.NeedFUSE(t)
	const machine = `mount -t tmpfs dev /dev; mknod -m 666 /dev/null c 1 3; mknod -m 666 /dev/urandom c 1 9
		[ -z "$0" ] || mknod -m "$0" /dev/fuse c 10 229; exec "$@"`
	tree := harness.PublicTree(t)
	home := filepath.Join(tree, "home")
	must(t, errors.Join(os.Mkdir(home, 0o700), os.Chown(home, harness.Nobody, harness.Nobody)))
	args := append([]string{"unshare", "--mount", "sh", "-ec", machine, deviceMode}, harness.AsNobody(t, "bash", "-ec", `trap 'DYAD_NODE=a dyad stop' EXIT
		for node in a b; do DYAD_NODE=$node dyad start --posix "$PWD/data-$node"; done > /dev/null; export DYAD_NODE=a; `+script)...)
	return harness.Command(t, args...).In(home).With("PATH="+tree+"/bin:/usr/bin:/usr/sbin", "DYAD_STATE_DIR="+home+"/state", "HOME="+home)
}

func TestAUserWhoIsNotRootMounts(t *testing.T) {
	expect(t, asUser(t, "666", `dyad mount "$PWD/{node}"; grep -c "$PWD.*user_id=65534" /proc/mounts
		head -c 5M /dev/urandom > a/big; cmp a/big b/big; cp /bin/echo a/echo; b/echo runs
		(umask 222; echo once > a/fixed); { echo twice > b/fixed; } 2> /dev/null || cat b/fixed
		(cd b; dyad mount -u 2>&1 | grep -c "b is in use"); dyad mount -u; dyad mount "$PWD/{node}"
		pkill -KILL -f "^[^ ]*dyad mounter $PWD/state/.*-b/"; while grep -q "$PWD/b " /proc/mounts; do sleep 0.01; done
		mkdir -m 500 closed-a closed-b; dyad mount "$PWD/closed-{node}" 2>&1 | grep -q "refused.*no write access"
		dyad stop; grep -c "$PWD" /proc/mounts || true`), "2\nruns\nonce\n1\n0")
}

func TestWithoutFUSEMountAndDoctorSaySo(t *testing.T) {
	for mode, cause := range map[string]string{"": "this machine has no FUSE", "600": "this user may not use FUSE"} {
		got := asUser(t, mode, `! dyad mount "$PWD/{node}" 2>&1; dyad doctor | grep FUSE
			dyad run -- sh -c 'echo works > data-a/f'; DYAD_NODE=b dyad run -- cat data-b/f`).OK()
		if lines := strings.Split(got, "\n"); len(lines) != 4 || strings.Count(got, cause) != 2 || strings.Count(got, "under `dyad run`") != 2 || lines[2] != "works" {
			t.Errorf("with the mode %q:\n%s", mode, got)
		}
	}
}

func TestDescriptorsAndDirectoriesOutlastARestart(t *testing.T) {
	harness.EachCatalog(t, func(t *testing.T, catalog harness.Catalog) {
		g := start(t, harness.Options{Catalog: catalog})
		a, b := g.Nodes[0], g.Nodes[1]
		sum := shell(a, `mkdir d; head -c 9M /dev/urandom > d/big; tail -c +2 d/big | cksum`).OK()
		restarted := newGate(t)
		user := reach(t, shell(b, `cd d; exec 3< big 4> out; dd bs=1 count=1 status=none <&3 > /dev/null; echo before >&4; `+
			restarted.shell()+`; cksum <&3; echo after >&4; exec 4>&-; ls`))
		b.Restart()
		a.Restart()
		restarted.open(t)
		user.Prints(sum + "big\nout\n")
		expect(t, shell(a, "cat d/out"), "before\nafter")

		b.Stop()
		if harness.IsMounted(b.MountPoint()) {
			t.Fatal("a node that has stopped keeps its mount")
		}
		b.Start()
		expect(t, shell(b, "cat d/out"), "before\nafter")
	})
}

func TestAKilledMountLeavesNothingDeadAndNothingHalfWritten(t *testing.T) {
	a, b := pair(t)
	killed := newGate(t)
	writer := reach(t, shell(a, `exec 3> f; echo half >&3; `+killed.shell()+`; echo rest >&3; exit 0`))
	must(t, unix.Kill(a.Mounter(), unix.SIGKILL))
	harness.Eventually(t, "the dead mount has gone", func() bool { return !harness.IsMounted(a.MountPoint()) })
	killed.open(t)
	writer.OK()
	awaitCount(t, a, "unfinished_files", 1)
	shell(b, "cat f").Fails("No such file")
	a.Restart()
	shell(a, "echo whole > f").OK()
	expect(t, shell(b, "cat f"), "whole")
}

func TestTheEndOfAJobLeavesNoMount(t *testing.T) {
	harness.NeedFUSE(t)
	harness.NeedCatalog(t, harness.Flux)
	dir := t.TempDir()
	expect(t, harness.Command(t, "flux", "start", "--test-size=2", "sh", "-ec",
		`"$0" start "$1/data{node}" > /dev/null; "$0" mount "$1/mount{node}"; echo text > "$1/mount0/f"; cat "$1/mount1/f"`, harness.Path(t, "bin", "dyad"), dir), "text")
	for _, point := range []string{dir + "/mount0", dir + "/mount1"} {
		harness.Eventually(t, point+" is unmounted", func() bool { return !harness.IsMounted(point) })
	}
}

func TestPythonMounts(t *testing.T) {
	harness.NeedFUSE(t)
	expect(t, harness.Command(t, harness.NeedPython(t), "-c", `import os, pydyad
with pydyad.Group(nodes=2, posix=True) as group:
    pydyad.mount("m{node}", node=group.nodes[0])
    with open("m0/f", "w") as f: f.write("text")
    with open("m1/f") as f: print(f.read())
    pydyad.unmount("m{node}", node=group.nodes[1])
    print(os.path.ismount("m0"))
    pydyad.mount("m{node}", node=group.nodes[0])
print(os.path.ismount("m0"))`).In(t.TempDir()).With("PYTHONPATH="+harness.Path(t, "python")), "text\nFalse\nFalse")
}

func TestCommandsTakePathsInAMount(t *testing.T) {
	a, b := pair(t)
	shell(a, "mkdir d; echo text > d/f").OK()
	expect(t, shell(b, `dyad ls d; cd d; dyad cat f; dyad seal .; dyad run --in . -- sh -c 'test -e absent || echo sealed'`), "f\ntext\nsealed")
	b.Command("cat", b.MountPoint()+"/d/f").With("DYAD_KVS_NAMESPACE=other").Fails("shows the namespace")
	other := filepath.Dir(a.MountPoint()) + "/other-{node}"
	a.Dyad("mount", other).With("DYAD_KVS_NAMESPACE=other").OK()
	b.Command("cat", strings.Replace(other, "{node}", b.Name, 1)+"/d/absent").Fails("No such file")
}
