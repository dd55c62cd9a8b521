//go:build flux

package fluxkvs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"go.uber.org/goleak"

	"dyad/catalog"
	"dyad/catalog/catalogtest"
	"dyad/internal/flux/fluxtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func join(t testing.TB, instance *fluxtest.Instance, rank int) catalog.Catalog {
	t.Helper()
	joined, err := Open(instance.URI(rank), zerolog.New(zerolog.NewTestWriter(t)))
	must(t, err)
	t.Cleanup(func() { joined.Close() })
	return joined
}

func bounded(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 90*time.Second)
	t.Cleanup(cancel)
	return ctx
}

// Rank 0 has no node here, and rank 3 reaches it through rank 1.
func TestContract(t *testing.T) {
	catalogtest.Run(t, func(t *testing.T) func(int) catalog.Catalog {
		instance := fluxtest.Start(t, catalogtest.Nodes+1, "-o,-Stbon.topo=kary:2")
		return func(node int) catalog.Catalog { return join(t, instance, node+1) }
	})
}

func TestNamespacesThatUsersManage(t *testing.T) {
	instance := fluxtest.Start(t, 3)
	writer, ctx := join(t, instance, 1), bounded(t)
	follow := func(namespace string) *catalogtest.Reader {
		return &catalogtest.Reader{Catalog: join(t, instance, 2), Namespace: namespace}
	}
	exists := func(namespace string) bool {
		return slices.Contains(strings.Fields(instance.Run(t, 0, "kvs", "namespace", "list")), namespace)
	}
	one, two := []byte("one"), []byte("two")

	t.Run("removal forgets the log, and only Append brings it back", func(t *testing.T) {
		reader := follow("gone")
		must(t, writer.Append(ctx, "gone", one))
		must(t, reader.Follow(ctx, 1))
		before := reader.Lineage
		instance.Run(t, 0, "kvs", "namespace", "remove", "gone")
		page, err := reader.Catalog.Await(ctx, "gone", reader.Cursor)
		must(t, err)
		if page.Lineage == before || page.Epoch == reader.Cursor.Epoch {
			t.Errorf("the removal went unnoticed: %+v", page)
		}
		must(t, reader.CatchUp(ctx))
		must(t, reader.Check())
		if exists("gone") {
			t.Error("reading created the namespace")
		}
		must(t, writer.Append(ctx, "gone", two))
		must(t, reader.Follow(ctx, 1))
		must(t, reader.Check(two))
		if reader.Lineage == before {
			t.Error("the lineage is the same")
		}
	})

	t.Run("a writer notices a namespace that was made anew", func(t *testing.T) {
		reader := follow("anew")
		must(t, writer.Append(ctx, "anew", one))
		must(t, reader.Follow(ctx, 1))
		instance.Run(t, 0, "kvs", "namespace", "remove", "anew")
		for !exists("anew") {
			must(t, ctx.Err())
			_, _ = instance.Try(0, "kvs", "namespace", "create", "anew")
		}
		must(t, writer.Append(ctx, "anew", two))
		must(t, reader.CatchUp(ctx))
		must(t, reader.Check(two))
	})

	t.Run("a user's keys and the log leave each other alone", func(t *testing.T) {
		instance.Run(t, 0, "kvs", "namespace", "create", "mine")
		reader := follow("mine")
		for i := range 2 {
			instance.Run(t, 0, "kvs", "put", "-N", "mine", fmt.Sprintf("key%d=kept", i))
			must(t, writer.Append(ctx, "mine", one))
			must(t, reader.Follow(ctx, i+1))
		}
		must(t, reader.Check(one, one))
		if got := instance.Run(t, 0, "kvs", "get", "-N", "mine", "key0"); got != "kept" {
			t.Errorf("the user's key is %q", got)
		}
	})

	t.Run("damage is an error", func(t *testing.T) {
		reader := follow("damaged")
		must(t, writer.Append(ctx, "damaged", one))
		must(t, reader.Follow(ctx, 1))
		instance.Run(t, 0, "kvs", "unlink", "-N", "damaged", headKey)
		if err := reader.CatchUp(ctx); !errors.Is(err, errDamaged) {
			t.Errorf("got %v", err)
		}
	})

	t.Run("a name that Flux cannot hold is refused", func(t *testing.T) {
		for _, name := range []string{"", "a\xff", "a\x00b"} {
			if writer.Append(ctx, name, one) == nil {
				t.Errorf("%q was accepted", name)
			}
		}
	})
}

