package ledger

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"testing"
	"unsafe"

	"dyad/internal/disk"
	"dyad/internal/journal"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// facts is all that a ledger says: records by "namespace root name", and notes.
type facts map[string]any

func factsOf(l *Ledger) facts {
	all := facts{}
	for _, table := range l.Tables() {
		table.Select(func(name string, r *Record) bool {
			all[table.Namespace+" "+table.Root+" "+name] = *r
			return false
		})
	}
	for key, value := range l.Notes("") {
		all[key] = value
	}
	return all
}

func check(t *testing.T, l *Ledger, want facts) {
	t.Helper()
	var cached int64
	for _, fact := range want {
		if r, ok := fact.(Record); ok && (r.State == Copy || r.State == Loaded) {
			cached += r.Size
		}
	}
	if got := factsOf(l); !maps.Equal(got, want) || l.CachedBytes() != cached {
		t.Fatalf("got %d facts and %d bytes cached, want %d and %d:\n%.500s", len(got), l.CachedBytes(), len(want), cached, fmt.Sprint(got))
	}
}

// open opens a ledger whose file has the given bytes.
func open(t *testing.T, content []byte) (l *Ledger, skipped int64) {
	t.Helper()
	path := t.TempDir() + "/ledger"
	must(t, os.WriteFile(path, content, 0o600))
	l, skipped, err := Open(path)
	must(t, err)
	t.Cleanup(l.Close)
	return l, skipped
}

// onDisk is what a service that was killed now would leave.
func onDisk(t testing.TB, path string) []byte {
	content, err := os.ReadFile(path)
	must(t, err)
	return content
}

var version1 = facts{
	"dyad /data d/f\xff": Record{Version: 1 << 60, Sum: 0xfedcba9876543210, Inode: 12, Size: 1 << 33, Mtime: -5, Ctime: 6, Mode: 0o100640, State: Original, Flags: Summed | Logged},
	"dyad /data draft":   Record{Holder: 4242, Flags: Begun},
	"other /in copy":     Record{Version: 7, Size: 100, State: Copy},
	"other /in gone":     Record{Version: 8, State: Withdrawn},
	"lineage\x00dyad":    "2a",
}

// The fixture also has a record and a note that were removed again. It must
// open in every later release, so never write it anew.
func TestVersion1Opens(t *testing.T) {
	l, skipped := open(t, onDisk(t, "testdata/version1"))
	if check(t, l, version1); skipped != 0 {
		t.Errorf("skipped %d bytes", skipped)
	}
}

func TestOtherVersionIsRefusedAndKept(t *testing.T) {
	path, future := t.TempDir()+"/ledger", journal.Append(nil, []byte{kindFormat, 5})
	must(t, os.WriteFile(path, future, 0o600))
	if _, _, err := Open(path); err == nil || !strings.Contains(err.Error(), path+": it is of format 5") || !bytes.Equal(onDisk(t, path), future) {
		t.Errorf("got %v, and left %x", err, onDisk(t, path))
	}
}

func TestEveryChangeSurvivesAKill(t *testing.T) {
	for _, mapped := range []bool{true, false} {
		random, want := rand.New(rand.NewPCG(1, 1)), facts{}
		l, _ := open(t, nil)
		for range 8 {
			l.file.unmappable = !mapped
			// Long names take each round across several windows of the mapping.
			for range random.IntN(1000) {
				name, root := strings.Repeat("n", 1+200*random.IntN(20)), fmt.Sprint("/", random.IntN(2))
				r := Record{Version: random.Uint64(), Size: random.Int64N(1 << 40), State: State(random.IntN(7)), Flags: Flags(random.IntN(2)) * Begun}
				must(t, l.Table("space", root).Put(name, r))
				if want["space "+root+" "+name] = r; r.State == Unpublished && r.Flags == 0 {
					delete(want, "space "+root+" "+name)
				}
				must(t, l.SetNote(root, name[1:]))
				if want[root] = name[1:]; name[1:] == "" {
					delete(want, root)
				}
			}
			check(t, l, want)
			var skipped int64
			l, skipped = open(t, onDisk(t, l.path))
			if check(t, l, want); skipped != 0 {
				t.Fatalf("%d bytes of a sound ledger were reported as damaged", skipped)
			}
		}
	}
}

