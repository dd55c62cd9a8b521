// Package workflows runs real programs and workflow engines across nodes under
// --posix, with no other flag or variable, and expects what one ordinary
// directory gives.
package workflows

import (
	"strings"
	"testing"
	"time"

	"dyad/test/harness"
)

// example runs one on each catalog. It makes the comparison itself; want shows
// that the work which it compared was the work that it describes.
func example(t *testing.T, name string, programs []string, want ...string) {
	t.Parallel()
	for _, program := range programs {
		harness.NeedProgram(t, program)
	}
	harness.EachCatalog(t, func(t *testing.T, catalog harness.Catalog) {
		harness.NeedCatalog(t, catalog)
		// After timeout's SIGTERM the example stops its nodes, which the harness's SIGKILL would leave.
		args := []string{"timeout", "5m", harness.Source(t, "examples", name, "run.sh")}
		if catalog == harness.Flux {
			args = append(args, "--flux")
		}
		got := harness.Command(t, append(args, harness.Path(t))...).Within(6 * time.Minute).OK()
		for _, text := range append(want, "The three nodes gave what an ordinary directory gave.") {
			if !strings.Contains(got, text) {
				t.Errorf("the example did not print %q:\n%s", text, got)
			}
		}
	})
}

func TestTheMakeExample(t *testing.T) {
	example(t, "make", []string{"make", "cc", "ar"},
		"Deleting file 'out/planets.inc'", "Earth      365 days", "is up to date", "Earth      360 days", "rm -r out")
}

func TestTheSnakemakeExample(t *testing.T) {
	example(t, "snakemake", []string{"snakemake", "bwa", "samtools", "bcftools", "python3"},
		"snakemake exited 1", "a=1/1 b=0/0", "a=0/0 b=1/1", "Nothing to be done")
}

func TestTheCheckpointExample(t *testing.T) {
	example(t, "checkpoint", nil,
		"step-200/shard-2", "Node 2 lists latest step-199 step-200\nAnything else on its disk: nothing")
}

func TestTheRestartExample(t *testing.T) {
	example(t, "restart", nil, "node 1 is lost", "step-20/shard-1", "node 1 does not answer")
}