func TestWhatACommitRewritesStaysSmall(t *testing.T) {
	const batches = 40 * segmentLength
	node, ctx := join(t, fluxtest.Start(t, 1), 0), bounded(t)
	var want [][]byte
	for i := range batches {
		want = append(want, fmt.Appendf(nil, "%060d", i))
		must(t, node.Append(ctx, "long", want[i]))
		node.(*kvs).rolls.Wait()
		if i == batches/2 { // from here on, segments are also packed
			must(t, (&catalogtest.Reader{Catalog: node, Namespace: "long"}).Follow(ctx, i))
		}
	}
	space, err := node.(*kvs).namespace("long")
	must(t, err)
	view, err := space.appender.look(ctx)
	must(t, err)
	open, err := view.segment(ctx, view.open)
	must(t, err)
	if len(view.top) > 7 || open.count() > segmentLength {
		t.Errorf("the root has %d keys and the open segment %d batches", len(view.top), open.count())
	}
	if old, err := view.segment(ctx, view.open-2); err != nil || len(old.inline) != segmentLength {
		t.Errorf("the last archived segment is not packed: %v", err)
	}
	reader := &catalogtest.Reader{Catalog: node, Namespace: "long"}
	must(t, reader.CatchUp(ctx))
	must(t, reader.Check(want...))

	late := rolling(view.id, 2, view.top[segmentKey(view.open)], nil)
	if err := space.appender.store.commit(ctx, "long", late...); !overtaken(err) {
		t.Errorf("a late roll gives %v", err)
	}
}

func TestABatchSurvivesAFailedMerge(t *testing.T) {
	instance := fluxtest.Start(t, 2)
	writer, ctx := join(t, instance, 1), bounded(t)
	one, two := []byte("one"), []byte("two")
	must(t, writer.Append(ctx, "n", one))
	// This is what the KVS makes of an append and a commit that fails.
	if err := writer.(*kvs).store.commit(ctx, "n", appendTo(appendKey, two), claim(idKey)); !overtaken(err) {
		t.Fatalf("got %v", err)
	}
	must(t, writer.Append(ctx, "n", two))
	reader := &catalogtest.Reader{Catalog: join(t, instance, 1), Namespace: "n"}
	must(t, reader.CatchUp(ctx))
	must(t, reader.Check(one, two))
}

func TestLosingTheBrokerEndsAWait(t *testing.T) {
	instance := fluxtest.Start(t, 1)
	reader, ctx := &catalogtest.Reader{Catalog: join(t, instance, 0), Namespace: "n"}, bounded(t)
	followed := make(chan error)
	go func() { followed <- reader.Follow(ctx, 1) }()
	must(t, instance.Stop())
	if err := <-followed; err == nil || ctx.Err() != nil {
		t.Errorf("got %v", err)
	}
}

func FuzzEvent(f *testing.F) {
	f.Add([]byte(`{"rootseq":1,"keys":{"dyad1-1.dyad1-probe":null,"dyad1-note-1-YQ":null,"dyad1-s2":null}}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		var c commit
		end := tail{id: 1, end: offsetOf(1, 0)}
		if json.Unmarshal(text, &c) != nil || !end.apply(c) {
			return
		}
		last := end.since
		for _, batch := range end.recent {
			if batch.End <= last || batch.End > end.end || len(batch.Data) == 0 {
				t.Fatalf("the tail is %+v", end)
			}
			last = batch.End
		}
	})
}

func FuzzUnpack(f *testing.F) {
	f.Add(pack(pack(nil, []byte("a")), []byte("bc")))
	f.Fuzz(func(t *testing.T, packed []byte) {
		batches, ok := unpack(packed)
		var again []byte
		for _, batch := range batches {
			again = pack(again, batch)
		}
		if ok && !slices.Equal(again, packed) {
			t.Errorf("%q became %q", packed, again)
		}
	})
}

func BenchmarkLog(b *testing.B) {
	instance := fluxtest.Start(b, 3)
	writer, other, batch := join(b, instance, 1), join(b, instance, 2), make([]byte, 80)
	count := 0
	add := func(b *testing.B) {
		count++
		copy(batch, fmt.Sprint(count))
		must(b, writer.Append(b.Context(), b.Name(), batch))
	}
	b.Run("Append", func(b *testing.B) {
		for b.Loop() {
			add(b)
		}
	})
	b.Run("AppendToAwait", func(b *testing.B) {
		reader := catalogtest.Reader{Catalog: other, Namespace: b.Name()}
		for b.Loop() {
			add(b)
			must(b, reader.Follow(b.Context(), len(reader.Batches)+1))
		}
	})
	b.Run("Read", func(b *testing.B) {
		reader := catalogtest.Reader{Catalog: other, Namespace: b.Name()}
		add(b)
		must(b, reader.Follow(b.Context(), 1))
		for b.Loop() {
			must(b, reader.CatchUp(b.Context()))
		}
	})
}
