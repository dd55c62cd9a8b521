package mirror

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"dyad/catalog"
	"dyad/catalog/embedded"
	"dyad/dtl"
	"dyad/dtl/tcp"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// node is a Mirror of a real catalog, whose appends can be made to fail.
type node struct {
	*Mirror
	applied, rebuilt atomic.Int64
	// failBefore and failAfter count down appends that fail without and with effect.
	failBefore, failAfter atomic.Int64
}

func (n *node) Applied(*Change)            { n.applied.Add(1) }
func (n *node) Settling()                  {}
func (n *node) Refused(*Change)            {}
func (n *node) Exclude(_, _ string) func() { return func() {} }
func (n *node) Rebuilt(_, _ uint64)        { n.rebuilt.Add(1) }

type unreliable struct {
	catalog.Catalog
	node *node
}

func (u unreliable) Append(ctx context.Context, namespace string, batch []byte) error {
	if u.node.failBefore.Add(-1) >= 0 {
		return errors.New("the request was lost")
	}
	err := u.Catalog.Append(ctx, namespace, batch)
	if u.node.failAfter.Add(-1) >= 0 {
		return errors.New("the answer was lost")
	}
	return err
}

func join(t *testing.T, dir, name string) *node {
	c, err := embedded.Open(dir, tcp.Backend(), dtl.Config{})
	must(t, err)
	n := new(node)
	n.Mirror = New(Config{Catalog: unreliable{c, n}, Namespace: "test", Node: name, Observer: n, Counters: new(Counters)})
	t.Cleanup(func() { n.Close(); c.Close() })
	must(t, n.Sync(t.Context()))
	return n
}

func pair(t *testing.T) (a, b *node) {
	dir := t.TempDir()
	return join(t, dir, "a"), join(t, dir, "b")
}

func (n *node) has(t *testing.T, want Entry) {
	t.Helper()
	if got, _ := n.Lookup(want.Name); got != want {
		t.Errorf("node %s has %+v, want %+v", n.Node, got, want)
	}
}

func TestSyncSeesEveryFlushThatHasReturned(t *testing.T) {
	a, b := pair(t)
	b.Follow()
	const writers, versions = 8, 50
	var running sync.WaitGroup
	for writer := range writers {
		running.Go(func() {
			for version := range uint64(versions) {
				e := file("a", fmt.Sprint("d/", writer), version+1)
				if err := errors.Join(a.Flush(t.Context(), a.Queue(e)), b.Sync(t.Context())); err != nil {
					t.Error(err)
				}
				b.has(t, e)
			}
		})
	}
	running.Wait()
	if got := b.applied.Load(); got != writers*versions {
		t.Errorf("the observer heard of %d changes", got)
	}
}

func TestQueuedEntriesShareFullBatches(t *testing.T) {
	a, b := pair(t)
	const count = 1000
	for i := range uint64(count) {
		a.Queue(file("a", fmt.Sprint(strings.Repeat("directory/", 99), i), i+1))
	}
	must(t, errors.Join(a.Flush(t.Context(), a.Queued()), b.Sync(t.Context())))
	if appends := a.Counters.Appends.Load(); b.applied.Load() != count || appends > count*1100/catalog.MaxBatch+1 {
		t.Errorf("%d entries arrived in %d appends", b.applied.Load(), appends)
	}
}

func TestFailedAppendsAreRepeatedInOrder(t *testing.T) {
	a, b := pair(t)
	a.failBefore.Store(1)
	a.failAfter.Store(2)
	a.Queue(file("a", "f", 1))
	must(t, errors.Join(a.Flush(t.Context(), a.Queue(file("a", "f", 2))), b.Sync(t.Context())))
	if b.has(t, file("a", "f", 2)); b.applied.Load() != 2 {
		t.Errorf("the observer heard of %d changes", b.applied.Load())
	}

	a.failBefore.Store(1 << 30)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if err := a.Flush(ctx, a.Queue(file("a", "late", 3))); err == nil || !strings.Contains(err.Error(), "the request was lost") {
		t.Fatalf("without the catalog, Flush gave %v", err)
	}
	a.failBefore.Store(0)
	must(t, errors.Join(a.Flush(t.Context(), a.Queue(file("a", "f", 4))), b.Sync(t.Context())))
	b.has(t, file("a", "late", 3))
}

func TestWatchersWake(t *testing.T) {
	a, b := pair(t)
	a.Follow()
	b.Follow()
	link := entry(Link, "a", "l", 3, 0)
	link.Text = "d"
	for watched, e := range map[string]Entry{"f": file("a", "f", 1), "d": file("a", "d/e/f", 2), "l/e": link, "g/below": file("a", "g", 5), "s/absent": entry(Seal, "a", "s", 4, 0)} {
		w := make(Watcher, 1)
		b.Watch(watched, w)
		b.Expect(watched, w)
		must(t, a.Post(t.Context(), a.Queue(e)))
		select {
		case <-w:
		case <-time.After(30 * time.Second):
			t.Fatalf("%+v did not wake the watcher of %q", e, watched)
		}
		b.Unwatch(watched, w)
	}
	must(t, b.Sync(t.Context()))
	kinds := map[string]Kind{}
	b.Children("", func(base string, item Item) { kinds[base] = item.Kind })
	if !maps.Equal(kinds, map[string]Kind{"f": File, "g": File, "d": 0, "l": Link}) || !b.IsDir("d/e") || !b.Outcome("s/absent").Sealed || b.awaits.expected.Load() != 0 || len(b.watchedBelow) > 0 {
		t.Errorf("the top holds %v, and the watchers are %v", kinds, b.watches)
	}
}

func TestNewEpochRebuilds(t *testing.T) {
	a, b := pair(t)
	must(t, a.Catalog.Append(t.Context(), "test", []byte("not a batch")))
	must(t, a.Flush(t.Context(), a.Queue(file("a", "f", 1))))
	must(t, errors.Join(a.Catalog.Close(), b.Sync(t.Context())))
	if b.has(t, file("a", "f", 1)); b.rebuilt.Load() != 2 {
		t.Errorf("built %d times", b.rebuilt.Load())
	}
}
