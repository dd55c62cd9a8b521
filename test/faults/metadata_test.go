package faults

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"dyad/test/harness"
)

// startAsNobody starts two nodes as another user, since root can read a file of
// any mode. It returns them, and a dyad command that this user can run.
func startAsNobody(t *testing.T, flags ...string) (a, b *harness.Node, dyad string) {
	asNobody := harness.AsNobody(t)
	dyad = harness.PublicTree(t) + "/bin/dyad"
	g := harness.New(t, harness.Options{Configure: func(n *harness.Node) { n.Prefix = asNobody }})
	harness.Command(t, "chown", "-R", fmt.Sprint(harness.Nobody), g.Dir).OK()
	for _, n := range g.Nodes {
		n.Command(append([]string{dyad, "start", n.Producer}, flags...)...).OK()
	}
	return g.Nodes[0], g.Nodes[1], dyad
}

func TestAFileThatWasUnreadableForAWhileIsServedAgain(t *testing.T) {
	t.Parallel()
	a, b, dyad := startAsNobody(t)
	run := func(n *harness.Node, script string) *harness.Cmd {
		return n.Command(dyad, "run", "--", "sh", "-ec", script, n.Producer+"/f").With("DYAD_TIMEOUT=10")
	}
	run(a, `echo text > "$0"`).OK()
	// This may report that the service cannot read the file, but the mode must change.
	run(a, `chmod 000 "$0"`).Run()
	a.Command("stat", "-c", "%a", a.Producer+"/f").Start().Prints("0\n")
	run(a, `chmod 644 "$0"`).OK()
	for _, n := range []*harness.Node{b, a} {
		run(n, `cat "$0"; stat -c %a "$0"`).Start().Prints("text\n644\n")
	}
}

func TestUnderPosixAnUnreadableFileIsRefused(t *testing.T) {
	t.Parallel()
	a, b, dyad := startAsNobody(t, "--posix")
	run := func(n *harness.Node, script string) *harness.Cmd {
		return n.Command(dyad, "run", "--", "sh", "-c", `cd "$0"; `+script, n.Producer).With("DYAD_TIMEOUT=20", "LC_ALL=C")
	}
	run(a, `echo text > old; chmod 200 old; umask 577; echo text > new`).Run()
	for _, c := range []struct {
		node       *harness.Node
		name, want string
	}{{a, "old", "Permission denied"}, {a, "new", "Permission denied"}, {b, "old", "Permission denied"}} {
		if said := run(c.node, "cat "+c.name+" 2>&1; true").OK(); !strings.Contains(said, c.want) {
			t.Errorf("cat %s in %s said %q, want %q", c.name, c.node.Producer, said, c.want)
		}
	}
	run(a, `chmod 644 old new`).OK()
	run(b, `cat old new`).Start().Prints("text\ntext\n")
}

func TestPublishingLeavesTheAccessTime(t *testing.T) {
	t.Parallel()
	n := harness.New(t, harness.Options{}).Nodes[0]
	n.Start()
	n.Command("dyad", "run", "--", "sh", "-ec", `echo text > "$0"; touch -d @1000 "$0"; stat -c %X "$0"`, n.Producer+"/f").Start().Prints("1000\n")
}

// coarseDisk covers a directory with ext4, whose small inodes keep times in whole seconds.
func coarseDisk(t *testing.T, dir string) {
	harness.MountExt4(t, dir, "-I", "128")
	var stat unix.Stat_t
	must(t, unix.Stat(dir, &stat))
	if stat.Ctim.Nsec != 0 {
		t.Fatalf("the file system keeps fine times: %v", stat.Ctim)
	}
}

func TestARewriteWithinOneTickOfCoarseFileTimesIsPublished(t *testing.T) {
	t.Parallel()
	harness.EachCatalog(t, func(t *testing.T, catalog harness.Catalog) {
		g := harness.New(t, harness.Options{Catalog: catalog})
		a, b := g.Nodes[0], g.Nodes[1]
		coarseDisk(t, a.Producer)
		a.Start()
		b.Start()
		// A round is short, so most lie within one second.
		for round := range 5 {
			copied, unread := fmt.Sprint("copied", round), fmt.Sprint("unread", round)
			writeInPlace := func(text string) {
				a.Preloaded("sh", "-ec", `for name; do printf "$0" 1<> "$name"; done`, text, copied, unread).In(a.Producer).OK()
			}
			writeInPlace("AAAA")
			b.Preloaded("cat", copied).In(b.Consumer).Start().Prints("AAAA")
			writeInPlace("BBBB")
			b.Preloaded("cat", copied, unread).In(b.Consumer).Start().Prints("BBBBBBBB")
		}
	})
}
