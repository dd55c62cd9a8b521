//go:build flux

package fluxkvs

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"go.uber.org/goleak"

	"dyad/catalog"
	"dyad/catalog/catalogtest"
	"dyad/internal/flux/fluxtest"
	"dyad/internal/journal"
	"dyad/internal/wire"
)

func TestMain(m *testing.M) {
	if mode := os.Getenv(leaderVariable); mode != "" {
		lead(mode)
	}
	// The parallel tests mostly wait for a takeover.
	_ = flag.Set("test.parallel", "10")
	goleak.VerifyTestMain(m)
}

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
		for page := (catalog.Page{Lineage: before}); page.Lineage == before; {
			var err error
			page, err = reader.Catalog.Await(ctx, "gone", reader.Cursor)
			must(t, err)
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
		must(t, writer.Close())
		instance.Run(t, 0, "kvs", "unlink", "-N", "damaged", tailKey)
		if err := reader.CatchUp(ctx); err == nil || !strings.Contains(err.Error(), errDamaged.Error()) {
			t.Errorf("got %v", err)
		}
	})

	t.Run("a name that Flux cannot hold is refused", func(t *testing.T) {
		for _, name := range []string{"", "a\xff", "a\x00b"} {
			if err := follow("").Catalog.Append(ctx, name, one); err == nil || !strings.Contains(err.Error(), "UTF-8") {
				t.Errorf("%q gave %v", name, err)
			}
		}
	})
}

func TestWhatACommitRewritesStaysSmall(t *testing.T) {
	instance := fluxtest.Start(t, 1)
	node, ctx := join(t, instance, 0), bounded(t)
	s, all, end := node.(*kvs).store, []byte{}, tail{}
	for i := range 10 * maxLoose {
		frames := bytes.Repeat([]byte{byte(i)}, 100+i%50*100)
		var err error
		all = append(all, frames...)
		if end, err = s.extend(ctx, end, frames); err != nil || len(end.loose) > maxLoose || len(end.full) != len(all)/blobSize {
			t.Fatalf("%d bytes are in %d and %d blobs: %v", len(all), len(end.full), len(end.loose), err)
		}
	}
	blobs, err := s.load(ctx, slices.Concat(end.full, end.loose)...)
	if err != nil || !bytes.Equal(slices.Concat(blobs...), all) {
		t.Errorf("the blobs differ from what was stored: %v", err)
	}
}

// The operations are those with which version 1 made a log.
func TestALogOfVersion1IsTakenOverWhole(t *testing.T) {
	instance := fluxtest.Start(t, 2)
	node, ctx := join(t, instance, 1), bounded(t)
	s := node.(*kvs).store
	must(t, s.createNamespace(ctx, "n"))
	must(t, s.commit(ctx, "n", put("dyad1-id.2b", []byte{}), link("dyad1-2b", "."), link("dyad1-head", "dyad1-s19"), put("mine", []byte("kept"))))
	var want [][]byte
	for segment := 1; segment <= 19; segment++ {
		key := fmt.Sprint("dyad1-s", segment)
		if segment < 16 {
			key = fmt.Sprintf("dyad1-old.1.%x", segment)
		} else if segment < 18 {
			key = fmt.Sprint("dyad1-old.2.1.", segment-16)
		}
		for i := range 2 {
			want = append(want, fmt.Appendf(nil, "%0*d", 1+70*i, segment))
			must(t, s.commit(ctx, "n", operation{key + ".batches", flagAppend, newObject("val", want[len(want)-1])}))
		}
	}
	// A commit that fails takes the blob of an append that it was merged with out of the content store.
	want = append(want, []byte("merged"))
	merged := operation{"dyad1-head.batches", flagAppend, newObject("val", want[len(want)-1])}
	if err := s.commit(ctx, "n", merged, claim("dyad1-id")); !overtaken(err) {
		t.Fatalf("got %v", err)
	}
	must(t, s.commit(ctx, "n", merged))

	want = append(want, []byte("new"))
	must(t, node.Append(ctx, "n", want[len(want)-1]))
	must(t, node.Close())
	reader := &catalogtest.Reader{Catalog: join(t, instance, 0), Namespace: "n"}
	must(t, reader.CatchUp(ctx))
	must(t, reader.Check(want...))
	if keys := instance.Run(t, 0, "kvs", "ls", "-N", "n"); reader.Lineage != 0x2b || strings.Contains(keys, prefix1) || !strings.Contains(keys, "mine") {
		t.Errorf("the lineage is %x, and the keys are %s", reader.Lineage, keys)
	}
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

func FuzzJournal(f *testing.F) {
	f.Add(journal.Append(journal.Append(nil, wire.AppendWord(nil, 7)), []byte("batch")), uint64(7))
	f.Fuzz(func(t *testing.T, text []byte, from uint64) {
		if frames, err := parseJournal(text, from); err == nil && (len(journal.Whole(frames)) != len(frames) || !bytes.Contains(text, frames)) {
			t.Errorf("got %q", frames)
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
