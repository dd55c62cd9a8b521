package bench

import (
	"encoding/json"
	"encoding/xml"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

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
	report := measured(t, command(t, "--catalogs=embedded", "--modes=tcp", "--readers=1,2", "--pairs=2", "--nodes=4", "--svg", chart,
		"--rows=fetch-4k,publish,handoff,range-4k,broadcast,md-644k,reopen,unnumbered,absent,latency-4k,stream,appends,origin,group"), t.TempDir())
	if len(report.Results) != 22 {
		t.Fatalf("there are %d results", len(report.Results))
	}
	if group := report.Results[21]; group.Files != 4 || group.FilesPerSecond != 4/group.Seconds[0] {
		t.Errorf("the group's rate is in %+v", group)
	}
	var picture struct {
		Bars []struct{} `xml:"rect"`
	}
	text, _ := os.ReadFile(chart)
	if err := xml.Unmarshal(text, &picture); err != nil || len(picture.Bars) != 1+len(report.Results) {
		t.Errorf("the chart is (%v):\n%s", err, text)
	}
}

// No flag makes these rows' files smaller, and a gibibyte takes seconds.
func TestTheLargeRowsRunWithSmallFiles(t *testing.T) {
	options := Options{Prefix: harness.Path(t), Rows: []string{"peek", "latency-1g"}, Count: 2, Repeat: 1, Dir: t.TempDir(), Timeout: time.Minute}
	rows, err := options.selectRows()
	if err != nil {
		t.Fatal(err)
	}
	for _, row := range rows {
		row.size, row.fileSize = min(row.size, 3*mib), min(row.fileSize, 3*mib)
		result := Result{Setup: Setup{Catalog: Embedded, Mode: "tcp"}}
		if err := measure(t.Context(), options, row, &result, func() {}); err != nil || min(result.Seconds[0], result.RawSeconds[0]) <= 0 {
			t.Errorf("%s: %v, %+v", row.Name, err, result)
		}
	}
}

func TestWithoutAGPUItsRowsAreLeftOutAloud(t *testing.T) {
	t.Setenv("CUDA_VISIBLE_DEVICES", "")
	rows, leftOut, err := Options{Prefix: harness.Path(t)}.withoutUnusable(t.Context(), Rows())
	var table strings.Builder
	_ = Report{LeftOut: leftOut}.WriteTable(&table)
	if err != nil || len(rows) != len(Rows())-2 || !strings.Contains(table.String(), "no CUDA device") {
		t.Errorf("%d rows are left (%v), and the table is\n%s", len(rows), err, &table)
	}
}

func TestLatencyAllowsForTheWritersClock(t *testing.T) {
	anHourAhead := []string{"unshare", "--user", "--map-root-user", "--time", "--monotonic=3600", "--fork", "--kill-child"}
	if _, err := (job{args: append(anHourAhead, "true")}).run(t.Context()); err != nil {
		t.Skip("there are no time namespaces:", err)
	}
	program := harness.Path(t, "libexec", "dyad", "bench-latency")
	writer, err := job{args: append(anHourAhead, program, "write", loopback, "0", t.TempDir(), "2", "4096", "raw"), timeout: time.Minute}.start(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	reader := job{args: []string{program, "read", loopback, writer.greeting, t.TempDir(), "2", "4096", "raw"}, timeout: time.Minute}
	output, err := reader.run(t.Context())
	seconds, _ := strconv.ParseFloat(lastLine(output), 64)
	if err != nil || seconds == 0 || math.Abs(seconds) > 60 {
		t.Errorf("the reader printed %q: %v", output, err)
	}
	if _, err := writer.finish(); err != nil {
		t.Error(err)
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
		"--rows=fetch-2k": "fetch-4k", "--modes=pigeon": "pigeon", "--catalogs=paper": "paper", "--repeat=0": "--repeat", "--nodes=3": "--nodes",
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

func TestVisitsNoticeWhatIsWrong(t *testing.T) {
	programs, dir := harness.Path(t, "libexec", "dyad", "bench-"), t.TempDir()
	harness.Command(t, programs+"files", "write", dir, "2", "4096", "1", "--unnumbered").OK()
	names, _ := filepath.Glob(dir + "/*")
	if len(names) != 2 || strings.ContainsAny(filepath.Base(names[0])+filepath.Base(names[1]), "0123456789") {
		t.Fatalf("the files are %v", names)
	}
	visit := func(way, count string) *harness.Cmd {
		return harness.Command(t, programs+"visit", way, dir, count, "4096", "--unnumbered")
	}
	visit("listed", "3").Fails("lists 2 files")
	visit("absent", "1").Fails("exists")
	for _, name := range names {
		harness.Command(t, "dd", "if=/dev/zero", "of="+name, "bs=4096", "count=1").OK()
	}
	for _, way := range []string{"listed", "shuffled", "peek"} {
		visit(way, "2").Fails("wrong bytes")
	}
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
