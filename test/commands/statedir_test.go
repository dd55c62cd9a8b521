package commands

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"dyad/test/harness"
)

func TestAServiceStopsWhenItsStateDirectoryGoes(t *testing.T) {
	t.Parallel()
	harness.EachCatalog(t, func(t *testing.T, catalog harness.Catalog) {
		g := harness.Start(t, harness.Options{Catalog: catalog, Mode: "tcp"})
		n, other := g.Nodes[0], g.Nodes[1]
		waiter := n.Checksum("f").Start()
		harness.Eventually(t, "the program waits", func() bool {
			return n.Status().Count("waiters") > 0
		})
		old := n.PID()
		must(t, os.RemoveAll(n.StateDir))
		harness.Eventually(t, "the service has ended", func() bool { return !harness.Alive(old) })
		waiter.Fails("dyad: ", "stopped")

		n.Start()
		n.Consume("f", other.Produce("f", 100, 1))
		other.Consume("g", n.Produce("g", 100, 2))
	})
}

// A frozen service cannot notice anything, so the command must find it.
func TestCommandsEndAServiceThatHasLostItsStateDirectory(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"start", "stop", "stop --here"} {
		t.Run(command, func(t *testing.T) {
			g := harness.Start(t, harness.Options{Mode: "tcp"})
			other, n := g.Nodes[0], g.Nodes[1]
			old := n.Signal(unix.SIGSTOP)
			t.Cleanup(func() { _ = unix.Kill(old, unix.SIGCONT) })
			must(t, os.RemoveAll(n.StateDir))
			if command == "start" {
				n.Start()
				other.Consume("f", n.Produce("f", 100, 1))
			} else {
				n.Dyad(strings.Fields(command)...).OK()
			}
			harness.Eventually(t, "the old service has ended", func() bool { return !harness.Alive(old) })
		})
	}
}

func TestAServiceOutlivesItsLockFile(t *testing.T) {
	t.Parallel()
	n := harness.Start(t, harness.Options{Nodes: 1, Mode: "tcp"}).Nodes[0]
	old := n.PID()
	must(t, os.Remove(n.StateDir+"/lock"))
	n.Dyad("serve").Start().Fails("running on this node already")
	n.Start()
	equal(t, "the service's process", n.PID(), old)
}

func TestANodeHasOneServiceWhateverItsStateDirectory(t *testing.T) {
	t.Parallel()
	n := harness.Start(t, harness.Options{Nodes: 1, Mode: "tcp"}).Nodes[0]
	rival := *n
	rival.Env = []string{"DYAD_STATE_DIR=" + n.Home + "/state"}
	t.Cleanup(rival.Stop)
	rival.StartCommand().Start().Fails("has a node n0 already", "DYAD_NODE")
	equal(t, "the process in the roster", n.Status().PID, n.PID())
	n.Kill()
	rival.Start()
}
