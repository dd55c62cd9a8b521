package bindings

import (
	"fmt"
	"syscall"
	"testing"

	"dyad/test/harness"
)

func TestEachWayToOpenAStream(t *testing.T) {
	t.Parallel()
	program := link(t, "follow.c", "-ldyad_client")
	g := harness.Start(t, harness.Options{})
	a, b := g.Nodes[0], g.Nodes[1]
	for name, survives := range map[string]bool{"whole": true, "cut": false} {
		writer, input := a.Preloaded("sh", "-c", `exec 3> "$0"; echo one >&3; read _; echo two >&3`, a.Producer+"/"+name).Converse()
		readers := map[*harness.Process]syscall.Errno{b.Linked(program, "library", b.Consumer+"/"+name).Start(): syscall.EIO}
		for _, way := range []string{"open", "fopen", "freopen"} {
			for _, immutable := range []string{"DYAD_IMMUTABLE=0", "DYAD_IMMUTABLE=1"} {
				readers[b.Preloaded(program, way, b.Consumer+"/"+name).With("DYAD_STREAM="+name, immutable).Start()] = syscall.ECONNRESET
			}
		}
		for reader := range readers {
			reader.Await("one")
		}
		if survives {
			fmt.Fprintln(input)
		} else {
			writer.Kill()
		}
		for reader, errno := range readers {
			reader.Prints(map[bool]string{true: "one\ntwo\n0", false: fmt.Sprintf("one\n%d", errno)}[survives])
		}
	}
}
