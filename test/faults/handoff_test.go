package faults

import (
	"testing"

	"dyad/test/harness"
)

func TestAFileThatWasWaitedForIsThereToStat(t *testing.T) {
	turns := harness.Compile(t, "testdata/turns.c")
	harness.EachCatalog(t, func(t *testing.T, kind harness.Catalog) {
		g := harness.Start(t, harness.Options{Catalog: kind, Nodes: 3, Env: []string{"DYAD_ASYNC_PUBLISH=1"}})
		var players []*harness.Process
		for _, n := range g.Nodes {
			players = append(players, n.Preloaded(turns, n.Producer, string(rune('0'+n.Rank))).Start())
		}
		for _, player := range players {
			player.OK()
		}
	})
}
