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
//	g := harness.Start(t, harness.Options{Network: network})
type Network struct {
	t     testing.TB
	rails int
	hub   int // a process in the namespace of the bridges
	hosts map[int][]string
	// SharesMounts, if set before the first node joins, lets its commands see what its
	// service mounts. UCX and Margo then find no interface.
	SharesMounts bool
}

// NewNetwork skips the test where namespaces cannot be made.
func NewNetwork(t testing.TB, rails int) *Network {
	t.Helper()
	for _, program := range []string{"unshare", "nsenter", "ip", "tc", "nft"} {
		NeedProgram(t, program)
	}
	NeedRoot(t)
	w := &Network{t: t, rails: rails, hosts: map[int][]string{}}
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

// host returns the prefix of commands in a rank's namespace, which it makes on first use.
func (w *Network) host(rank int) []string {
	w.t.Helper()
	if prefix, made := w.hosts[rank]; made {
		return prefix
	}
	pid := w.namespace()
	// UCX looks for interfaces in /sys, which shows the namespace that mounted it.
	prefix := append(enter(pid), "unshare", "--mount", "--propagation=slave", "sh", "-c", `mount -t sysfs sysfs /sys && exec "$@"`, "sh")
	if w.SharesMounts {
		prefix = enter(pid)
	}
	for rail := range w.rails {
		w.shell(enter(w.hub), "ip link add name port%[1]d-%[2]d master bridge%[2]d up type veth peer name rail%[2]d netns %[3]d", rank, rail, pid)
		w.shell(prefix, "ip address add 10.0.%[1]d.%[2]d/24 dev rail%[1]d; ip link set rail%[1]d up", rail, rank+1)
		Eventually(w.t, "the link is up", func() bool { return strings.Contains(w.shell(prefix, "ip link show rail%d", rail), "state UP") })
	}
	w.hosts[rank] = prefix
	return prefix
}

const listenOnRail = "DYAD_LISTEN=rail0"

// Join is for Options.Configure. Under Flux, use Options.Network.
func (w *Network) Join(n *Node) {
	w.t.Helper()
	n.Prefix = w.host(n.Rank)
	n.Env = append(n.Env, listenOnRail)
}

// brokerScript is a shell script that runs a broker's command line in the namespace of its rank.
func (w *Network) brokerScript(size int) string {
	w.t.Helper()
	script := "export " + listenOnRail + "\ncase $PMI_RANK in\n"
	for rank := range size {
		script += fmt.Sprintf("%d) exec '%s' \"$@\" ;;\n", rank, strings.Join(w.host(rank), "' '"))
	}
	return script + "esac\nexit 1\n"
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
