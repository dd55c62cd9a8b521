package leader

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"dyad/catalog"
	"dyad/catalog/catalogtest"
	"dyad/dtl"
	"dyad/dtl/tcp"
	"dyad/internal/journal"
)

// The back ends test this package on their Records. The tests here need one that they can make fail.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("os/signal.loop")) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// memory is a Record and its one Log.
type memory struct {
	full    atomic.Bool
	commits atomic.Int64

	mu   sync.Mutex
	term Term
}

func (m *memory) Latest(context.Context) (Term, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.term, nil
}

func (m *memory) Claim(_ context.Context, last, next Term) (won bool, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if won = m.term == last; won {
		m.term = next
	}
	return won, nil
}

func (m *memory) Stand(context.Context, Term, Silence) (bool, error)    { return true, nil }
func (m *memory) Resign()                                               {}
func (m *memory) Deposed(context.Context, Term) (bool, error)           { return false, nil }
func (m *memory) Rewrite(context.Context, []byte, uint64, []byte) error { return nil }
func (m *memory) Close(context.Context, []byte)                         {}

func (m *memory) Open(context.Context, Term, string, bool, func()) (Log, Contents, error) {
	return m, Contents{Epoch: 1, Lineage: 1, Behind: true}, nil
}

func (m *memory) Write([]byte) error {
	if m.full.Load() {
		return errors.New("write log: " + syscall.ENOSPC.Error())
	}
	return nil
}

func (m *memory) Commit(context.Context, []byte) error {
	m.commits.Add(1)
	return nil
}

// joined is a Node with no roster.
type joined struct {
	*Node
	roster
}

type roster interface {
	Secret(context.Context) ([]byte, error)
	Announce(context.Context, string, []byte) error
	Member(context.Context, string) ([]byte, error)
	Members(context.Context) (map[string][]byte, error)
}

func join(t testing.TB, m *memory) joined {
	n, err := New(m, nil, tcp.Backend(), dtl.Config{})
	must(t, err)
	t.Cleanup(func() { n.Close() })
	must(t, n.Join(t.Context()))
	return joined{Node: n}
}

func TestAFullDiskIsReportedOnEveryNode(t *testing.T) {
	m := new(memory)
	first, other := join(t, m), join(t, m)
	must(t, other.Append(t.Context(), "n", []byte("a")))
	m.full.Store(true)
	for _, n := range []joined{first, other} {
		if err := n.Append(t.Context(), "n", []byte("b")); !errors.Is(err, syscall.ENOSPC) {
			t.Errorf("got %v", err)
		}
	}
	m.full.Store(false)
	must(t, other.Append(t.Context(), "n", []byte("c")))
	r := catalogtest.Reader{Catalog: other, Namespace: "n"}
	must(t, errors.Join(r.CatchUp(t.Context()), r.Check([]byte("a"), []byte("c"))))
}

func TestAFailureNamesOnlyItsOwnErrno(t *testing.T) {
	for text, want := range map[string]error{
		"write f: no such device or address": syscall.ENXIO,
		"write f: no such device":            syscall.ENODEV,
		"write f: disk quota exceeded":       syscall.EDQUOT,
		"offset 9 is past the end":           nil,
	} {
		if err := parseFailure(text); !errors.Is(errors.Unwrap(err), want) || !strings.HasSuffix(err.Error(), text) {
			t.Errorf("%q gave %v, caused by %v", text, err, errors.Unwrap(err))
		}
	}
}

func TestANodeKeepsBatchesUntilTheyAreCommittedTogether(t *testing.T) {
	m := new(memory)
	_, n := join(t, m), join(t, m)
	began := time.Now()
	for range 500 {
		must(t, n.Append(t.Context(), "n", []byte("a")))
	}
	r := catalogtest.Reader{Catalog: n, Namespace: "n"}
	for len(n.retained) > 0 {
		must(t, r.CatchUp(t.Context()))
	}
	if commits := m.commits.Load(); commits == 0 || commits > int64(time.Since(began)/commitEvery) {
		t.Errorf("there were %d commits in %v", commits, time.Since(began))
	}
}

