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
