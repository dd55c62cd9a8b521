package faults

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"dyad/test/harness"
)

// stepwiseWriter takes a step for each byte on its standard input.
const stepwiseWriter = `
import os, sys
os.path.exists(sys.argv[1])
print("connected"); os.read(0, 1)
try:
    fd = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT)
    os.write(fd, b"data")
finally:
    print("opened or refused")
os.read(0, 1)
os.close(fd)
`

func TestAServiceOutOfDescriptorsLosesNoClosedFile(t *testing.T) {
	t.Parallel()
	python := harness.NeedPython(t)
	harness.EachCatalog(t, func(t *testing.T, catalog harness.Catalog) {
		g := harness.Start(t, harness.Options{Catalog: catalog, Env: []string{"DYAD_TIMEOUT=10"}})
		consumer, owner := g.Nodes[0], g.Nodes[1]
		service := owner.PID()
		var limit unix.Rlimit
		must(t, unix.Prlimit(service, unix.RLIMIT_NOFILE, nil, &limit))
		for round := range 6 {
			name := fmt.Sprint("/f", round)
			// The service may look at the file before or after the writer has made it.
			if round%2 == 0 {
				must(t, os.WriteFile(owner.Producer+name, nil, 0o600))
			}
			input, steps, err := os.Pipe()
			must(t, err)
			cmd := owner.Preloaded(python, "-Suc", stepwiseWriter, owner.Producer+name)
			cmd.Stdin = input
			writer := cmd.Start()
			writer.Await("connected")

			must(t, unix.Prlimit(service, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 3, Max: limit.Max}, nil))
			_, err = io.WriteString(steps, "x")
			must(t, err)
			writer.Await("opened or refused")
			time.Sleep(200 * time.Millisecond) // the length of the fault
			must(t, unix.Prlimit(service, unix.RLIMIT_NOFILE, &limit, nil))
			if status := owner.Status(); status.Count("unfinished_files") != 0 {
				t.Errorf("a living writer was given up: %v", status.Fields["unfinished"])
			}
			must(t, steps.Close())
			must(t, input.Close())

			// The writer may be refused, if it is told so. Then a second try must work.
			if writer.Wait().Status != 0 {
				writer.Fails("dyad: ")
				owner.Preloaded("sh", "-c", `printf data > "$0"`, owner.Producer+name).OK()
			}
			consumer.Preloaded("cat", consumer.Consumer+name).Start().Prints("data")
		}
	})
}

func TestAFullGroupDirectoryIsNamedToTheWriter(t *testing.T) {
	t.Parallel()
	python := harness.NeedPython(t)
	g := harness.New(t, harness.Options{})
	holder, other := g.Nodes[0], g.Nodes[1]
	filler := g.Dir + "/group/filler"
	harness.MountSmall(t, g.Dir+"/group", "1m")
	holder.Start()
	other.Start()
	holder.Produce("first", 100, 0)
	holder.Command("cp", "/dev/zero", filler).Fails("No space left")

	// The last page of the catalog's log still has room for some entries.
	const writeMany = `
import os, sys
for i in range(999):
    fd = os.open(f"{sys.argv[1]}{i}", os.O_WRONLY | os.O_CREAT)
    os.write(fd, b"x")
    os.close(fd)
`
	for _, n := range []*harness.Node{other, holder} {
		result := n.Preloaded(python, "-Sc", writeMany, n.Producer+"/"+n.Name+"-").With("DYAD_TIMEOUT=2").Fails("dyad: ")
		if line, _, _ := strings.Cut(result.Stderr, "\n"); !strings.Contains(strings.ToLower(line), "no space") {
			t.Errorf("node %s does not name the lack of space: %s", n.Name, line)
		}
	}

	must(t, os.Remove(filler))
	holder.Consume("last", other.Produce("last", 100, 1))
}