func TestReadersBehindASnapshotGetIt(t *testing.T) {
	m, ctx := new(memory), t.Context()
	first, n := join(t, m), join(t, m)
	// It takes more than one page.
	var parts [][]byte
	for i := range 20 {
		parts = append(parts, bytes.Repeat([]byte{byte(i)}, catalog.MaxBatch))
	}
	lagging, current := catalogtest.Reader{Catalog: n, Namespace: "n"}, catalogtest.Reader{Catalog: n, Namespace: "n"}
	var all [][]byte
	for i := range 6 {
		all = append(all, bytes.Repeat([]byte{'a' + byte(i)}, catalog.MaxBatch))
		if must(t, n.Append(ctx, "n", all[i])); i == 0 {
			must(t, lagging.CatchUp(ctx))
		}
	}
	for must(t, current.CatchUp(ctx)); len(n.retained) > 0; {
		must(t, current.CatchUp(ctx))
	}
	first.Attach(catalog.Host{Compact: func(_ context.Context, log iter.Seq[[]byte]) ([][]byte, error) {
		if !slices.EqualFunc(slices.Collect(log), all, bytes.Equal) {
			t.Error("the snapshot is to be of another log")
		}
		return parts, nil
	}})
	for behind := lagging.Cursor; ; time.Sleep(10 * time.Millisecond) {
		page, err := n.Read(ctx, "n", behind)
		if must(t, err); page.Batches[0].Data[0] == 0 {
			break
		}
	}
	last := [][]byte{[]byte("last")}
	must(t, n.Append(ctx, "n", last[0]))
	late := catalogtest.Reader{Catalog: n, Namespace: "n"}
	must(t, errors.Join(late.CatchUp(ctx), late.Check(slices.Concat(parts, last)...)))
	must(t, errors.Join(lagging.CatchUp(ctx), lagging.Check(slices.Concat(all[:1], parts, last)...)))
	must(t, errors.Join(current.CatchUp(ctx), current.Check(slices.Concat(all, last)...)))
	if late.Cursor != current.Cursor {
		t.Errorf("one reader ends at %v, and another at %v", late.Cursor, current.Cursor)
	}
}

func TestOffersAreJoinedAsFarAsTheyGo(t *testing.T) {
	var frames []byte
	for _, batch := range []string{"committed", "one", "two", "cut", "after a gap"} {
		frames = journal.Append(frames, []byte(batch))
	}
	var o offers
	for _, p := range []piece{{7, 60, frames[60:]}, {7, 30, frames[30:50]}, {9, 19, frames[19:]}, {7, 0, frames[:35]}} {
		o.add(&request{namespace: "n", from: p.cursor(), data: p.bytes})
	}
	if got := o.take("n", 7, 19); !bytes.Equal(got, frames[19:45]) {
		t.Errorf("got %q", got)
	}
}

func FuzzRequest(f *testing.F) {
	for op := range byte(opOffer - opAppend + 2) {
		f.Add(opAppend+op, uint64(op)<<62, []byte("batch"), uint8(0))
		f.Add(opAppend+op, uint64(op)<<partBits, []byte{}, op)
	}
	n := join(f, new(memory))
	must(f, n.Append(f.Context(), "n", []byte("first")))
	f.Fuzz(func(t *testing.T, op byte, offset uint64, data []byte, cut uint8) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		message := (&request{op: op, term: n.own.Load().ID, namespace: "n", from: catalog.Cursor{Epoch: 1, Offset: offset}, data: data}).encode()
		if answer, err := n.Serve(ctx, message[:max(0, len(message)-int(cut))], nil); (err == nil) != (len(answer) > 0) {
			t.Errorf("got %v with a reply of %d bytes", err, len(answer))
		}
		if _, err := n.Read(t.Context(), "n", catalog.Cursor{}); err != nil {
			t.Errorf("the log was harmed: %v", err)
		}
	})
}

func FuzzReply(f *testing.F) {
	f.Add([]byte("\x00\x01aaaaaaaabbbbbbbb\x01\x02\x03\x00\x02"), journal.Append(journal.Append(nil, []byte("a")), []byte("b")))
	f.Fuzz(func(t *testing.T, head, frames []byte) {
		r, batches, err := parseReply(append(journal.Append(nil, head), frames...))
		if whole := slices.Collect(journal.Records(frames)); err == nil && (len(batches) != len(whole) || !r.more && len(r.frames) != len(frames)) {
			t.Errorf("got %d batches of %d", len(batches), len(whole))
		}
	})
}
