package workflows

import (
	"testing"

	"dyad/test/harness"
)

// A venv's bin/python3 is a link that leads out of the managed directory.
func TestAPublishedVenvRunsOnAnotherNode(t *testing.T) {
	python := harness.NeedPython(t, "venv", "ensurepip")
	harness.EachCatalog(t, func(t *testing.T, catalog harness.Catalog) {
		g := startPosix(t, catalog)
		a, b := g.Nodes[0], g.Nodes[1]
		a.Command(python, "-m", "venv", "env").In(a.Producer).OK()
		if result := a.Dyad("publish", a.Producer+"/env").Run(); result.Status != 0 || result.Stderr != "" {
			t.Fatalf("publish: %v", result)
		}

		links := []string{"readlink", "env/bin/python3", "env/bin/python", "env/lib64"}
		want := a.Command(links...).In(a.Producer).OK()
		if got := b.Task(nil, links...).In(b.Consumer).OK(); got != want {
			t.Errorf("the links read\n%s\nwant\n%s", got, want)
		}
		const script = "import os, pip, sys; print(os.path.relpath(sys.prefix), os.path.relpath(pip.__file__)[:8])"
		if got := b.Task(nil, "env/bin/python3", "-c", script).In(b.Consumer).OK(); got != "env env/lib/\n" {
			t.Errorf("Python found its prefix and pip in %q", got)
		}
	})
}
