// Package catalogtest checks a back end against the contract of package catalog.
package catalogtest

import (
	"context"
	"testing"
	"time"

	"dyad/catalog"
)

// Nodes is how many nodes a test may ask for.
const Nodes = 3

const (
	patience = 90 * time.Second
	// namespace is the one that most tests use.
	namespace = "suite"
)

// Run tests a back end. Each test calls newGroup once, for a group that has no
// members and no logs. Each call of join opens a new connection to that group
// from a node below Nodes, which the suite closes. Node 0 joins first and stays
// to the end, so it may hold the catalog.
func Run(t *testing.T, newGroup func(t *testing.T) (join func(node int) catalog.Catalog)) {
	for _, test := range []struct {
		name string
		run  func(*group)
	}{
		{"NodesAgreeOnOneSecret", nodesAgreeOnOneSecret},
		{"RosterHoldsTheLastCards", rosterHoldsTheLastCards},
		{"MissingNamespaceIsEmpty", missingNamespaceIsEmpty},
		{"BatchesOfEverySizeArrive", batchesOfEverySizeArrive},
		{"NamespacesAreSeparate", namespacesAreSeparate},
		{"ReadIsUpToDate", readIsUpToDate},
		{"ReadResumesAnywhere", readResumesAnywhere},
		{"LongLogComesInPages", longLogComesInPages},
		{"NodesSeeOneOrder", nodesSeeOneOrder},
		{"AwaitWakes", awaitWakes},
		{"ContextEndsCalls", contextEndsCalls},
		{"CloseEndsCalls", closeEndsCalls},
	} {
		t.Run(test.name, func(t *testing.T) {
			g := &group{T: t, open: newGroup(t)}
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			g.ctx = ctx
			for node := range Nodes {
				g.nodes = append(g.nodes, g.join(node))
			}
			test.run(g)
		})
	}
}

type group struct {
	*testing.T
	ctx   context.Context
	open  func(node int) catalog.Catalog
	nodes []catalog.Catalog
}

func (g *group) join(node int) catalog.Catalog {
	joined := g.open(node)
	g.Cleanup(func() { joined.Close() })
	return joined
}

func (g *group) must(err error) {
	g.Helper()
	if err != nil {
		g.Fatal(err)
	}
}
