package device

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"dyad/test/harness"
)

// fileSize is several times that of a pipeline's buffers, and no multiple of one.
const fileSize = 17<<20 + 12345

var sanitizers = []string{"address,undefined", "thread"}

func source(t testing.TB, name string) string { return harness.Source(t, "test/device/testdata", name) }

// startWithFile starts two nodes, of which the first has published "f".
func startWithFile(t testing.TB) *harness.Group {
	g := harness.Start(t, harness.Options{Mode: "tcp"})
	g.Nodes[0].Produce("f", fileSize, 1)
	return g
}

// reading runs a case of ranges.h, host.c or gpu.c on the second node.
func reading(g *harness.Group, program, name string) *harness.Cmd {
	return g.Nodes[1].Linked(program, name, g.Nodes[1].Consumer+"/f", g.Nodes[0].Producer+"/f")
}

func TestPipeline(t *testing.T) {
	for _, sanitizer := range sanitizers {
		program := harness.Compile(t, source(t, "pipeline.c"), harness.WithLibrarySources(t, sanitizer)...)
		for _, name := range []string{"overlap", "more_writers_than_buffers", "failures_lose_no_buffer", "cancelled_writer"} {
			t.Run(sanitizer+"/"+name, func(t *testing.T) { harness.Command(t, program, name).OK() })
		}
	}
}

func TestReadsThroughThePipeline(t *testing.T) {
	program := harness.Compile(t, source(t, "host.c"), harness.WithLibrarySources(t, sanitizers[0])...)
	g := startWithFile(t)
	for _, name := range []string{"boundaries", "concurrent_callers", "versions", "failure_in_mid_copy", "no_driver"} {
		t.Run(name, func(t *testing.T) { reading(g.For(t), program, name).OK() })
	}
	for name, disturb := range map[string]func(*harness.Group){
		"a shorter version replaces the file": func(g *harness.Group) { g.Nodes[0].Produce("f", fileSize/2, 2) },
		"the service restarts":                func(g *harness.Group) { g.Nodes[1].Restart() },
	} {
		t.Run(name, func(t *testing.T) {
			g := startWithFile(t)
			reader, input := reading(g, program, "stalled").Converse()
			reader.Await("stalled")
			disturb(g)
			input.Close()
			reader.OK()
		})
	}
}

// toolkits returns the roots of the CUDA toolkits here, or skips the test.
func toolkits(t testing.TB) []string {
	roots := filepath.SplitList(cmp.Or(os.Getenv("DYAD_TEST_CUDA"), os.Getenv("CUDA_HOME"), "/usr/local/cuda"))
	for _, root := range roots {
		if _, err := os.Stat(root + "/include/cuda.h"); err != nil {
			t.Skip("DYAD_TEST_CUDA names no CUDA toolkit:", err)
		}
	}
	return roots
}

func TestDeclarationsMatchTheDriversHeader(t *testing.T) {
	for _, root := range toolkits(t) {
		// The second is here so that it is compiled where it cannot run.
		for _, name := range []string{"declarations.c", "gpu.c"} {
			harness.Compile(t, source(t, name), "-c", "-isystem", root+"/include", "-I"+harness.Path(t, "include"))
		}
	}
}

func TestCommandsSayThatThereIsNoGPU(t *testing.T) {
	n := harness.New(t, harness.Options{Nodes: 1}).Nodes[0]
	n.Env = slices.Concat(n.Env, []string{"CUDA_VISIBLE_DEVICES="})
	if report := n.Dyad("doctor").OK(); !strings.Contains(report, "Device buffers\n  -     they do not work: there is no CUDA device") {
		t.Error(report)
	}
	n.Dyad("bench", "--rows=device", "--dir", t.TempDir()).Fails("need a GPU", "no CUDA device")
}
