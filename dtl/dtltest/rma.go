package dtltest

import (
	"flag"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"dyad/dtl"

	"golang.org/x/sync/errgroup"
)

const (
	variantVariable = "DYAD_DTLTEST_VARIANT"
	// poisonFreed has glibc overwrite freed memory, so that a use of it fails every time.
	poisonFreed = "GLIBC_TUNABLES=glibc.malloc.perturb=165:glibc.malloc.tcache_count=0"
)

var thorough = flag.Bool("thorough", false, "run every case with spinning transports too, and one variant at a time")

// Network is one way to run an RMA back end.
type Network struct {
	Name   string
	Config dtl.Config
	Env    map[string]string
}

// variants are the networks in both directions, with one kind of progress.
func variants(networks []Network, progress string) (all []Network) {
	for _, network := range networks {
		for _, direction := range []dtl.Direction{dtl.Push, dtl.Pull} {
			variant := network
			variant.Name += "-" + string(direction) + "-" + progress
			variant.Config.Direction, variant.Config.Spin = direction, progress == "spin"
			all = append(all, variant)
		}
	}
	return all
}

func (n Network) setenv(t testing.TB) {
	for name, value := range n.Env {
		t.Setenv(name, value)
	}
}

// RunRMA is Run on each network, in both directions and with both kinds of
// progress. The suite spends its time waiting for deadlines, so the sleeping
// variants run side by side, each in a process of its own. The spinning ones
// cannot, and leave the slowest cases out unless -thorough is given.
func RunRMA(t *testing.T, backend dtl.Backend, networks ...Network) {
	var group errgroup.Group
	for _, variant := range variants(networks, "sleep") {
		if *thorough || os.Getenv(variantVariable) != "" || InPeer() {
			t.Run(variant.Name, func(t *testing.T) { variant.setenv(t); Run(t, backend, variant.Config) })
			continue
		}
		group.Go(func() error { t.Run(variant.Name, runApart); return nil })
	}
	_ = group.Wait()
	for _, variant := range variants(networks, "spin") {
		t.Run(variant.Name, func(t *testing.T) { variant.setenv(t); run(t, backend, variant.Config, !*thorough) })
	}
}

func runApart(t *testing.T) {
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	pattern := exactly(t.Name())
	// Pass on the cases that -run asks for, unless it lists several tests: then its later parts are about those.
	asked, depth := strings.Split(flag.Lookup("test.run").Value.String(), "/"), strings.Count(pattern, "/")+1
	if len(asked) > depth && !strings.Contains(strings.Join(asked[:depth], "/"), "|") {
		pattern += "/" + strings.Join(asked[depth:], "/")
	}
	cmd := exec.CommandContext(t.Context(), self, "-test.v", "-test.run="+pattern, "-test.short="+strconv.FormatBool(testing.Short()))
	cmd.Env = append(os.Environ(), variantVariable+"="+t.Name(), poisonFreed)
	output, err := cmd.CombinedOutput()
	t.Logf("\n%s", output)
	if err != nil || !strings.Contains(string(output), "--- PASS: "+t.Name()) {
		t.Fatalf("the variant failed: %v", err)
	}
}

// BenchmarkRMA is Benchmark for every variant that RunRMA tests.
func BenchmarkRMA(b *testing.B, backend dtl.Backend, networks ...Network) {
	for _, variant := range append(variants(networks, "sleep"), variants(networks, "spin")...) {
		b.Run(variant.Name, func(b *testing.B) { variant.setenv(b); Benchmark(b, backend, variant.Config) })
	}
}
