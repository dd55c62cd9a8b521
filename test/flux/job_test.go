// Package flux tests DYAD inside real Flux instances.
package flux

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"dyad/test/harness"
)

func start(t testing.TB, nodes int, mode string) *harness.Group {
	return harness.Start(t, harness.Options{Catalog: harness.Flux, Nodes: nodes, Mode: mode})
}

// pass sends a file between two nodes, with the reader started first.
func pass(t testing.TB, from, to *harness.Node, name string, env ...string) {
	t.Helper()
	reader := to.Preloaded("cat", filepath.Join(to.Consumer, name)).With(env...).Start()
	from.Preloaded("sh", "-c", `echo "$1" > "$0"`, filepath.Join(from.Producer, name), name).With(env...).OK()
	if got := reader.OK(); got != name+"\n" {
		t.Fatalf("%s holds %q", name, got)
	}
}

func TestForkedReadersGetWhatAnotherRankWrites(t *testing.T) {
	workload := harness.Workload(t)
	for _, mode := range []string{"tcp", "ucx", "flux_rpc"} {
		t.Run(mode, func(t *testing.T) {
			g := start(t, 3, mode)
			producer, consumer := g.Nodes[1], g.Nodes[2]
			const count = 2
			var total int64
			for _, size := range []int64{0, 4096, 1<<20 + 1, 100_000_000} {
				name := fmt.Sprint(size)
				reader := consumer.Preloaded(workload, "read", consumer.Consumer+"/"+name, fmt.Sprint(count), name, "5", "3").Start()
				producer.Command("mkdir", producer.Producer+"/"+name).OK()
				producer.Preloaded(workload, "write", producer.Producer+"/"+name, fmt.Sprint(count), name, "5").OK()
				reader.OK()
				total += count * size
			}
			if status := consumer.Status(); status.DTL != mode || status.BytesFetched != total {
				t.Errorf("fetched %d bytes over %s, want %d, each once", status.BytesFetched, status.DTL, total)
			}
		})
	}
}

func TestFluxRPCNeedsNoOtherConnection(t *testing.T) {
	g := start(t, 3, "flux_rpc")
	pass(t, g.Nodes[1], g.Nodes[2], "f")
	rows := g.Nodes[0].GroupStatus()
	if len(rows) != len(g.Nodes) {
		t.Fatalf("the status has %d rows", len(rows))
	}
	for _, row := range rows {
		if sockets := internetSockets(t, row.PID); len(sockets) > 0 {
			t.Errorf("the service of rank %s has these sockets:\n%s", row.Name, strings.Join(sockets, ""))
		}
	}
}

func internetSockets(t *testing.T, pid int) (lines []string) {
	links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	if len(links) == 0 {
		t.Fatalf("there is no process %d", pid)
	}
	held := map[string]bool{}
	for _, link := range links {
		target, _ := os.Readlink(link)
		held[target] = true
	}
	const inodeColumn = 9
	for _, protocol := range []string{"tcp", "tcp6", "udp", "udp6"} {
		table, _ := os.ReadFile(fmt.Sprintf("/proc/%d/net/%s", pid, protocol))
		for line := range strings.Lines(string(table)) {
			if held["socket:["+strings.Fields(line)[inodeColumn]+"]"] {
				lines = append(lines, line)
			}
		}
	}
	return lines
}

func TestRemovingANamespaceForgetsItsNames(t *testing.T) {
	const namespace = "DYAD_KVS_NAMESPACE=run"
	g := start(t, 3, "")
	producer, consumer := g.Nodes[1], g.Nodes[2]
	producer.Command("flux", "kvs", "namespace", "create", "run").OK()
	pass(t, producer, consumer, "fetched", namespace)
	producer.Preloaded("sh", "-c", `echo old > "$0"`, producer.Producer+"/unfetched").With(namespace).OK()
	exists := func() bool {
		return consumer.Preloaded("stat", consumer.Consumer+"/unfetched").With(namespace).Run().Status == 0
	}
	if !exists() {
		t.Fatal("the published name is missing")
	}

	producer.Command("flux", "kvs", "namespace", "remove", "run").OK()
	harness.Eventually(t, "the name has gone with its namespace", func() bool { return !exists() })
	if list := producer.Command("flux", "kvs", "namespace", "list").OK(); strings.Contains(list, "run") {
		t.Errorf("the namespace came back by itself:\n%s", list)
	}
	pass(t, producer, consumer, "later", namespace)
	if exists() {
		t.Error("the name came back with the new namespace")
	}
}
