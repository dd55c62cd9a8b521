package keep

import (
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"dyad/test/harness"
)

// oddName has what could break a line, a terminal, JSON or XML.
const oddName = "a\n\tb\x1b[2J\xff\"</text><script>&]]>"

// Each cause has a waiter of its own, and all wait out the 30 s together.
func TestWhyTheNoticeAndTheStatusNameEachCause(t *testing.T) {
	eachCatalog(t, harness.Options{Nodes: 3}, func(t *testing.T, g *harness.Group, _ string) {
		a, b, c := g.Nodes[0], g.Nodes[1], g.Nodes[2]
		hold := func(cmd *harness.Cmd) *harness.Process {
			p, _ := cmd.Converse()
			p.Await("ready")
			return p
		}
		holds := func(n *harness.Node, name string) *harness.Process {
			return hold(shell(n, `exec 3> "$0"; echo half >&3; echo ready >&2; read line`, name))
		}
		writer := holds(a, "written")
		holds(a, "killed").Kill()
		must(t, os.WriteFile(b.Producer+"/plain", nil, 0o600))
		shell(a, "echo 1 > elsewhere").With("DYAD_KVS_NAMESPACE=other").OK()
		shell(a, "echo 1 > frame_001.dat").OK()
		a.Task([]string{"--out", a.Producer + "/out", "--writers=2"}, "true").OK()
		hold(b.Task([]string{"--out", b.Producer + "/out", "--writers=2"}, "sh", "-c", "echo ready >&2; read line"))
		hold(a.Task([]string{"--out", a.Producer + "/held", "--publish=exit"}, "sh", "-c", `echo 1 > "$0"; echo ready >&2; read line`, a.Producer+"/held/f"))

		causes := map[string][]string{
			"written":     {"writing", fmt.Sprintf("(pid %d) on node %s is writing it since", writer.PID(), a.Name)},
			"killed":      {"unfinished", "unfinished on node " + a.Name, "its writer (pid", "a rerun"},
			"plain":       {"untracked", "on node " + b.Name + " was written without DYAD"},
			"elsewhere":   {"namespace", "node " + a.Name + " has it in the namespace other"},
			"frame_1.dat": {"spelling", "frame_001.dat is published"},
			"out/part":    {"tasks", "1 of 2 writers of out finished, 1 still running on node " + b.Name},
			"held/f":      {"held", "held for the end of its `dyad run` task"},
			"never":       {"absent", "no program has it open"},
		}
		waiters, reasons := map[string]*harness.Process{}, map[string]string{}
		for name := range causes {
			waiters[name] = c.Preloaded("cat", c.Consumer+"/"+name).Start()
		}
		for name, want := range causes {
			var reason struct{ Cause, Text string }
			harness.Eventually(t, name+" has its cause", func() bool {
				must(t, json.Unmarshal([]byte(c.Dyad("why", "--json", c.Consumer+"/"+name).OK()), &reason))
				return reason.Cause == want[0]
			})
			contains(t, reason.Text, want[1:]...)
			reasons[name] = reason.Text
			equal(t, "the line", b.Dyad("why", b.Consumer+"/"+name).OK(), b.Consumer+"/"+name+": "+reason.Text+"\n")
		}
		harness.Eventually(t, "all wait", func() bool { return c.Status().Count("waiters") == int64(len(causes)) })
		status := a.Dyad("status").OK()
		contains(t, status, fmt.Sprintf("pid %d writes %s/written since", writer.PID(), a.Producer))
		for name, waiter := range waiters {
			contains(t, status, "[cat "+c.Consumer+"/"+name+"]: "+reasons[name]+"\n")
			waiter.Await("still waiting")
			contains(t, waiter.Stderr(), reasons[name])
		}
	})
}

// event is of the Trace Event Format.
type event struct {
	Ph, Name, Cat, Bp string
	Pid, Tid, ID      int
	Ts, Dur           int64
	Args              map[string]any
}

