package faults

import (
	"os"
	"testing"

	"dyad/catalog"
	"dyad/internal/mirror"
	"dyad/internal/peer"
	"dyad/test/harness"
)

func TestAFileThatWasHandedOverIsThereToStat(t *testing.T) {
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

func TestAnOwnerHandsOverOnlySmallPublishedFiles(t *testing.T) {
	t.Parallel()
	g := harness.Start(t, harness.Options{})
	a := g.Nodes[0]
	a.Preloaded("sh", "-c", `echo small > "$0"`, a.Producer+"/small").OK()
	a.Produce("large", mib, 0)
	must(t, os.WriteFile(a.Producer+"/unpublished", []byte("unpublished"), 0o600))
	_, link := member(t, g, a)
	expect := func(name string, after uint64) peer.Answer {
		answer, err := link.Call(t.Context(), &peer.Request{Op: peer.Expect, Version: after, Namespace: catalog.DefaultNamespace, Name: name}, nil)
		must(t, err)
		return answer
	}
	file, batch, err := peer.SplitExpected(expect("small", 0).Text)
	must(t, err)
	var entry mirror.Entry
	must(t, mirror.ParseBatch(batch, func(e mirror.Entry) { entry = e }))
	if string(file) != "small\n" || entry.Name != "small" || entry.Size != 6 || entry.Owner != a.Name {
		t.Errorf("got %q with %+v", file, entry)
	}
	for name, after := range map[string]uint64{"small": entry.Version, "large": 0, "unpublished": 0, "absent": 0, "../data/small": 0} {
		if answer := expect(name, after); answer.Status != peer.Missing {
			t.Errorf("%s: %+v", name, answer.Head)
		}
	}
}
