package catalogtest

import (
	"context"
	"encoding/binary"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"dyad/catalog"
)

// settle lets a call reach its wait. A test passes whether or not it has.
func settle() { time.Sleep(100 * time.Millisecond) }

func nodesSeeOneOrder(g *group) {
	const writers, each = 4 * Nodes, 100
	tasks, ctx := errgroup.WithContext(g.ctx)
	var readers []*Reader
	for node := range Nodes {
		follower, poller := g.reader(node), g.reader(node)
		readers = append(readers, follower, poller)
		tasks.Go(func() error { return follower.Follow(ctx, writers*each) })
		tasks.Go(func() (err error) {
			for err == nil && len(poller.Batches) < writers*each {
				err = poller.CatchUp(ctx)
			}
			return err
		})
	}
	for writer := range writers {
		tasks.Go(func() (err error) {
			for i := 0; i < each && err == nil; i++ {
				batch := make([]byte, 4+i*i*writer/10)
				binary.BigEndian.PutUint32(batch, uint32(writer<<16|i))
				err = g.nodes[writer%Nodes].Append(ctx, namespace, batch)
			}
			return err
		})
	}
	g.must(tasks.Wait())

	late := &Reader{Catalog: g.join(2), Namespace: namespace}
	g.must(late.CatchUp(g.ctx))
	var order [][]byte
	next := map[uint32]uint32{}
	for _, batch := range late.Batches {
		stamp := binary.BigEndian.Uint32(batch.Data)
		writer, i := stamp>>16, stamp&0xffff
		if i != next[writer] {
			g.Fatalf("writer %d's batch %d stands where its batch %d should", writer, i, next[writer])
		}
		next[writer]++
		order = append(order, batch.Data)
	}
	for _, reader := range readers {
		g.must(reader.Check(order...))
		for i, batch := range reader.Batches {
			if batch.End != late.Batches[i].End {
				g.Fatalf("batch %d ends at %d on one node and at %d on another", i, batch.End, late.Batches[i].End)
			}
		}
	}
}

func awaitWakes(g *group) {
	follower, same := g.reader(2), []byte("the same bytes")
	var want [][]byte
	for range 3 {
		want = append(want, same)
		followed := make(chan error, 1)
		go func() { followed <- follower.Follow(g.ctx, len(want)) }()
		settle()
		g.must(g.nodes[1].Append(g.ctx, namespace, same))
		g.must(<-followed)
		g.must(follower.Check(want...))
	}
}

// interrupted returns how a wait for a batch that never comes ends.
func (g *group) interrupted(ctx context.Context, interrupt func()) error {
	followed := make(chan error, 1)
	go func() { followed <- g.reader(1).Follow(ctx, 2) }()
	settle()
	interrupt()
	err := <-followed
	if g.ctx.Err() != nil {
		g.Fatal("the wait went on")
	}
	return err
}

func contextEndsCalls(g *group) {
	want := g.fill(10)
	ctx, cancel := context.WithCancel(g.ctx)
	if err := g.interrupted(ctx, cancel); !errors.Is(err, context.Canceled) {
		g.Errorf("a cancelled wait gives %v", err)
	}
	g.expect(g.reader(1), want...)
}

func closeEndsCalls(g *group) {
	want := g.fill(10)
	closed := g.nodes[1]
	if g.interrupted(g.ctx, func() { g.must(closed.Close()) }) == nil {
		g.Error("a wait succeeded without a batch")
	}
	if _, err := closed.Read(g.ctx, namespace, catalog.Cursor{}); err == nil {
		g.Error("Read works after Close")
	}
	if closed.Append(g.ctx, namespace, want[0]) == nil {
		g.Error("Append works after Close")
	}
	g.expect(&Reader{Catalog: g.join(1), Namespace: namespace}, want...)
}
