package workflows

import (
	"testing"

	"dyad/test/harness"
)

// A step is a shell script for one of two nodes.
type step struct {
	node   int
	script string
}

func startPosix(t *testing.T, catalog harness.Catalog) *harness.Group {
	return harness.Start(t, harness.Options{Catalog: catalog, Flags: []string{"--posix"}})
}

// asInOneDirectory runs the steps in turn, on their nodes and in an ordinary
// directory. Each must succeed in both, and print the same.
func asInOneDirectory(t *testing.T, steps ...step) {
	ordinary := t.TempDir()
	var want []string
	for _, s := range steps {
		want = append(want, harness.Command(t, "sh", "-ec", s.script).In(ordinary).OK())
	}
	harness.EachCatalog(t, func(t *testing.T, catalog harness.Catalog) {
		g := startPosix(t, catalog)
		for i, s := range steps {
			n := g.Nodes[s.node]
			if got := n.Task(nil, "sh", "-ec", s.script).In(n.Producer).OK(); got != want[i] {
				t.Fatalf("on node %d, %q printed\n%s\nwant\n%s", s.node, s.script, got, want[i])
			}
		}
	})
}
