package commands

import (
	"strings"
	"testing"

	"dyad/test/harness"
)

func TestCommandsOnLinks(t *testing.T) {
	g := harness.Start(t, harness.Options{Mode: "tcp"})
	a, b := g.Nodes[0], g.Nodes[1]
	for _, name := range []string{"first", "second"} {
		a.Preloaded("sh", "-ec", "echo $0 > $0; ln -sfn $0 latest", name).In(a.Producer).OK()
		// The second time, the link on b's disk is outdated.
		if got := b.Dyad("cat", b.Consumer+"/latest").OK(); got != name+"\n" {
			t.Errorf("cat printed %q, want %q", got, name)
		}
		b.Dyad("fetch", b.Consumer+"/latest").OK()
	}
	a.Preloaded("ln", "-s", "nothing", a.Producer+"/dangling").OK()
	if got := a.Dyad("ls", "-l", a.Producer+"/dangling").OK(); !strings.HasPrefix(got, "l") || !strings.HasSuffix(got, " dangling\n") {
		t.Errorf("ls printed %q", got)
	}
}
