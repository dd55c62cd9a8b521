package faults

import (
	"testing"

	"golang.org/x/sys/unix"

	"dyad/test/harness"
)

// The overlay that flux_rpc uses is Flux's to keep whole.
var networkModes = []string{"tcp", "ucx", "margo"}

func TestANetworkIsCutAndMended(t *testing.T) {
	harness.EachMode(t, networkModes, func(t *testing.T, options harness.Options) {
		network := harness.NewNetwork(t, 1)
		options.Configure = network.Join
		g := harness.Start(t, options)
		// The consumer holds the catalog, and so can report while it is cut off.
		consumer, owner := g.Nodes[0], g.Nodes[1]
		want := owner.Produce("f", largeSize, 0)
		reader := freezeMidway(t, owner, consumer, "f")
		network.Cut(owner)
		owner.Signal(unix.SIGCONT)
		harness.Eventually(t, "the transfer has failed", func() bool { return consumer.Status().Count("retries") > 0 })
		before := network.Sent(owner, 0)
		network.Mend(owner)
		reader.Prints(want)
		if sent := network.Sent(owner, 0) - before; sent > largeSize-16*mib {
			t.Errorf("the fetch did not resume: %d more bytes were sent", sent)
		}
	})
}

func TestBytesAreDamagedOnTheWay(t *testing.T) {
	harness.EachMode(t, networkModes, func(t *testing.T, options harness.Options) {
		network := harness.NewNetwork(t, 1)
		options.Configure = network.Join
		g := harness.Start(t, options)
		a, b := g.Nodes[0], g.Nodes[1]
		b.Consume("first", a.Produce("first", mib, 0))
		for seed, size := range []int64{6000, 8 * mib} {
			want := a.Produce("f", size, byte(1+seed))
			// The rule changes four bytes of one packet, and mends TCP's own checksum.
			network.Filter(b, "ip length > 1400 meta l4proto tcp limit rate 1/hour burst 1 packets @th,8000,32 set 0xdeadbeef")
			b.Consume("f", want)
			network.Mend(b)
			if counted := b.Status().Count("checksum_failures"); counted != int64(1+seed) {
				t.Errorf("after %d damaged transfers, %d are counted", 1+seed, counted)
			}
		}
	})
}
