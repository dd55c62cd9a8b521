package embedded

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"dyad/catalog"
	"dyad/catalog/catalogtest"
	"dyad/dtl"
	"dyad/dtl/tcp"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("os/signal.loop")) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func join(t testing.TB, dir string) *Catalog {
	t.Helper()
	c, err := Open(dir, tcp.Backend(), dtl.Config{})
	must(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func read(t *testing.T, c *Catalog, want ...string) *catalogtest.Reader {
	t.Helper()
	var batches [][]byte
	for _, batch := range want {
		batches = append(batches, []byte(batch))
	}
	r := &catalogtest.Reader{Catalog: c, Namespace: "dyad"}
	must(t, r.CatchUp(t.Context()))
	must(t, r.Check(batches...))
	return r
}

func TestSuite(t *testing.T) {
	catalogtest.Run(t, func(t *testing.T) func(int) catalog.Catalog {
		dir := t.TempDir()
		return func(int) catalog.Catalog { return join(t, dir) }
	})
}

// version1 copies a group directory that every later release must open.
func version1(t *testing.T) string {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata/version1")))
	must(t, os.Chmod(dir+"/dyad", 0o700))
	return dir
}

func TestVersion1Opens(t *testing.T) {
	c := join(t, version1(t))
	read(t, c, "first", "second")
	secret, _ := c.Secret(t.Context())
	cards, err := c.Members(t.Context())
	if string(secret) != "the secret of a group in a test." || len(cards) != 1 || string(cards["n1"]) != `{"node":"n1"}` {
		t.Errorf("got %q and %q, %v", secret, cards, err)
	}
	if g, err := OpenGroup(filepath.Dir(c.dir), false); err != nil || g.identity.Version != 2 || string(g.identity.Secret) != string(secret) {
		t.Errorf("the directory became %+v, %v", g, err)
	}
}

func TestOtherVersionsAndDamageAreRefused(t *testing.T) {
	dir := version1(t)
	path := dir + "/dyad/group.json"
	sound, err := os.ReadFile(path)
	must(t, err)
	for _, text := range []string{strings.Replace(string(sound), ":1,", ":3,", 1), "", `{"version":1,"secret":""}`} {
		must(t, os.WriteFile(path, []byte(text), 0o600))
		if _, err := OpenGroup(dir, true); err == nil || !strings.Contains(err.Error(), path+" is damaged or not of format version 1 to 2") {
			t.Errorf("%q gave %v", text, err)
		}
	}
}

func TestDamagedLogKeepsItsSoundBatches(t *testing.T) {
	dir := version1(t)
	logs, _ := filepath.Glob(dir + "/dyad/logs/*")
	text, err := os.ReadFile(logs[0])
	must(t, err)
	must(t, os.WriteFile(logs[0], append(text[1:], text[:12]...), 0o600))
	c := join(t, dir)
	must(t, c.Append(t.Context(), "dyad", []byte("third")))
	read(t, join(t, dir), "second", "third")
}

func TestNodesThatStartAtOnceShareOnePrivateGroup(t *testing.T) {
	dir := t.TempDir() + "/new/group"
	if _, err := OpenGroup(dir, false); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("before any start: %v", err)
	}
	var starts errgroup.Group
	for range 8 {
		starts.Go(func() error {
			c, err := Open(dir, tcp.Backend(), dtl.Config{})
			if err != nil {
				return err
			}
			t.Cleanup(func() { c.Close() })
			return errors.Join(c.Append(t.Context(), "dyad", []byte("x")), c.Announce(t.Context(), "../../n", []byte("card")))
		})
	}
	must(t, starts.Wait())
	read(t, join(t, dir), strings.Split("xxxxxxxx", "")...)
	must(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && (info.Mode().Perm()&0o077 != 0 || path != dir && !strings.HasPrefix(path, dir+"/dyad")) {
			t.Errorf("%s is there, with mode %v", path, info.Mode())
		}
		return err
	}))
	must(t, os.Chmod(dir+"/dyad", 0o777))
	if _, err := OpenGroup(dir, true); err == nil {
		t.Error("a directory that anybody can write was accepted")
	}
}

func TestHandOverLosesNoAcknowledgedBatch(t *testing.T) {
	dir := t.TempDir()
	holder := join(t, dir)
	epochs := map[uint64]bool{}
	acknowledged, lineage := 0, read(t, holder).Lineage
	for round := range 5 {
		nodes := []*Catalog{join(t, dir), join(t, dir)}
		var appends errgroup.Group
		for i, c := range nodes {
			appends.Go(func() (err error) {
				for n := 0; n < 50 && err == nil; n++ {
					if err = c.Append(t.Context(), "dyad", fmt.Append(nil, round, i, n)); i == 0 && n == 20 {
						holder.Close()
					}
				}
				return err
			})
		}
		must(t, appends.Wait())
		acknowledged += 100

		// A batch may be there twice, if its first answer was lost.
		r, seen := &catalogtest.Reader{Catalog: nodes[1], Namespace: "dyad"}, map[string]bool{}
		must(t, r.CatchUp(t.Context()))
		for _, batch := range r.Batches {
			seen[string(batch.Data)] = true
		}
		if len(seen) != acknowledged || epochs[r.Cursor.Epoch] || r.Lineage != lineage {
			t.Fatalf("round %d: %d of %d batches in epoch %x, after %v", round, len(seen), acknowledged, r.Cursor.Epoch, epochs)
		}
		epochs[r.Cursor.Epoch] = true
		if holder = nodes[0]; !leads(holder) {
			holder = nodes[1]
		}
	}
}

func TestFollowerGoesOnAfterAHandOver(t *testing.T) {
	dir := t.TempDir()
	holder, follower, writer := join(t, dir), join(t, dir), join(t, dir)
	must(t, holder.Append(t.Context(), "dyad", []byte("before")))
	r := read(t, follower, "before")
	var following errgroup.Group
	following.Go(func() error { return r.Follow(t.Context(), 2) })
	must(t, errors.Join(holder.Close(), writer.Append(t.Context(), "dyad", []byte("after"))))
	must(t, following.Wait())
	must(t, r.Check([]byte("before"), []byte("after")))
}

func TestDisbandWaitsForTheHolder(t *testing.T) {
	dir := version1(t)
	c := join(t, dir)
	if err := c.Disband(); !errors.Is(err, ErrHeld) {
		t.Errorf("got %v", err)
	}
	read(t, c, "first", "second")
	must(t, errors.Join(c.Close(), c.Disband()))
	read(t, join(t, dir))
}
