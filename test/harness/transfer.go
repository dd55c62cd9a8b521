package harness

import (
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

// Main runs the tests of a package whose parallel tests mostly wait, more of
// them at once than there are cores.
func Main(m *testing.M) {
	_ = flag.Set("test.parallel", "6")
	os.Exit(m.Run())
}

// EachMode runs test in parallel for each mode, with Options that have the
// catalog that the mode needs.
func EachMode(t *testing.T, modes []string, test func(*testing.T, Options)) {
	t.Parallel()
	for _, mode := range modes {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			NeedMode(t, mode)
			options := Options{Mode: mode}
			if mode == "flux_rpc" {
				options.Catalog = Flux
			}
			test(t, options)
		})
	}
}

// Produce has a preloaded program write seeded bytes under a name, and returns
// what Checksum prints for them.
func (n *Node) Produce(name string, size int64, seed byte) string {
	n.group.t.Helper()
	cmd := n.Preloaded("sh", "-c", `cat > "$0"`, n.Producer+"/"+name)
	cmd.Stdin = io.LimitReader(rand.NewChaCha8([32]byte{seed}), size)
	cmd.OK()
	return n.Command("sh", "-c", `cksum < "$0"`, n.Producer+"/"+name).OK()
}

// Checksum is a preloaded program that reads a name and prints its checksum.
func (n *Node) Checksum(name string) *Cmd {
	return n.Preloaded("sh", "-c", `exec cksum < "$0"`, n.Consumer+"/"+name)
}

// Prints waits, and requires success with that standard output.
func (p *Process) Prints(want string) {
	p.t.Helper()
	if got := p.OK(); got != want {
		p.t.Fatalf("%q printed %q, want %q", p.cmd.Args, got, want)
	}
}

// Consume requires a name to have the bytes that Produce wrote.
func (n *Node) Consume(name, checksum string) {
	n.group.t.Helper()
	n.Checksum(name).Start().Prints(checksum)
}

// Count is a numeric field of the row.
func (s Status) Count(field string) int64 {
	count, ok := s.Fields[field].(float64)
	if !ok {
		panic(fmt.Sprintf("no count %q in %v", field, s.Fields))
	}
	return int64(count)
}

// MaxMemory is what a service must stay under.
const MaxMemory = 128 << 20

// CheckMemory requires the service to have stayed under MaxMemory.
func (n *Node) CheckMemory() {
	t := n.group.t
	t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", n.PID()))
	must(t, err)
	peak, err := strconv.Atoi(strings.TrimSpace(regexp.MustCompile(`VmHWM:(.*)kB`).FindStringSubmatch(string(status))[1]))
	must(t, err)
	t.Logf("node %s took at most %d MiB", n.Name, peak>>10)
	if peak<<10 >= MaxMemory {
		t.Errorf("that is not under %d MiB", MaxMemory>>20)
	}
}
