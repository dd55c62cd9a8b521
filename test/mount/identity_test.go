package mount

import (
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"dyad/internal/disk"
	"dyad/test/harness"
)

// lookedUp stands for a call that the kernel has looked up, and is yet to carry out. It goes on with the path returned.
func lookedUp(t *testing.T, n *harness.Node, name string) string {
	t.Helper()
	fd, err := unix.Open(n.MountPoint()+"/"+name, unix.O_PATH|unix.O_CLOEXEC, 0)
	must(t, err)
	t.Cleanup(func() { unix.Close(fd) })
	return disk.PathOf(fd)
}

func number(t *testing.T, path string) uint64 {
	t.Helper()
	var st unix.Stat_t
	must(t, unix.Stat(path, &st))
	return st.Ino
}

func pastTheMount(n *harness.Node, script string) {
	n.Preloaded("bash", "-ec", script).In(n.Producer).OK()
}

// requireApart reads and changes a path, none of which may reach a file that holds "other".
func requireApart(t *testing.T, n *harness.Node, path, other string) {
	t.Helper()
	if text, _ := os.ReadFile(path); string(text) == "other\n" {
		t.Errorf("it read the bytes of %s", other)
	}
	_, _ = os.Chmod(path, 0o600), os.WriteFile(path, []byte("changed\n"), 0o644)
	expect(t, shell(n, `cat "$1"; stat -c %A "$1" | cut -c 5`, other), "other\nr")
}

// ext4 and XFS give the number of a removed file to the next that is made.
func TestAFileIsNotTakenForAnEarlierOneOfItsNumber(t *testing.T) {
	n := start(t, harness.Options{Nodes: 1, Configure: func(n *harness.Node) { harness.MountExt4(t, n.Producer) }}).Nodes[0]
	for round := range 20 {
		first, second := fmt.Sprint("first", round), fmt.Sprint("second", round)
		pastTheMount(n, "echo text > "+first)
		path, onDisk := lookedUp(t, n, first), number(t, n.Producer+"/"+first)
		pastTheMount(n, "umask 022; rm "+first+"; echo other > "+second)
		if number(t, n.Producer+"/"+second) == onDisk {
			shell(n, "stat "+second).OK()
			requireApart(t, n, path, second)
			return
		}
	}
	t.Fatal("no number was used twice")
}

func TestAFileIsNotTakenForOneThatHasReplacedItsOtherName(t *testing.T) {
	n, _ := pair(t)
	shell(n, "echo text > first; ln first second").OK()
	path := lookedUp(t, n, "first")
	shell(n, "stat second").OK()
	pastTheMount(n, "umask 022; echo other > new; mv new second")
	requireApart(t, n, path, "second")
	expect(t, shell(n, "cat first"), "text")
}

func TestAFileKeepsItsNumberUnderEveryName(t *testing.T) {
	n, _ := pair(t)
	shell(n, "echo text > first").OK()
	want := number(t, n.MountPoint()+"/first")
	check := func(name string) {
		t.Helper()
		if got := number(t, n.MountPoint()+"/"+name); got != want {
			t.Errorf("%s has the number %d, want %d", name, got, want)
		}
	}
	shell(n, "ln first second").OK()
	check("second")
	shell(n, "rm second").OK()
	check("first")
	pastTheMount(n, "mv first third")
	check("third")
	shell(n, "echo other > first").OK()
	if number(t, n.MountPoint()+"/first") == want {
		t.Error("two files have one number")
	}
}

func TestAnotherNodesFileKeepsItsNumberWithAnotherMode(t *testing.T) {
	a, b := pair(t)
	shell(a, "echo text > f").OK()
	want := number(t, b.MountPoint()+"/f")
	for _, mode := range []string{"600", "640", "660", "664"} {
		shell(a, "chmod "+mode+" f").OK()
		if got := number(t, b.MountPoint()+"/f"); got != want {
			t.Fatalf("with the mode %s it has the number %d, want %d", mode, got, want)
		}
	}
}