// arrows checks a trace against the format, and lists its flows by the slices at their ends.
func arrows(t *testing.T, path string) (all []string) {
	encoded, err := os.ReadFile(path)
	must(t, err)
	var trace struct{ TraceEvents []event }
	must(t, json.Unmarshal(encoded, &trace))
	nodes, threads, slices, starts := map[int]any{}, map[int]int{}, map[int][]event{}, map[int]event{}
	around := func(end event) string {
		for _, s := range slices[end.Tid] {
			if s.Ts <= end.Ts && end.Ts < s.Ts+s.Dur {
				return fmt.Sprint(s.Name, " on ", nodes[s.Pid])
			}
		}
		t.Fatalf("no slice encloses %+v", end)
		return ""
	}
	for _, e := range trace.TraceEvents {
		earlier := slices[e.Tid]
		switch {
		case e.Ph == "M" && e.Name == "process_name":
			nodes[e.Pid] = e.Args["name"]
		case e.Ph == "M" && e.Name == "thread_name" && threads[e.Tid] == 0:
			threads[e.Tid] = e.Pid
		case threads[e.Tid] != e.Pid || e.Ts < 0:
			t.Fatalf("%+v has no thread, or no time", e)
		case e.Ph == "X" && e.Dur > 0 && (len(earlier) == 0 || earlier[len(earlier)-1].Ts+earlier[len(earlier)-1].Dur <= e.Ts):
			slices[e.Tid] = append(earlier, e)
		case e.Ph == "s" && starts[e.ID].Ph == "":
			starts[e.ID] = e
		case e.Ph == "f" && e.Bp == "e" && starts[e.ID].Cat == e.Cat && starts[e.ID].Name == e.Name && starts[e.ID].Ts < e.Ts:
			all = append(all, around(starts[e.ID])+" -> "+around(e))
		default:
			t.Fatalf("%+v overlaps another, or is out of place", e)
		}
	}
	equal(t, "the flows that end", len(all), len(starts))
	return all
}

// pictureText requires well-formed XML with only the elements of a picture, and returns its text.
func pictureText(t *testing.T, path string) (text string) {
	file, err := os.Open(path)
	must(t, err)
	defer file.Close()
	for decoder := xml.NewDecoder(file); ; {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			return text
		}
		must(t, err)
		switch token := token.(type) {
		case xml.CharData:
			text += string(token)
		case xml.StartElement:
			contains(t, "svg marker path rect text title", token.Name.Local)
		}
	}
}

func TestTheTraceOfFourNodes(t *testing.T) {
	eachCatalog(t, harness.Options{Nodes: 4, Flags: []string{"--trace"}}, func(t *testing.T, g *harness.Group, dest string) {
		a, name := g.Nodes[0], strings.ReplaceAll(oddName, "/", "")
		a.Dyad("keep", "--replicas=1", a.Producer, dest).OK()
		var readers []*harness.Process
		for _, n := range g.Nodes[1:] {
			readers = append(readers, n.Preloaded("cat", n.Consumer+"/"+name, n.Consumer+"/renamed").Start())
		}
		awaitReaders := func(path string) {
			harness.Eventually(t, "all wait", func() bool { return strings.Count(a.Dyad("status").OK(), path+" since") == len(readers) })
		}
		quoted := strconv.Quote(name)
		awaitReaders(quoted[1:])
		shell(a, `echo 1 > "$0"`, name).OK()
		awaitReaders("/renamed")
		shell(a, "echo 2 > part; mv part renamed").OK()
		for _, reader := range readers {
			reader.Prints("1\n2\n")
		}
		a.Dyad("keep", "--wait").OK()

		summary := g.Nodes[2].Dyad("trace", g.Dir+"/job.json", g.Dir+"/job.svg").OK()
		contains(t, summary, "on 4 nodes", "WRITE", "PUBLISH", "WAIT", "TRANSFER", "SAVE", "REPLICATE", "sh on node "+a.Name)
		found := arrows(t, g.Dir+"/job.json")
		equal(t, "the arrows", len(found), 2*len(readers))
		for _, n := range g.Nodes[1:] {
			contains(t, strings.Join(found, "\n"), fmt.Sprintf("publish %s on node %s -> wait %[1]s on node %[3]s", quoted, a.Name, n.Name),
				fmt.Sprintf("publish part on node %s -> wait renamed on node %s", a.Name, n.Name))
		}
		contains(t, pictureText(t, g.Dir+"/job.svg"), "wait "+quoted, "node "+a.Name+": sh")
		equal(t, "the saved files", files(t, dest), name+" renamed")
		if kept := os.Getenv("DYAD_TEST_KEEP_TRACE"); kept != "" {
			a.Command("cp", g.Dir+"/job.json", kept).OK()
		}
	})
}

