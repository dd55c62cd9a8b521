package bench

import (
	"encoding/json"
	"encoding/xml"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"dyad/test/harness"
)

func command(t *testing.T, args ...string) *harness.Cmd {
	return harness.Command(t, append([]string{harness.Path(t, "bin", "dyad"), "bench", "--count=2", "--repeat=1"}, args...)...)
}

// measured runs a command that writes dir/report.json, and checks that it left nothing else there.
func measured(t *testing.T, cmd *harness.Cmd, dir string) (report Report) {
	t.Helper()
	cmd.Args = append(cmd.Args, "--dir", dir, "--json", dir+"/report.json")
	table := cmd.OK()
	text, err := os.ReadFile(dir + "/report.json")
	if err == nil {
		err = json.Unmarshal(text, &report)
	}
	if err != nil {
		t.Fatal(err)
	}
	for _, result := range report.Results {
		if !strings.Contains(table, result.Work) || result.Peer == "" && result.TimesRaw <= 0 {
			t.Errorf("%+v has no figure in\n%s", result, table)
		}
	}
	if left, _ := filepath.Glob(dir + "/*"); len(left) != 1 {
		t.Errorf("it left %v", left)
	}
	return report
}

func TestEveryKindOfRowRuns(t *testing.T) {
	chart := t.TempDir() + "/chart.svg"
	report := measured(t, command(t, "--catalogs=embedded", "--modes=tcp", "--readers=1,2", "--pairs=2", "--svg", chart,
		"--rows=fetch-4k,publish,handoff,range-4k,broadcast,md-644k,reopen"), t.TempDir())
	if len(report.Results) != 9 {
		t.Errorf("there are %d results", len(report.Results))
	}
	var picture struct {
		Bars []struct{} `xml:"rect"`
	}
	text, _ := os.ReadFile(chart)
	if err := xml.Unmarshal(text, &picture); err != nil || len(picture.Bars) != 1+len(report.Results) {
		t.Errorf("the chart is (%v):\n%s", err, text)
	}
}

func TestABrokenPeerIsOnlyNoted(t *testing.T) {
	harness.NeedCatalog(t, harness.Flux)
	peer := t.TempDir()
	harness.Command(t, "install", "-D", "/dev/null", peer+"/lib/dyad.so").OK()
	report := measured(t, command(t, "--rows=handoff", "--catalogs=flux", "--modes=tcp", "--peer", peer, "--peer-modes=ucx"), t.TempDir())
	if len(report.Results) != 2 || report.Results[0].Speedup != 0 || !strings.Contains(report.Results[1].Error, "dyad.so") {
		t.Errorf("got %+v", report.Results)
	}
}

func TestInsideFluxTheRanksAreTheNodes(t *testing.T) {
	g := harness.New(t, harness.Options{Catalog: harness.Flux})
	n := g.Nodes[0]
	args := []string{"bench", "--count=2", "--repeat=1", "--rows=fetch-1m", "--modes=flux_rpc"}
	if report := measured(t, n.Dyad(args...), t.TempDir()); len(report.Results) != 1 || report.Results[0].Catalog != Flux {
		t.Errorf("got %+v", report.Results)
	}
	n.Start()
	pid := n.PID()
	if result := n.Dyad(append(args, "--dir", t.TempDir())...).Fails(); !strings.Contains(result.Stdout, "dyad stop") || n.PID() != pid {
		t.Errorf("beside a user's service: %v", result)
	}
}

func TestBadOptionsAreNamed(t *testing.T) {
	for option, want := range map[string]string{
		"--rows=fetch-2k": "fetch-4k", "--modes=pigeon": "pigeon", "--catalogs=paper": "paper", "--repeat=0": "--repeat",
		"--dir=/dev/null/d": "--dir", "--peer=/dev/null": "--peer", "--json=/dev/null/j": "/dev/null/j", "fetch": "--rows",
	} {
		command(t, option).Fails(want)
	}
}

func TestTheWorkloadNoticesWrongBytes(t *testing.T) {
	files, dir := harness.Path(t, "libexec", "dyad", "bench-files"), t.TempDir()
	harness.Command(t, files, "write", dir, "2", "9000", "1").OK()
	harness.Command(t, files, "read", dir, "2", "9000", "2").OK()
	harness.Command(t, files, "read", dir, "2", "9001", "2").Fails("not 9001")
	harness.Command(t, "cp", dir+"/f0", dir+"/f1").OK()
	harness.Command(t, files, "read", dir, "2", "9000", "2").Fails("wrong bytes")
}

func TestRatiosCompareBestRounds(t *testing.T) {
	var report Report
	for _, result := range []Result{
		{Work: "other", Seconds: []float64{1}},
		{Work: "w", Seconds: []float64{6, 2}},
		{Work: "w", Seconds: []float64{30, 40}, Setup: Setup{Peer: "p"}},
		{Work: "w", Seconds: []float64{50, 10}, Setup: Setup{Peer: "p"}},
		{Work: "w", Seconds: []float64{1}, Setup: Setup{Peer: "p"}, Error: "wrong bytes"},
	} {
		result.RawSeconds = []float64{4, 0.5}
		report.add(result)
	}
	if got := report.Results[1]; got.TimesRaw != 4 || got.WorstTimesRaw != 12 || got.Speedup != 5 || report.Results[0].Speedup != 0 {
		t.Errorf("got %+v", report.Results)
	}
}
