package harness

import (
	"encoding/json"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// takeoverTime is how long a leader may be frozen before another has taken over.
const takeoverTime = 5 * time.Second

// Leader returns the node that leads the catalog, once just one says so. It puts up with nodes that are down.
func (g *Group) Leader() *Node {
	g.t.Helper()
	var rows []Status
	Eventually(g.t, "one node leads the catalog", func() bool {
		var report struct{ Nodes []Status }
		_ = json.Unmarshal([]byte(g.Nodes[len(g.Nodes)-1].Dyad("status", "--json").Run().Stdout), &report)
		rows = slices.DeleteFunc(report.Nodes, func(row Status) bool { return !row.Leads })
		return len(rows) == 1
	})
	return g.Nodes[slices.IndexFunc(g.Nodes, func(n *Node) bool { return n.Name == rows[0].Name })]
}

// Freeze stops the node's service for a while.
func (n *Node) Freeze(length time.Duration) {
	n.Signal(unix.SIGSTOP)
	time.Sleep(length)
	n.Signal(unix.SIGCONT)
}

// FreezeLeader is Freeze for so long that the node thaws before, during or after a takeover, as share goes from 0 to 1.
func (n *Node) FreezeLeader(share float64) {
	n.Freeze(time.Duration((0.3 + 0.6*share) * float64(takeoverTime)))
}
