package client_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"dyad/client"
	"dyad/test/harness"
)

func eachRules(t *testing.T, test func(t *testing.T, g *harness.Group, a, b *client.Client)) {
	for _, posix := range []bool{false, true} {
		flag := fmt.Sprint("--posix=", posix)
		t.Run(flag, func(t *testing.T) {
			g := harness.Start(t, harness.Options{Mode: "tcp", Flags: []string{flag}})
			a, b := g.Nodes[0].Dial(client.WithNotices(func(string) {})), g.Nodes[1].Dial(client.WithNotices(func(string) {}))
			if a.Service().Posix != posix {
				t.Errorf("the service is %+v", a.Service())
			}
			test(t, g, a, b)
		})
	}
}

func write(t *testing.T, c *client.Client, name string, flag int, text string) error {
	w, err := c.OpenFile(t.Context(), name, os.O_WRONLY|os.O_CREATE|flag, 0o644)
	if err != nil {
		return err
	}
	_, err = w.WriteString(text)
	return errors.Join(err, w.Close())
}

func contents(t *testing.T, c *client.Client, name string) string {
	t.Helper()
	data, err := fs.ReadFile(c.FS(t.Context()), name)
	check(t, err)
	return string(data)
}

func holds(t *testing.T, c *client.Client, name, text string) {
	t.Helper()
	if got := contents(t, c, name); got != text {
		t.Errorf("%s holds %q, want %q", name, got, text)
	}
}

func TestChangesFromTwoNodes(t *testing.T) {
	eachRules(t, func(t *testing.T, _ *harness.Group, a, b *client.Client) {
		both := []*client.Client{a, b}
		for i := range 8 {
			check(t, write(t, both[i%2], "turns", os.O_APPEND, fmt.Sprint(i)))
		}
		holds(t, a, "turns", "01234567")

		var writers sync.WaitGroup
		for i := range 4 {
			writers.Go(func() {
				for range 15 {
					want(t, write(t, both[i%2], "log", os.O_APPEND, fmt.Sprint(i)), nil)
				}
			})
		}
		writers.Wait()
		for i := range 4 {
			if log := contents(t, a, "log"); strings.Count(log, fmt.Sprint(i)) != 15 {
				t.Errorf("the log is %q", log)
			}
		}

		// The owner cannot serve a version that it is changing.
		_, err := a.Fetch(t.Context(), "turns")
		check(t, err)
		late, err := b.OpenFile(t.Context(), "turns", os.O_RDWR, 0)
		check(t, err)
		_, err = late.WriteAt([]byte("b"), 7)
		check(t, err)
		check(t, write(t, a, "turns", 0, "a"))
		want(t, late.Close(), syscall.ESTALE)
		want(t, late.Close(), fs.ErrClosed)
		holds(t, a, "turns", "a1234567")

		half, err := a.Create(t.Context(), "half")
		check(t, err)
		_, err = half.WriteString("x")
		check(t, err)
		half.Abandon()
		_, err = b.Stat(t.Context(), "half")
		want(t, err, fs.ErrNotExist)

		moved, err := a.Create(t.Context(), "temporary")
		check(t, err)
		_, err = moved.WriteString("x")
		check(t, errors.Join(err, a.Rename(t.Context(), "temporary", "final"), moved.Close()))
		holds(t, b, "final", "x")
	})
}

