package catalogtest

import (
	"math/rand/v2"

	"dyad/catalog"
)

// pattern returns bytes that differ for each seed.
func pattern(seed, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8)}).Read(data)
	return data
}

func (g *group) reader(node int) *Reader {
	return &Reader{Catalog: g.nodes[node], Namespace: namespace}
}

// fill appends a batch of each size, from the nodes in turn.
func (g *group) fill(sizes ...int) (batches [][]byte) {
	for i, size := range sizes {
		batches = append(batches, pattern(i, size))
		g.must(g.nodes[i%Nodes].Append(g.ctx, namespace, batches[i]))
	}
	return batches
}

func (g *group) expect(reader *Reader, want ...[]byte) {
	g.Helper()
	g.must(reader.CatchUp(g.ctx))
	g.must(reader.Check(want...))
}

func repeat(size, count int) []int {
	sizes := make([]int, count)
	for i := range sizes {
		sizes[i] = size
	}
	return sizes
}

func missingNamespaceIsEmpty(g *group) {
	for node := range Nodes {
		g.expect(g.reader(node))
	}
}

func batchesOfEverySizeArrive(g *group) {
	for _, size := range []int{0, catalog.MaxBatch + 1} {
		if g.nodes[1].Append(g.ctx, namespace, make([]byte, size)) == nil {
			g.Errorf("a batch of %d bytes was accepted", size)
		}
	}
	sizes := []int{1, 2, 3, 54, 55, catalog.MaxBatch, 1}
	for size := 64; size < catalog.MaxBatch; size *= 2 {
		sizes = append(sizes, size, size+1)
	}
	follower, followed := g.reader(2), make(chan error, 1)
	go func() { followed <- follower.Follow(g.ctx, len(sizes)) }()
	want := g.fill(sizes...)
	g.must(<-followed)
	g.must(follower.Check(want...))
	for node := range Nodes {
		g.expect(g.reader(node), want...)
	}
}

func namespacesAreSeparate(g *group) {
	names := []string{catalog.DefaultNamespace, "job", "job-2", "job.2", "Job 節"}
	for _, name := range names {
		g.must(g.nodes[1].Append(g.ctx, name, []byte(name)))
		g.must((&Reader{Catalog: g.nodes[2], Namespace: name}).Follow(g.ctx, 1))
	}
	for _, name := range names {
		g.must(g.nodes[0].Append(g.ctx, name, []byte(name)))
	}
	for _, name := range names {
		g.expect(&Reader{Catalog: g.nodes[2], Namespace: name}, []byte(name), []byte(name))
	}
}

func readIsUpToDate(g *group) {
	readers := []*Reader{g.reader(0), g.reader(1), g.reader(2)}
	var want [][]byte
	for i := range 150 {
		want = append(want, pattern(i, 60))
		g.must(g.nodes[i%Nodes].Append(g.ctx, namespace, want[i]))
		if i == 50 {
			// A node that has awaited may answer from what it hears.
			g.must(readers[2].Follow(g.ctx, len(want)))
		}
		g.expect(readers[(i+1+i%2)%Nodes], want...)
	}
}

func readResumesAnywhere(g *group) {
	want := g.fill(repeat(70, 100)...)
	whole := g.reader(1)
	g.expect(whole, want...)
	for i, batch := range whole.Batches {
		rest := g.reader(2)
		rest.Cursor = catalog.Cursor{Epoch: whole.Cursor.Epoch, Offset: batch.End}
		g.expect(rest, want[i+1:]...)
		if rest.Lineage != whole.Lineage {
			g.Fatal("the lineage differs between nodes")
		}
	}
	stale := catalog.Cursor{Epoch: whole.Cursor.Epoch + 1, Offset: whole.Cursor.Offset}
	reader, follower := g.reader(2), g.reader(2)
	reader.Cursor, follower.Cursor = stale, stale
	g.expect(reader, want...)
	g.must(follower.Follow(g.ctx, len(want)))
	g.must(follower.Check(want...))
}

func longLogComesInPages(g *group) {
	want := g.fill(repeat(catalog.MaxBatch, 300)...)
	late := &Reader{Catalog: g.join(1), Namespace: namespace}
	page, err := late.Catalog.Read(g.ctx, namespace, catalog.Cursor{})
	g.must(err)
	if !page.More || len(page.Batches) == 0 || len(page.Batches) == len(want) {
		g.Errorf("the first page has %d of %d large batches, and More is %v", len(page.Batches), len(want), page.More)
	}
	g.expect(late, want...)
}
