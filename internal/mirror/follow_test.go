package mirror

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"dyad/catalog"
)

// held is a catalog whose waits report their keys, and end only with the Mirror.
type held struct {
	catalog.Catalog
	calls chan []uint64
}

func (h held) Await(ctx context.Context, namespace string, from catalog.Cursor) (catalog.Page, error) {
	return h.AwaitKeys(ctx, namespace, from, nil)
}

func (h held) AwaitKeys(ctx context.Context, _ string, _ catalog.Cursor, keys []uint64) (catalog.Page, error) {
	h.calls <- keys
	<-ctx.Done()
	return catalog.Page{}, ctx.Err()
}

func expect(m *Mirror, name string) Watcher {
	w := make(Watcher, 1)
	m.Watch(name, w)
	m.Expect(name, w)
	return w
}

func sharesKey(keys []uint64, e Entry) (shares bool) {
	Keys(e.Append(StartBatch(nil, e.Owner)), func(key uint64) { shares = shares || slices.Contains(keys, key) })
	return shares
}

func TestKeysMatchTheEntriesThatBearOnAName(t *testing.T) {
	m := New(Config{})
	expect(m, "d/e/f")
	moved := entry(Move, "a", "x", 1, 0)
	moved.Text = "d"
	for e, want := range map[Entry]bool{
		file("a", "d/e/f", 1): true, file("a", "d/e/f/below", 1): true, file("a", "d", 1): true, moved: true,
		entry(Seal, "a", "d/e", 1, 0): true, entry(Seal, "a", "", 1, 0): true,
		file("a", "d/e/g", 1): false, file("a", "f", 1): false, entry(Lease, "a", "", 1, 0): false,
	} {
		if sharesKey(m.expectedKeys(), e) != want {
			t.Errorf("%+v wakes the watcher: %v", e, !want)
		}
	}
}

func TestANameThatHasComeIsNotAskedForAgain(t *testing.T) {
	m := New(Config{})
	w := expect(m, "a")
	expect(m, "b")
	m.Wake("a")
	m.Expect("a", w)
	if keys := m.expectedKeys(); sharesKey(keys, file("n", "a", 1)) || !sharesKey(keys, file("n", "b", 1)) {
		t.Errorf("with a woken and b not, the keys are %v", keys)
	}
	<-w
	if m.Expect("a", w); !sharesKey(m.expectedKeys(), file("n", "a", 1)) || m.awaits.expected.Load() != 2 {
		t.Error("a is not expected anew")
	}
}

func TestANewWatchDoesNotWaitForTheCallsInFlight(t *testing.T) {
	h := held{calls: make(chan []uint64, 2*maxAwaits)}
	m := New(Config{Catalog: h, Counters: new(Counters)})
	for i := range 2 * maxAwaits {
		name := fmt.Sprint("f", i)
		if expect(m, name); i == 0 {
			m.Follow()
		}
		if i < maxAwaits {
			if keys := <-h.calls; (keys == nil) != (i == maxAwaits-1) || keys != nil && !sharesKey(keys, file("a", name, 1)) {
				t.Errorf("call %d has the keys %v", i, keys)
			}
		}
	}
	if m.Close(); len(h.calls) > 0 {
		t.Error("more calls followed the one that is for every batch")
	}
}

func TestANodeDoesNotReadForEachPublishOfOthers(t *testing.T) {
	for _, watched := range []string{"", "d/awaited"} {
		a, b := pair(t)
		a.Catalog.(unreliable).Catalog.(catalog.Hosted).Attach(catalog.Host{Keys: Keys})
		if b.Catalog = b.Catalog.(unreliable).Catalog; watched != "" {
			expect(b.Mirror, watched)
		}
		began, before := time.Now(), b.Counters.Reads.Load()
		b.Follow()
		for i := range uint64(500) {
			must(t, a.Flush(t.Context(), a.Queue(file("a", fmt.Sprint("d/", i), i+1))))
		}
		if reads := b.Counters.Reads.Load() - before; reads > 3+int64(time.Since(began)/IdlePause) {
			t.Errorf("watching %q, it read %d times in %v", watched, reads, time.Since(began))
		}
	}
}
