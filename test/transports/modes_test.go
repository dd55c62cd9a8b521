// Package transports_test runs real groups over every mode.
package transports_test

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"dyad/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

var (
	allModes     = []string{"tcp", "ucx", "margo:ofi+tcp", "margo:na+sm", "flux_rpc"}
	rmaModes     = []string{"ucx", "margo:ofi+tcp", "margo:na+sm"}
	networkModes = []string{"tcp", "ucx", "margo:ofi+tcp"}
)

// exchange has three forked readers wait for files of each size, and checks
// that each byte crossed once, in the given mode.
func exchange(t *testing.T, g *harness.Group, mode string, sizes ...int64) {
	t.Helper()
	workload, owner, consumer := harness.Workload(t), g.Nodes[0], g.Nodes[1]
	var total int64
	for _, size := range sizes {
		dir, text := fmt.Sprint("/size", size), fmt.Sprint(size)
		reader := consumer.Preloaded(workload, "read", consumer.Consumer+dir, "1", text, "7", "3").Start()
		owner.Command("mkdir", owner.Producer+dir).OK()
		owner.Preloaded(workload, "write", owner.Producer+dir, "1", text, "7").OK()
		reader.OK()
		total += size
	}
	if status := consumer.Status(); status.BytesFetched != total || status.DTL != mode {
		t.Errorf("fetched %d bytes over %s, want %d over %s", status.BytesFetched, status.DTL, total, mode)
	}
	owner.CheckMemory()
	consumer.CheckMemory()
}

func TestEveryModeMovesFiles(t *testing.T) {
	harness.EachMode(t, allModes, func(t *testing.T, options harness.Options) {
		exchange(t, harness.Start(t, options), options.Mode, 0, 4096, 1<<20+1, 100_000_000)
	})
}

func TestEveryModeWorksUnderFlux(t *testing.T) {
	harness.EachMode(t, networkModes, func(t *testing.T, options harness.Options) {
		options.Catalog = harness.Flux
		exchange(t, harness.Start(t, options), options.Mode, 4096, 9<<20+1)
	})
}

func TestDirectionsAndProgress(t *testing.T) {
	harness.EachMode(t, rmaModes, func(t *testing.T, options harness.Options) {
		for _, flags := range []string{"--direction=pull", "--direction=pull --progress=spin", "--direction=push --progress=spin",
			"--direction=pull --rail=lo --rail=lo", "--direction=push --rail=lo --rail=lo"} {
			t.Run(flags, func(t *testing.T) {
				options.Flags = strings.Fields(flags)
				exchange(t, harness.Start(t, options), options.Mode, 4096, 20<<20+1)
			})
		}
	})
}

func TestNodesWithDifferentNumbersOfRails(t *testing.T) {
	harness.EachMode(t, networkModes, func(t *testing.T, options harness.Options) {
		options.Configure = func(n *harness.Node) {
			for range 1 + n.Rank {
				n.Flags = append(n.Flags, "--rail=lo")
			}
		}
		g := harness.Start(t, options)
		exchange(t, g, options.Mode, 20<<20+1)
		g.Nodes[0].Consume("back", g.Nodes[1].Produce("back", 20<<20, 1))
	})
}

func TestBetweenNetworkNamespaces(t *testing.T) {
	harness.EachMode(t, append(networkModes, "auto"), func(t *testing.T, options harness.Options) {
		network := harness.NewNetwork(t, 1)
		options.Configure = network.Join
		g := harness.Start(t, options)
		exchange(t, g, strings.Replace(options.Mode, "auto", "tcp", 1), 0, 4096, 1<<20+1, 100_000_000)
		if sent := network.Sent(g.Nodes[0], 0); sent < 100_000_000 {
			t.Errorf("only %d bytes took the network", sent)
		}
	})
}

func TestBothRailsCarryOneFile(t *testing.T) {
	harness.EachMode(t, networkModes, func(t *testing.T, options harness.Options) {
		const size = 64 << 20
		network := harness.NewNetwork(t, 2)
		options.Configure, options.Flags = network.Join, []string{"--rail=rail0", "--rail=rail1"}
		g := harness.Start(t, options)
		owner, consumer := g.Nodes[0], g.Nodes[1]
		consumer.Consume("f", owner.Produce("f", size, 1))
		first, second := network.Sent(owner, 0), network.Sent(owner, 1)
		if min(first, second) < size/8 || first+second < size {
			t.Errorf("the rails carried %d and %d bytes of %d", first, second, size)
		}

		network.Filter(consumer, "iifname rail1 drop")
		consumer.Consume("g", owner.Produce("g", size, 2))
	})
}

func TestAnIdleServiceSleeps(t *testing.T) {
	harness.EachMode(t, append(allModes, "auto"), func(t *testing.T, options harness.Options) {
		g := harness.Start(t, options)
		g.Nodes[1].Consume("f", g.Nodes[0].Produce("f", 9<<20, 1))
		for _, n := range g.Nodes {
			harness.Eventually(t, "node "+n.Name+" uses under 1% of a core", func() bool {
				const period = 2 * time.Second
				before := processorTime(t, n.PID())
				time.Sleep(period)
				return processorTime(t, n.PID())-before < period/100
			})
		}
	})
}

func processorTime(t *testing.T, pid int) (total time.Duration) {
	threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	for _, thread := range threads {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%s/schedstat", pid, thread.Name()))
		running, _, _ := strings.Cut(string(stat), " ")
		nanoseconds, _ := strconv.ParseInt(running, 10, 64)
		total += time.Duration(nanoseconds)
	}
	if total == 0 {
		t.Fatalf("cannot tell the processor time of process %d: %v", pid, err)
	}
	return total
}
