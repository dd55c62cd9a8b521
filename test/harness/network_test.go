package harness

import "testing"

// Otherwise a test of cut links would pass without cutting anything.
func TestACutSeparatesServices(t *testing.T) {
	EachCatalog(t, func(t *testing.T, catalog Catalog) {
		network := NewNetwork(t, 1)
		g := Start(t, Options{Catalog: catalog, Mode: "tcp", Network: network})
		reader, owner := g.Nodes[0], g.Nodes[1]
		want := owner.Produce("f", 4<<20, 0)
		network.Cut(owner)
		reader.Checksum("f").With("DYAD_TIMEOUT=0.3").Fails("timed out")
		network.Mend(owner)
		reader.Consume("f", want)
	})
}