func TestTornRecordLeavesTheOneBefore(t *testing.T) {
	l, _ := open(t, nil)
	first := Record{Version: 1, State: Original}
	must(t, l.Table("s", "/d").Put("f", first))
	sound := int(l.file.size)
	must(t, l.Table("s", "/d").Put("f", Record{Version: 2, State: Original, Mode: 1}))
	l.Close()
	content := onDisk(t, l.path)
	for size := sound + 1; size < len(content); size++ {
		torn, skipped := open(t, append(content[:size:size], make([]byte, 100)...))
		// A marker followed by zeros is a sound frame that holds nothing.
		if check(t, torn, facts{"s /d f": first}); skipped == 0 && size != sound+2 {
			t.Fatalf("a cut at %d went unreported", size)
		}
	}
	if err := l.Table("s", "/d").Put("f", first); !errors.Is(err, fs.ErrClosed) {
		t.Errorf("a change after Close gave %v", err)
	}
}

func TestOutdatedRecordsDoNotPileUp(t *testing.T) {
	l, _ := open(t, nil)
	const writers, changes = 4, slack/4 + 100
	want := facts{}
	var running sync.WaitGroup
	for writer := range writers {
		name := fmt.Sprint(writer)
		want["s /d "+name] = Record{Version: changes, State: Copy, Size: 1}
		running.Go(func() {
			for version := range uint64(changes + 1) {
				if err := l.Table("s", "/d").Put(name, Record{Version: version, State: Copy, Size: 1}); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	running.Wait()
	content := onDisk(t, l.path)
	again, _ := open(t, content)
	if check(t, again, want); len(content) > 2*window {
		t.Errorf("%d records take %d bytes", writers, len(content))
	}
}

func TestMatches(t *testing.T) {
	var r Record
	r.SetStamp(disk.Stamp{Inode: 1, Size: 2, Mtime: 3, Ctime: 4, Mode: 5})
	for field := range 5 {
		s := r.Stamp()
		[]func(){func() { s.Inode++ }, func() { s.Size++ }, func() { s.Mtime++ }, func() { s.Mode++ }, func() { s.Ctime++ }}[field]()
		staged := r
		staged.Ctime = 0
		if r.Matches(s) || staged.Matches(s) != (field == 4) {
			t.Errorf("%+v matches: %v; as a staged file: %v", s, r.Matches(s), staged.Matches(s))
		}
	}
	if !r.Matches(r.Stamp()) || new(Record).Matches(disk.Stamp{}) || unsafe.Sizeof(r) > 64 {
		t.Errorf("a record of %d bytes must match its own stamp, and no absent file", unsafe.Sizeof(r))
	}
}

// What a record adds to a ledger is what the ledger writes down again.
func FuzzRecord(f *testing.F) {
	_, err := journal.Scan(bytes.NewReader(onDisk(f, "testdata/version1")), func(record []byte) error {
		f.Add(bytes.Clone(record))
		return nil
	})
	must(f, err)
	f.Fuzz(func(t *testing.T, record []byte) {
		path := t.TempDir() + "/ledger"
		must(t, os.WriteFile(path, journal.Append(nil, record), 0o600))
		if l, _, err := Open(path); err == nil {
			l.Close()
			again, _ := open(t, onDisk(t, path))
			check(t, again, factsOf(l))
		}
	})
}

func TestAPutKeepsWhatTheCatalogSaidOfItsVersion(t *testing.T) {
	l, _, err := Open(t.TempDir() + "/ledger")
	must(t, err)
	defer l.Close()
	table, r := l.Table("dyad", "/data"), Record{State: Original, Version: 1}
	must(t, table.Put("f", r))
	table.Amend("f", func(r *Record) { r.Flags |= Logged })
	for _, want := range []Flags{Logged, 0} {
		must(t, table.Put("f", r))
		if got := table.Get("f").Flags; got != want {
			t.Errorf("version %d has flags %b, want %b", r.Version, got, want)
		}
		r.Version++
	}
}
