package store

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/rs/zerolog"
	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"dyad/catalog/embedded"
	"dyad/dtl"
	"dyad/dtl/tcp"
	"dyad/internal/checksum"
	"dyad/internal/disk"
	"dyad/internal/ledger"
	"dyad/internal/mirror"
	"dyad/internal/request"
	"dyad/internal/settings"
	"dyad/service/internal/background"
	"dyad/service/internal/metrics"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func tempDir(t *testing.T) string {
	dir, err := settings.RealPath(t.TempDir())
	must(t, err)
	return dir
}

// openIn starts a Store whose ledger and catalog lie in dir.
type noKeeper struct{}

func (noKeeper) RulesChanged()                  {}
func (noKeeper) Changed(*Space, *mirror.Change) {}
func (noKeeper) Rebuilt(*Space)                 {}
func (noKeeper) Leaving(*Space, string)         {}

func (noKeeper) IsUnsaved(*Space, string, bool) bool { return false }

func openIn(t *testing.T, dir string) (s *Store, stop func()) {
	shared, err := embedded.Open(dir, tcp.Backend(), dtl.Config{Log: zerolog.Nop()})
	must(t, err)
	s, err = Open(Config{Node: "n", LedgerPath: dir + "/ledger", Catalog: shared, Background: background.New(), Metrics: metrics.New(), Log: zerolog.Nop()})
	must(t, err)
	s.Keeper = noKeeper{}
	s.Recover()
	must(t, s.Resume(t.Context()))
	return s, func() {
		s.Background.Cancel()
		s.Background.Wait()
		s.Close()
		must(t, shared.Close())
	}
}

func use(t *testing.T, s *Store, namespace, root string) *Dir {
	t.Helper()
	sp, err := s.Use(namespace)
	must(t, err)
	defer sp.Release()
	return sp.Use(root)
}

func publish(t *testing.T, f File) {
	must(t, os.WriteFile(f.Path, []byte("text"), 0o600))
	fd, stamp, err := disk.OpenToRead(f.Path)
	must(t, err)
	defer unix.Close(fd)
	l, content := f.Lock(), Content{FD: fd, Stamp: stamp}
	must(t, errors.Join(f.Dir.store.Prepare(t.Context(), &content, new(request.Progress)), l.Publish(&content)))
	l.Unlock()
	must(t, f.Dir.Space.Commit(t.Context(), false))
}

func TestTheLimitOfNamespacesCountsOnlyThoseWithFilesOrPrograms(t *testing.T) {
	dir := tempDir(t)
	s, stop := openIn(t, dir)
	defer stop()
	s.maxSpaces = 3
	for i := range 20 {
		use(t, s, fmt.Sprint("empty", i), dir).Release()
	}
	use(t, s, "in use", dir)
	f := use(t, s, "with a file", dir).File("f")
	publish(t, f)
	f.Dir.Release()
	if _, err := s.Use("one more"); !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("past the limit: %v", err)
	}
	must(t, errors.Join(os.Remove(f.Path), f.ForgetIfGone(), f.Dir.Space.Commit(t.Context(), false), f.Dir.Space.Refresh(t.Context())))
	use(t, s, "one more", dir)
}

func TestANameIsLookedForInFewDirectories(t *testing.T) {
	dir := tempDir(t)
	s, stop := openIn(t, dir)
	for i := range 50 {
		root := fmt.Sprint(dir, "/", i)
		must(t, os.Mkdir(root, 0o700))
		publish(t, use(t, s, "test", root).File(fmt.Sprint("f", i)))
	}
	stop()
	s, stop = openIn(t, dir)
	defer stop()
	for i := range 50 {
		name, found := fmt.Sprint("f", i), 0
		dirs := s.Find("test").DirsWith(name)
		for _, d := range dirs {
			if d.File(name).Record().Version != 0 {
				found++
			}
		}
		if found != 1 || len(dirs) > scannedDirs+1 {
			t.Errorf("%s is in %d of %d directories", name, found, len(dirs))
		}
	}
}

func TestVersionsGrowAcrossARestartWhateverTheClockSays(t *testing.T) {
	dir := tempDir(t)
	s, stop := openIn(t, dir)
	s.NewVersion(1 << 62)
	f := use(t, s, "test", dir).File("f")
	publish(t, f)
	stop()
	s, stop = openIn(t, dir)
	defer stop()
	if before, now := f.Record().Version, s.NewVersion(0); now <= before {
		t.Errorf("version %d follows %d", now, before)
	}
}

func TestAPartialFetchOutlivesTheService(t *testing.T) {
	dir := tempDir(t)
	e := mirror.Entry{Name: "f", Item: mirror.Item{Kind: mirror.File, Version: 5, Size: resumableFrom, Mode: 0o600, Flags: mirror.Summed}}
	stage := func(s *Store) *Stage {
		transfer, _ := use(t, s, "test", dir).File("f").BeginTransfer(e.Version)
		stage, err := transfer.Stage(t.Context(), e)
		must(t, err)
		return stage
	}
	s, stop := openIn(t, dir)
	first := stage(s)
	block := bytes.Repeat([]byte{7}, checksum.Block)
	must(t, first.WriteAt(block, 3*checksum.Block))
	first.arrived(checksum.Block)
	stop()
	s, stop = openIn(t, dir)
	defer stop()
	second := stage(s)
	defer second.Close()
	if want := []checksum.BlockSum{{Index: 3, Hash: xxh3.Hash(block)}}; !slices.Equal(second.have.Blocks, want) {
		t.Errorf("the fetch resumes with %v", second.have)
	}
}

// A withdrawal can reach the catalog after a rebuild has noted what was sent,
// and before it reads the log. No later event tells of it.
func TestAWithdrawalThatARebuildHasReadLeavesNoRecord(t *testing.T) {
	dir := tempDir(t)
	s, stop := openIn(t, dir)
	defer stop()
	f := use(t, s, "test", dir).File("f")
	sp := f.Dir.Space
	publish(t, f)
	must(t, errors.Join(os.Remove(f.Path), f.ForgetIfGone(), sp.Commit(t.Context(), false), sp.Refresh(t.Context())))
	l := f.Lock()
	l.putOrLog(ledger.Record{State: ledger.Withdrawn, Version: sp.Withdrawn(f.Name)})
	l.Unlock()
	f.reconcile(0, false)
	if !f.Dir.table.Empty() {
		t.Errorf("the ledger keeps %+v", f.Record())
	}
}
