package commands

import (
	"os"
	"strings"
	"testing"

	"dyad/test/harness"
)

// A shell ignores what close returns, and here the one that closes is not even the command.
func TestRunFailsIfAChangeBelowItIsRefused(t *testing.T) {
	a, b := startPair(t, harness.Embedded)
	for name, flags := range map[string][]string{"plain": nil, "task": {"--out", "data/task"}} {
		file := "data/" + name + "/f"
		publish(t, a, name+"/f", "....")
		input, proceed, err := os.Pipe()
		must(t, err)
		cmd := b.Task(flags, "sh", "-c", `(exec 3<>$0; printf b >&3; echo open; read line; exec 3>&-); true`, file)
		cmd.Stdin = input
		late := cmd.Start()
		input.Close()
		late.Await("open")
		quiet(t, a.Task(nil, "sh", "-c", `printf aa 1<>$0`, file))
		proceed.Close()

		r := late.Wait()
		equal(t, name, [2]int{r.Status, strings.Count(r.Stderr, "the command has failed")}, [2]int{1, 1})
		contains(t, r.Stderr, file)
	}
	readSealed(a, "data/task").Fails("node " + b.Name)
}
