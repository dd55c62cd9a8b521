package release

import (
	"bytes"
	"compress/bzip2"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"dyad/test/harness"
)

// top is where the file system was mounted when the release wrote it.
const top = "/run/release"

// unpack writes out an image, with holes for its zeros.
func unpack(t *testing.T, name string) string {
	packed, err := os.ReadFile(filepath.Join("testdata", name))
	must(t, err)
	image, err := os.Create(filepath.Join(t.TempDir(), "image"))
	must(t, err)
	defer image.Close()
	reader := bzip2.NewReader(bytes.NewReader(packed))
	block, zeros := make([]byte, 4096), make([]byte, 4096)
	for offset := int64(0); ; offset += int64(len(block)) {
		_, err := io.ReadFull(reader, block)
		if err == io.EOF {
			must(t, image.Truncate(offset))
			return image.Name()
		}
		must(t, err)
		if !bytes.Equal(block, zeros) {
			_, err := image.WriteAt(block, offset)
			must(t, err)
		}
	}
}

// mount returns the group that an image holds, with no service started. It has
// namespaces of its own, so the paths, process IDs and ports in the old state
// lead to nothing else on this machine. All in them ends with the test.
func mount(t *testing.T, name string) *harness.Group {
	harness.NeedLoopDevice(t)
	harness.NeedProgram(t, "ip")
	const script = `ip link set lo up; mount -t tmpfs tmpfs /run; mkdir "$1"; mount -o loop "$0" "$1"; echo ready; sleep 7200; exit`
	holder := harness.Command(t, "unshare", "--mount", "--net", "--pid", "--fork", "--mount-proc", "sh", "-ec", script, unpack(t, name), top).
		Within(10 * harness.Patience).Start()
	holder.Await("ready")
	proc := fmt.Sprint("/proc/", holder.PID())
	return harness.New(t, harness.Options{Mode: "tcp", Flags: []string{"--origin", top + "/origin"}, Configure: func(n *harness.Node) {
		n.Prefix = []string{"nsenter", "--mount=" + proc + "/ns/mnt", "--net=" + proc + "/ns/net", "--pid=" + proc + "/ns/pid_for_children"}
		// Nothing has reason to wait, so a wait had better fail and name its file.
		n.Env = []string{"DYAD_GROUP=" + top + "/group", "DYAD_STATE_DIR=" + top + "/state", "DYAD_TIMEOUT=20"}
		n.Producer, n.Consumer = top+"/"+n.Name, top+"/"+n.Name
		found, _ := filepath.Glob(proc + "/root" + top + "/state/*-" + n.Name)
		if len(found) != 1 {
			t.Fatalf("node %s has the state directories %q", n.Name, found)
		}
		n.StateDir = found[0]
	}})
}

// standIn starts a process with the ID that a file of the image holds, and
// returns a function that kills it.
func standIn(t *testing.T, n *harness.Node, pidFile string) (kill func()) {
	pid, err := strconv.Atoi(strings.TrimSpace(n.Command("cat", pidFile).OK()))
	must(t, err)
	const script = `echo $(($0 - 1)) > /proc/sys/kernel/ns_last_pid; sleep 7200 & echo 100 > /proc/sys/kernel/ns_last_pid; [ $! = $0 ]`
	n.Command("sh", "-ec", script, strconv.Itoa(pid)).OK()
	return func() { n.Command("sh", "-c", "kill -KILL $0", strconv.Itoa(pid)).OK() }
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func sameWords(t *testing.T, what, got, want string) {
	t.Helper()
	if !slices.Equal(strings.Fields(got), strings.Fields(want)) {
		t.Errorf("%s: got %q, want %q", what, strings.Fields(got), strings.Fields(want))
	}
}
