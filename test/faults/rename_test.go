package faults

import (
	"context"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"dyad/internal/local"
	"dyad/internal/settings"
	"dyad/test/harness"
)

// A rename is the kernel's call and then a word to the service. Whatever comes
// between the two, or before the catalog hears, the old name must go.
func TestARenamedCopyIsWithdrawn(t *testing.T) {
	t.Parallel()
	for name, interfere := range map[string]func(t *testing.T, owner, n *harness.Node, tell func() error){
		"the service restarts": func(t *testing.T, _, n *harness.Node, tell func() error) {
			n.Restart()
			must(t, tell())
		},
		"another program fetches the old name": func(t *testing.T, _, n *harness.Node, tell func() error) {
			n.Checksum("old").OK()
			must(t, tell())
		},
		"the withdrawal is lost with the service": func(t *testing.T, owner, n *harness.Node, tell func() error) {
			owner.Signal(unix.SIGSTOP)
			told := make(chan error, 1)
			go func() { told <- tell() }()
			harness.Eventually(t, "the service has heard", func() bool { return n.Status().Count("files_published") == 1 })
			n.Kill()
			owner.Kill()
			owner.Start()
			n.Start()
			must(t, <-told)
		},
	} {
		t.Run(name, func(t *testing.T) {
			g := harness.Start(t, harness.Options{Mode: "tcp"})
			owner, n := g.Nodes[0], g.Nodes[1]
			want := owner.Produce("old", 100, 0)
			n.Consume("old", want)
			from, to := n.Producer+"/old", n.Producer+"/new"
			conn, _, err := local.Dial(t.Context(), settings.FromList(n.Linked().Env))
			must(t, err)
			defer conn.Close()
			must(t, os.Rename(from, to))
			interfere(t, owner, n, func() error {
				_, err := conn.Call(context.Background(), local.Request{Op: local.OpRename, Path: from, Rest: []byte(to)}, nil)
				return err
			})
			owner.Dyad("ls", owner.Consumer).Start().Prints("new\n")
			owner.Consume("new", want)
			holds(t, n, "new")
		})
	}
}

func TestAReaderNeverDisplacesAFileThatIsRenamedOverACopy(t *testing.T) {
	t.Parallel()
	program := compileActor(t)
	g := harness.Start(t, harness.Options{Mode: "tcp"})
	var writers []*actor
	for _, n := range g.Nodes {
		writers = append(writers, &actor{t: t, node: n, program: program})
		n.Preloaded(harness.NeedPython(t), "-c", "import sys\nwhile True: open(sys.argv[1]).close()", n.Consumer+"/f").Start()
	}
	for turn := range int64(600) {
		writer, want := writers[turn%2], version{1 + turn, 100}
		path := writer.node.Producer + "/f"
		_, err := writer.do("replace", path, writer.node.Home+"/part", want)
		must(t, err)
		if got, err := writer.do("read", path, "", version{}); got != want {
			t.Fatalf("after its rename of %v, the writer read %v, %v", want, got, err)
		}
	}
	for _, n := range g.Nodes {
		holds(t, n, "f")
	}
}
