// Package commands tests the command line as its users type it.
package commands

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"dyad/test/harness"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

// refused requires status 1, no output, and one line of ours with the given texts.
func refused(t *testing.T, cmd *harness.Cmd, texts ...string) {
	t.Helper()
	r := cmd.Run()
	if r.Status != 1 || r.Stdout != "" || !strings.HasPrefix(r.Stderr, "dyad: ") || strings.Count(r.Stderr, "\n") != 1 {
		t.Errorf("%q was not refused in one line: %v", cmd.Args[1:], r)
	}
	contains(t, r.Stderr, texts...)
}

// quiet requires success without a word.
func quiet(t *testing.T, cmd *harness.Cmd) {
	t.Helper()
	if r := cmd.Run(); r != (harness.Result{}) {
		t.Fatalf("%q: %v", cmd.Args[1:], r)
	}
}

func write(t *testing.T, path, text string) string {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o777))
	must(t, os.WriteFile(path, []byte(text), 0o640))
	return path
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func publish(t *testing.T, n *harness.Node, name, text string) {
	t.Helper()
	quiet(t, n.Dyad("publish", write(t, n.Producer+"/"+name, text)))
}

func awaitWaiter(t *testing.T, n *harness.Node) {
	t.Helper()
	harness.Eventually(t, "a program waits", func() bool { return n.Status().Fields["waiters"] == 1.0 })
}

// startPair starts two nodes in the mode that every build has.
func startPair(t *testing.T, catalog harness.Catalog) (a, b *harness.Node) {
	g := harness.Start(t, harness.Options{Catalog: catalog, Mode: "tcp"})
	return g.Nodes[0], g.Nodes[1]
}
