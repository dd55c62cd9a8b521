package systems

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"dyad/test/harness"
)

func TestAContainerThatSeesOtherStorage(t *testing.T) {
	harness.NeedRoot(t)
	g := harness.Start(t, harness.Options{})
	a, b := g.Nodes[0], g.Nodes[1]
	write := func(setUp, name string) *harness.Cmd {
		return a.Linked("unshare", "--mount", "--pid", "--fork", "--mount-proc", "sh", "-ec", setUp+`; LD_PRELOAD="$2" sh -c 'echo 42 > "$0"' "$1"`,
			a.Producer, a.Producer+"/"+name, harness.Path(t, "lib/libdyad_wrapper.so"))
	}
	write(`mount -t tmpfs other "$0"`, "lost").Fails("node n0 sees other storage at "+a.Producer, "bind that directory")
	write(`mount -t tmpfs other "${0%/*}"; mkdir "$0"`, "lost").Fails("sees other storage")
	write(`mount --bind "$0" "$0"`, "kept").OK()
	equal(t, "the file", b.Preloaded("cat", b.Consumer+"/kept").OK(), "42\n")
}

// The kernel grants a lease on overlayfs although a writable mapping lives.
func TestAMappedFileOnOverlayfs(t *testing.T) {
	harness.NeedRoot(t)
	g := harness.New(t, harness.Options{TempDir: "/dev/shm"})
	a, b := g.Nodes[0], g.Nodes[1]
	for _, layer := range []string{"lower", "upper", "work"} {
		must(t, os.Mkdir(a.Home+"/"+layer, 0o700))
	}
	if err := unix.Mount("overlay", a.Producer, "overlay", 0, "lowerdir="+a.Home+"/lower,upperdir="+a.Home+"/upper,workdir="+a.Home+"/work"); err != nil {
		t.Skipf("cannot mount overlayfs: %v", err)
	}
	t.Cleanup(func() { _ = unix.Unmount(a.Producer, unix.MNT_DETACH) })
	a.Start()
	b.Start()
	mapper := harness.Compile(t, script(t, "mapper.c"))
	read := func(name string) string { return b.Preloaded("cat", b.Consumer+"/"+name).OK() }

	// Its parent lets go of the file while the child's mapping lives.
	writer := a.Preloaded(mapper, a.Producer+"/seen").Start()
	writer.Await("mapped")
	b.Preloaded("cat", b.Consumer+"/seen").With("DYAD_TIMEOUT=0.3").Fails("timed out")
	writer.Signal(unix.SIGUSR1)
	writer.OK()
	equal(t, "the file of a preloaded program", read("seen"), "last")

	// A store through a mapping changes no time stamp.
	writer = a.Command(mapper, a.Producer+"/unseen").Start()
	writer.Await("mapped")
	a.Dyad("publish", a.Producer+"/unseen").OK()
	writer.Signal(unix.SIGUSR1)
	writer.OK()
	a.Dyad("publish", a.Producer+"/unseen").OK()
	equal(t, "the file that was published again", read("unseen"), "last")
}

func TestAGroupDirectoryWhoseLocksAreNotShared(t *testing.T) {
	g := harness.New(t, harness.Options{})
	a, b := g.Nodes[0], g.Nodes[1]
	a.Start()
	// New files have new locks, as each node has with Lustre's localflock.
	for _, name := range []string{"holder.lock", "holder.fcntl"} {
		must(t, os.Remove(g.Dir+"/group/dyad/"+name))
	}
	b.Start()
	if g.Leader() != a {
		t.Error("the second node has taken over from a leader that answers")
	}
	pass(t, a, b, "there")
	pass(t, b, a, "back")
}
