package commands

import (
	"fmt"
	"testing"

	"golang.org/x/sys/unix"

	"dyad/test/harness"
)

func TestStatus(t *testing.T) {
	harness.EachCatalog(t, func(t *testing.T, catalog harness.Catalog) {
		a, b := startPair(t, catalog)
		publish(t, a, "f", "12345")
		quiet(t, b.Dyad("fetch", "data/f"))
		var rows []string
		for _, row := range b.GroupStatus() {
			f := row.Fields
			rows = append(rows, fmt.Sprint(row.Name, " ", row.PID, " ", row.DTL, " ", f["bytes_served"], f["bytes_fetched"], f["bytes_from_origin"]))
		}
		equal(t, "the rows", fmt.Sprint(rows), fmt.Sprintf("[%s %d tcp 5 0 0 %s %d tcp 0 5 0]", a.Name, a.PID(), b.Name, b.PID()))

		a.Task(nil, "sh", "-c", "exec > data/part; echo half; kill -KILL $$").Fails()
		waiter := b.Dyad("fetch", "data/part").Start()
		awaitWaiter(t, b)
		harness.Eventually(t, "the file is unfinished", func() bool { return a.Status().Fields["unfinished_files"] == 1.0 })
		contains(t, a.Dyad("status").OK(), "NODE", "5 B", a.Producer+"/part is unfinished since",
			fmt.Sprintf("pid %d waits for %s/part since", waiter.PID(), b.Consumer))

		b.Signal(unix.SIGSTOP)
		for _, n := range []*harness.Node{a, b} {
			seen := n.GroupStatus()
			equal(t, "who answers", fmt.Sprint(seen[0].Fields["reachable"], seen[1].Fields["reachable"]), "true false")
		}
		contains(t, a.Dyad("status").OK(), "node "+b.Name+" does not answer")
	})
}
