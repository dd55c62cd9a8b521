package faults

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"dyad/internal/local"
	"dyad/internal/proc/proctest"
	"dyad/test/harness"
)

// largeSize is enough for a fetch to be caught half done, and to be resumed.
const largeSize = 192*mib + 5

func temporaryFiles(n *harness.Node) []string {
	paths, _ := filepath.Glob(n.Consumer + "/" + local.TempPrefix + "*")
	return paths
}

func arrived(n *harness.Node) (bytes int64) {
	for _, path := range temporaryFiles(n) {
		if info, err := os.Stat(path); err == nil {
			bytes += info.Sys().(*syscall.Stat_t).Blocks * 512
		}
	}
	return bytes
}

// freezeMidway starts a reader of a large file, and returns with the owner
// frozen and a part of the file on the consumer's node.
func freezeMidway(t *testing.T, owner, consumer *harness.Node, name string) *harness.Process {
	t.Helper()
	pid := owner.PID()
	for range 20 {
		reader := consumer.Checksum(name).Start()
		for arrived(consumer) < 40*mib && reader.Running() {
			time.Sleep(100 * time.Microsecond)
		}
		must(t, proctest.Freeze(pid))
		// What is on the way still arrives.
		if bytes := arrived(consumer); bytes > 0 && bytes < largeSize-48*mib {
			return reader
		}
		must(t, unix.Kill(pid, unix.SIGCONT))
		reader.OK()
		consumer.Preloaded("rm", consumer.Consumer+"/"+name).OK()
	}
	t.Fatal("every fetch was over before it could be caught")
	return nil
}

func leavesNothing(t *testing.T, n *harness.Node) {
	t.Helper()
	harness.Eventually(t, "the temporary files have gone", func() bool { return len(temporaryFiles(n)) == 0 })
}

func isAbsent(t *testing.T, path string) {
	t.Helper()
	if _, err := os.Lstat(path); !os.IsNotExist(err) {
		t.Errorf("%s should not exist: %v", path, err)
	}
}

func awaitWaiters(t *testing.T, n *harness.Node, count int64) {
	t.Helper()
	harness.Eventually(t, "the readers wait", func() bool { return n.Status().Count("waiters") == count })
}
