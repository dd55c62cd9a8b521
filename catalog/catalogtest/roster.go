package catalogtest

import (
	"bytes"
	"errors"
	"maps"

	"golang.org/x/sync/errgroup"

	"dyad/catalog"
)

func nodesAgreeOnOneSecret(g *group) {
	secrets := make([][]byte, 4*Nodes)
	var racers errgroup.Group
	for i := range secrets {
		racers.Go(func() (err error) {
			secrets[i], err = g.nodes[i%Nodes].Secret(g.ctx)
			return err
		})
	}
	g.must(racers.Wait())
	late, err := g.join(1).Secret(g.ctx)
	g.must(err)
	if len(late) != 32 || bytes.Equal(late, make([]byte, 32)) {
		g.Fatalf("the secret is %x", late)
	}
	for _, secret := range secrets {
		if !bytes.Equal(secret, late) {
			g.Fatal("two nodes have different secrets")
		}
	}
}

func rosterHoldsTheLastCards(g *group) {
	want := map[string][]byte{}
	check := func() {
		g.Helper()
		for _, node := range g.nodes {
			cards, err := node.Members(g.ctx)
			g.must(err)
			if !maps.EqualFunc(cards, want, bytes.Equal) {
				g.Fatalf("the roster is %.20q, want %.20q", cards, want)
			}
		}
	}
	check()
	for i, change := range []struct {
		node string
		card []byte
	}{
		{"a", []byte("first")}, {"a.example", pattern(1, 5000)}, {"a/b 節", []byte{0, 255}},
		{"a", pattern(2, 200)}, {"a.example", nil}, {"never", nil},
	} {
		g.must(g.nodes[i%Nodes].Announce(g.ctx, change.node, change.card))
		card, err := g.nodes[(i+1)%Nodes].Member(g.ctx, change.node)
		if change.card == nil {
			delete(want, change.node)
			if !errors.Is(err, catalog.ErrNoMember) {
				g.Fatalf("a removed card gives %v", err)
			}
		} else if want[change.node] = change.card; err != nil || !bytes.Equal(card, change.card) {
			g.Fatalf("the card of %q is %.20q, %v", change.node, card, err)
		}
		check()
	}
}