func TestNamesStayTextInEveryTable(t *testing.T) {
	t.Parallel()
	g := harness.Start(t, harness.Options{Mode: "tcp", Flags: []string{"--trace"}})
	a, b, name := g.Nodes[0], g.Nodes[1], strings.ReplaceAll(oddName, "/", "")
	a.Dyad("keep", a.Producer+"/"+name, g.Dir+"/"+name).OK()
	must(t, os.Remove(g.Dir+"/"+name))
	writer, _ := shell(a, `echo 1 > "$0"; exec 3> "$0.open"; echo ready >&2; read line`, name).Converse()
	writer.Await("ready")
	b.Preloaded("cat", b.Consumer+"/"+name+".open").Start()
	harness.Eventually(t, "it waits", func() bool { return b.Status().Count("waiters") == 1 })
	refused(t, a.Dyad("keep", "--wait"), "has not kept")
	escaped := strings.Trim(strconv.Quote(name), `"`)
	for _, args := range [][]string{{"status"}, {"keep"}, {"why", b.Consumer + "/" + name + ".open"}, {"trace"}, {"ls", "-l"}, {"clean", "-n"}} {
		printed := b.Dyad(args...).OK()
		if contains(t, printed, escaped); strings.ContainsAny(printed, "\x1b\uFFFD") {
			t.Errorf("dyad %s has printed %q", args[0], printed)
		}
	}
}

func TestATraceNeedsItsFlag(t *testing.T) {
	t.Parallel()
	g := harness.New(t, harness.Options{Mode: "tcp"})
	a, b := g.Nodes[0], g.Nodes[1]
	a.Start()
	refused(t, a.Dyad("trace", g.Dir+"/job.json"), "--trace")
	b.Env = []string{"DYAD_TRACE=1"}
	b.Start()
	b.Produce("f", 10, 1)
	contains(t, a.Dyad("trace").Run().Stderr, "node "+a.Name+" is missing from the trace: it was started without --trace")
	b.Dyad("trace", g.Dir+"/absent/job.json").Fails("no such file")
}

func TestAStartSaysWhatARunningServiceIgnores(t *testing.T) {
	eachCatalog(t, harness.Options{Flags: []string{"--capacity=1G"}}, func(t *testing.T, g *harness.Group, _ string) {
		a := g.Nodes[0]
		must(t, os.Mkdir(a.Home+"/origin", 0o700))
		equal(t, "the same flags", a.Dyad("start", "--capacity=1024M", "--checksum", "--posix=false").Run(), harness.Result{})
		r := a.Dyad("start", "--trace", "--capacity=2G", "--origin", a.Home+"/origin").Run()
		equal(t, "the status", r.Status, 0)
		contains(t, r.Stderr, "ignores --origin="+a.Home+"/origin, --capacity=2G, --trace", "dyad stop")
	})
}

func TestMetricsHaveMissesAndOutstandingWork(t *testing.T) {
	t.Parallel()
	origin := t.TempDir()
	must(t, os.WriteFile(origin+"/input", []byte("text"), 0o600))
	g := harness.Start(t, harness.Options{Nodes: 1, Mode: "tcp", Flags: []string{"--metrics=127.0.0.1:0", "--origin", origin}})
	a, dest := g.Nodes[0], g.Dir+"/saved"
	a.Dyad("keep", a.Producer, dest).OK()
	must(t, os.Remove(dest))
	shell(a, "cat input > output").OK()
	a.Dyad("keep", "--wait").Fails()
	response, err := http.Get(fmt.Sprintf("http://%s/metrics", a.Status().Fields["metrics"]))
	must(t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	must(t, err)
	contains(t, string(page), "dyad_misses_total 1\n", "dyad_hits_total 0\n", "dyad_keep_outstanding_files 1\n", "dyad_keep_outstanding_bytes 4\n")
}

func TestAFrozenNodeHoldsUpNoExplanation(t *testing.T) {
	t.Parallel()
	g := harness.Start(t, harness.Options{Mode: "tcp"})
	a, b := g.Nodes[0], g.Nodes[1]
	a.Preloaded("cat", a.Consumer+"/f").Start()
	harness.Eventually(t, "it waits", func() bool { return a.Status().Count("waiters") == 1 })
	b.Signal(unix.SIGSTOP)
	contains(t, a.Dyad("why", a.Consumer+"/f").OK(), "no answer from node "+b.Name)
	contains(t, a.Dyad("status").OK(), "no answer from node "+b.Name)
}
