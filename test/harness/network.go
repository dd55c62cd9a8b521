package harness

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// Network puts each node in a network namespace of its own, with interfaces
// rail0, rail1 and so on that lead to the other nodes and nowhere else:
//
//	network := harness.NewNetwork(t, 1)
//	g := harness.Start(t, harness.Options{Configure: network.Join})
type Network struct {
	t     testing.TB
	rails int
	hub   int // a process in the namespace of the bridges
}

// NewNetwork skips the test where namespaces cannot be made.
func NewNetwork(t testing.TB, rails int) *Network {
	t.Helper()
	for _, program := range []string{"unshare", "nsenter", "ip", "tc", "nft"} {
		NeedProgram(t, program)
	}
	NeedRoot(t)
	w := &Network{t: t, rails: rails}
	w.hub = w.namespace()
	for rail := range rails {
		w.shell(enter(w.hub), "ip link add name bridge%d up type bridge", rail)
	}
	return w
}

// namespace returns a process that keeps a new namespace until the test ends.
func (w *Network) namespace() int {
	w.t.Helper()
	holder := Command(w.t, "unshare", "--net", "sh", "-c", "ip link set lo up && echo ready && exec sleep 7200").Within(1 << 62).Start()
	holder.Await("ready")
	return holder.PID()
}

func enter(pid int) []string { return []string{"nsenter", "--net", "--target", strconv.Itoa(pid)} }

func (w *Network) shell(prefix []string, format string, args ...any) string {
	w.t.Helper()
	return Command(w.t, slices.Concat(prefix, []string{"sh", "-ec", fmt.Sprintf(format, args...)})...).OK()
}

// Join is for Options.Configure.
func (w *Network) Join(n *Node) {
	w.t.Helper()
	pid := w.namespace()
	// UCX looks for interfaces in /sys, which shows the namespace that mounted it.
	n.Prefix = append(enter(pid), "unshare", "--mount", "--propagation=slave", "sh", "-c", `mount -t sysfs sysfs /sys && exec "$@"`, "sh")
	n.Env = append(n.Env, "DYAD_LISTEN=rail0")
	for rail := range w.rails {
		w.shell(enter(w.hub), "ip link add name port%[1]d-%[2]d master bridge%[2]d up type veth peer name rail%[2]d netns %[3]d", n.Rank, rail, pid)
		w.shell(n.Prefix, "ip address add 10.0.%[1]d.%[2]d/24 dev rail%[1]d; ip link set rail%[1]d up", rail, n.Rank+1)
		Eventually(w.t, "the link is up", func() bool { return strings.Contains(w.shell(n.Prefix, "ip link show rail%d", rail), "state UP") })
	}
}

// Filter applies an nftables rule to the packets that reach a node, until Mend.
func (w *Network) Filter(n *Node, rule string) {
	w.t.Helper()
	w.shell(n.Prefix, "nft 'add table ip faults; add chain ip faults in { type filter hook input priority 0; }; add rule ip faults in %s'", rule)
}

// Cut silently drops what a node sends and is sent, until Mend.
func (w *Network) Cut(n *Node) {
	w.t.Helper()
	w.shell(enter(w.hub), `nft 'add table bridge faults%[1]d; add chain bridge faults%[1]d across { type filter hook forward priority 0; };
		add rule bridge faults%[1]d across iifname "port%[1]d-*" drop; add rule bridge faults%[1]d across oifname "port%[1]d-*" drop'`, n.Rank)
}

// Mend undoes Filter and Cut.
func (w *Network) Mend(n *Node) {
	w.t.Helper()
	w.shell(n.Prefix, "nft flush ruleset")
	w.shell(enter(w.hub), "nft 'add table bridge faults%[1]d; delete table bridge faults%[1]d'", n.Rank)
}

// Throttle limits what a node sends on each rail, to a rate such as "100mbit".
func (w *Network) Throttle(n *Node, rate string) {
	w.t.Helper()
	for rail := range w.rails {
		w.shell(n.Prefix, "tc qdisc replace dev rail%d root tbf rate %s burst 1mb latency 100ms", rail, rate)
	}
}

// Sent is the number of bytes that a node has sent on a rail.
func (w *Network) Sent(n *Node, rail int) int64 {
	w.t.Helper()
	sent, err := strconv.ParseInt(strings.TrimSpace(w.shell(n.Prefix, `awk '$1 == "rail%d:" {print $10}' /proc/net/dev`, rail)), 10, 64)
	must(w.t, err)
	return sent
}
