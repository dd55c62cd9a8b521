package harness

import (
	"os"
	"strings"
	"testing"
)

// The tests that rely on the workload are worth only what its checks are.
func TestWorkloadNoticesWrongBytes(t *testing.T) {
	workload, dir := Workload(t), t.TempDir()
	Command(t, workload, "write", dir, "3", "300001", "7").OK()
	Command(t, workload, "read", dir, "3", "300001", "7", "2").OK()
	must(t, os.Rename(dir+"/f2", dir+"/f1"))
	for name, args := range map[string][]string{
		"another version": {"1", "300001", "8"},
		"a longer file":   {"1", "300000", "7"},
		"a shorter file":  {"1", "300002", "7"},
		"another file":    {"2", "300001", "7"},
	} {
		if got := Command(t, append([]string{workload, "read", dir}, args...)...).Run(); got.Status != 3 {
			t.Errorf("%s: %v", name, got)
		}
	}
}

func TestFluxRanksHaveTheirOwnURIs(t *testing.T) {
	NeedCatalog(t, Flux)
	g := &Group{t: t, Dir: shortTempDir(t, ""), env: cleanEnviron()}
	var ranks []string
	for _, uri := range g.startFlux(3, nil) {
		ranks = append(ranks, Command(t, "flux", "getattr", "rank").With("FLUX_URI="+uri).OK())
	}
	if got := strings.Join(ranks, ""); got != "0\n1\n2\n" {
		t.Errorf("the ranks are %q", got)
	}
}