func TestNames(t *testing.T) {
	eachRules(t, func(t *testing.T, g *harness.Group, a, b *client.Client) {
		ctx := t.Context()
		check(t, a.MkdirAll(ctx, "d/sub/empty", 0o755))
		check(t, errors.Join(b.MkdirAll(ctx, "d/sub", 0o755), b.MkdirAll(ctx, ".", 0o755)))
		check(t, write(t, a, "d/sub/f", os.O_EXCL, "one"))
		want(t, write(t, b, "d/sub/f", os.O_EXCL, "two"), fs.ErrExist)
		want(t, b.MkdirAll(ctx, "d/sub/f", 0o755), syscall.ENOTDIR)

		when := time.Unix(1e9, 5)
		check(t, b.Rename(ctx, "d", "e"))
		check(t, b.Chmod(ctx, "e/sub/f", 0o600))
		check(t, b.Chtimes(ctx, "e/sub/f", time.Time{}, when))
		if info, err := a.Stat(ctx, "e/sub/f"); err != nil || info.Mode() != 0o600 || !info.ModTime().Equal(when) {
			t.Errorf("stat gave %+v, %v", info, err)
		}
		if moved := g.Nodes[1].Status().BytesFetched; moved != 0 {
			t.Errorf("%d bytes moved", moved)
		}
		check(t, a.Chmod(ctx, "e/sub/f", 0o640))
		if info, err := b.Stat(ctx, "e/sub/f"); err != nil || info.Mode() != 0o640 {
			t.Errorf("stat gave %+v, %v", info, err)
		}
		check(t, errors.Join(b.Link(ctx, "e/sub/f", "hard"), b.Symlink(ctx, "e/sub", "soft")))
		want(t, a.Symlink(ctx, "x", "hard"), fs.ErrExist)
		holds(t, a, "hard", "one")
		holds(t, a, "soft/f", "one")

		outside := g.Nodes[0].Home + "/new"
		check(t, errors.Join(os.WriteFile(outside, []byte("new"), 0o644), a.Rename(ctx, outside, "hard")))
		holds(t, b, "hard", "new")
		want(t, a.Rename(ctx, "absent", "x"), fs.ErrNotExist)
		want(t, a.Rename(ctx, outside, outside), client.ErrUnmanaged)
		want(t, a.Mkdir(ctx, outside, 0o755), client.ErrUnmanaged)
		want(t, a.RemoveAll(ctx, "e/.."), syscall.EINVAL)
		want(t, a.Remove(ctx, "e"), syscall.ENOTEMPTY)
		want(t, a.Remove(ctx, "absent"), fs.ErrNotExist)
		check(t, errors.Join(b.RemoveAll(ctx, "soft"), b.RemoveAll(ctx, "absent")))
		holds(t, a, "e/sub/f", "one")

		check(t, b.RemoveAll(ctx, "e"))
		if _, err := a.Stat(ctx, "e/sub/f"); errors.Is(err, fs.ErrNotExist) != a.Service().Posix {
			t.Errorf("after another node's removal, stat gave %v", err)
		}
		check(t, a.RemoveAll(ctx, "e"))
		_, err := b.Stat(ctx, "e")
		want(t, err, fs.ErrNotExist)

		listed, err := b.Clean(ctx, "hard", client.CleanOptions{DryRun: true})
		if err != nil || len(listed) == 0 || listed[0] != (client.Cleaned{Node: "n0", Path: a.Producer() + "/hard"}) {
			t.Errorf("a clean would remove %v, %v", listed, err)
		}
		_, err = b.Clean(ctx, outside, client.CleanOptions{})
		want(t, err, client.ErrUnmanaged)
		_, err = b.Clean(ctx, "", client.CleanOptions{})
		if names, _ := a.Published(ctx, "."); err != nil || len(names) > 0 {
			t.Errorf("a clean left %v, %v", names, err)
		}
	})
}

func TestOneNodeWinsAClaim(t *testing.T) {
	g := harness.Start(t, harness.Options{Mode: "tcp", Flags: []string{"--posix"}})
	a, b := g.Nodes[0].Dial(), g.Nodes[1].Dial()
	for i := range 10 {
		name, other := fmt.Sprint(i), make(chan error)
		claim := func(c *client.Client) error {
			if i%2 == 0 {
				return c.Mkdir(t.Context(), name, 0o755)
			}
			return write(t, c, name, os.O_EXCL, "x")
		}
		go func() { other <- claim(a) }()
		first, second := claim(b), <-other
		if (first == nil) == (second == nil) || !errors.Is(errors.Join(first, second), fs.ErrExist) {
			t.Errorf("the claims of %s gave %v and %v", name, first, second)
		}
	}
}

func TestAListingIsOfOneDirectoryOrAnError(t *testing.T) {
	eachRules(t, func(t *testing.T, _ *harness.Group, a, _ *client.Client) {
		ctx := t.Context()
		check(t, errors.Join(a.MkdirAll(ctx, "d/of-d", 0o755), a.MkdirAll(ctx, "e/of-e", 0o755)))
		swapped := make(chan error, 1)
		go func() {
			var err error
			for i := 0; i < 200 && err == nil; i++ {
				err = errors.Join(a.Rename(ctx, "d", "x"), a.Rename(ctx, "e", "d"), a.Rename(ctx, "x", "e"))
			}
			swapped <- err
		}()
		for len(swapped) == 0 {
			entries, err := a.List(ctx, "d")
			if err == nil && len(entries) != 1 || err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ESTALE) {
				t.Errorf("got %v, %v", entries, err)
			}
		}
		check(t, <-swapped)
	})
}
