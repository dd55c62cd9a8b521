// Package release starts today's build on state that an earlier release wrote.
// testdata/write-state.sh shows what each name went through.
package release

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"dyad/test/harness"
)

const image = "6cbe93a.ext4.bz2"

func TestTheStateOfAKilledGroupOpensWhole(t *testing.T) {
	t.Parallel()
	opensWhole(t, mount(t, image))
}

// The catalog's log would hide what the ledgers fail to give.
func TestItsLedgersAloneAreEnough(t *testing.T) {
	t.Parallel()
	g := mount(t, image)
	g.Nodes[0].Command("rm", "-r", top+"/group/dyad/logs").OK()
	opensWhole(t, g)
}

// Node 0 stays down, so only the catalog's log knows its names.
func TestItsCatalogAloneIsEnough(t *testing.T) {
	t.Parallel()
	g := mount(t, image)
	g.Nodes[1].Start()
	listings(t, g.Nodes[1])
	seals(t, nil, g.Nodes[1])
}

func opensWhole(t *testing.T, g *harness.Group) {
	killTask := standIn(t, g.Nodes[0], top+"/running.pid")
	for _, n := range g.Nodes {
		n.Start()
	}
	for _, check := range []struct {
		name string
		run  func(t *testing.T, a, b *harness.Node)
	}{
		// First, since a partly fetched file is kept for only 30 s.
		{"a partly fetched file", partlyFetched},
		{"listings", func(t *testing.T, a, b *harness.Node) { listings(t, a); listings(t, b) }},
		{"copies", copies},
		{"originals", originals},
		{"links", links},
		{"withdrawn names", withdrawn},
		{"local files", localFiles},
		{"unfinished files", unfinished},
		{"a second namespace", secondNamespace},
		{"seals", seals},
		{"a task with a writer to come", secondWriter},
		{"running tasks", func(t *testing.T, a, b *harness.Node) { runningTasks(t, a, b, killTask) }},
	} {
		t.Run(check.name, func(t *testing.T) {
			nodes := g.For(t).Nodes
			check.run(t, nodes[0], nodes[1])
		})
	}
	for _, n := range g.Nodes {
		if log := n.Log(); log == "" || strings.Contains(log, "damaged") || strings.Contains(log, "skipped") {
			t.Errorf("the log of node %s is:\n%s", n.Name, log)
		}
	}
}

func cat(n *harness.Node, name string) *harness.Cmd { return n.Preloaded("cat", n.Consumer+"/"+name) }

// reads requires the text of each name, and that the node fetches the bytes
// of all of them, or of none.
func reads(t *testing.T, n *harness.Node, fetches bool, texts map[string]string, env ...string) {
	t.Helper()
	want := n.Status().BytesFetched
	for name, text := range texts {
		cat(n, name).With(env...).Start().Prints(text)
		if fetches {
			want += int64(len(text))
		}
	}
	if got := n.Status().BytesFetched; got != want {
		t.Errorf("node %s has fetched %d bytes, want %d", n.Name, got, want)
	}
}

func stillWaits(n *harness.Node, name string) {
	cat(n, name).With("DYAD_TIMEOUT=0.3").Fails("timed out")
}

func partlyFetched(t *testing.T, a, b *harness.Node) {
	b.Consume("large", a.Command("sh", "-c", `cksum < "$0"`, a.Producer+"/large").OK())
	if fetched := b.Status().BytesFetched; fetched == 0 || fetched > 49<<20 {
		t.Errorf("%d bytes were fetched of 64 MiB, of which 16 MiB or more had arrived", fetched)
	}
	if left := b.Command("find", b.Consumer, "-name", ".dyad-tmp-*").OK(); left != "" {
		t.Errorf("temporary files are left: %s", left)
	}
}

func listings(t *testing.T, n *harness.Node) {
	var listing struct {
		Entries []struct{ Name, Owner string }
	}
	must(t, json.Unmarshal([]byte(n.Dyad("ls", "--json", n.Consumer).OK()), &listing))
	byOwner := map[string]string{}
	for _, entry := range listing.Entries {
		if entry.Name == "edited" {
			entry.Owner = strings.Replace(entry.Owner, n.Name, "itself", 1)
		}
		byOwner[entry.Owner] += entry.Name + " "
	}
	sameWords(t, "the name of which each node lists its own file", byOwner["itself"], "edited")
	sameWords(t, "the names of n0", byOwner["n0"],
		"by-hand copied copied-link empty hard-link hard-linked identical large link original renamed rewritten")
	sameWords(t, "the names of n1", byOwner["n1"], "back loaded taken")
	sameWords(t, "the directories", byOwner[""], "deep failed half sealed sealed-by-hand")
	n.Preloaded("stat", "-c", "%a %s %.9Y", n.Consumer+"/original").Start().Prints("640 15 1000000000.123456789\n")
}

func copies(t *testing.T, a, b *harness.Node) {
	reads(t, a, false, map[string]string{"back": "back by n1\n"})
	reads(t, b, false, map[string]string{"copied": "copied by n0\n", "deep/er/file": "deep by n0\n", "loaded": "from the origin\n"})
	// A copy is still known for one: a new version replaces it, and nothing is set aside.
	before := b.Command("ls", "-A", b.Consumer).OK()
	a.Preloaded("sh", "-c", `echo anew > "$0"`, a.Producer+"/copied").OK()
	reads(t, b, true, map[string]string{"copied": "anew\n"})
	sameWords(t, "the files of n1", b.Command("ls", "-A", b.Consumer).OK(), before)
}

func originals(t *testing.T, a, b *harness.Node) {
	reads(t, b, true, map[string]string{"original": "original by n0\n", "renamed": "renamed-from by n0\n", "empty": "", "by-hand": "by hand\n"})
	b.Command("stat", "-c", "%a %.9Y", b.Consumer+"/original").Start().Prints("640 1000000000.123456789\n")
	// Node 0 still has its own version of the name that node 1 took over.
	reads(t, a, true, map[string]string{"taken": "taken by n1\n", "loaded": "from the origin\n"})
	if loaded := a.Status().BytesFromOrigin + b.Status().BytesFromOrigin; loaded != 0 {
		t.Errorf("%d bytes were read from the origin again", loaded)
	}
}

func links(t *testing.T, _, b *harness.Node) {
	b.Preloaded("readlink", b.Consumer+"/link", b.Consumer+"/copied-link").Start().Prints("original\ndeep/er/file\n")
	cat(b, "link").Start().Prints("original by n0\n")
	cat(b, "copied-link").Start().Prints("deep by n0\n")
	reads(t, b, true, map[string]string{"hard-link": "hard-linked by n0\n"})
}

func withdrawn(t *testing.T, a, b *harness.Node) {
	for _, name := range []string{"withdrawn", "withdrawing", "renamed-from"} {
		for _, n := range []*harness.Node{a, b} {
			cat(n, name).With("DYAD_NO_WAIT=*").Fails("No such file")
		}
	}
}

func localFiles(t *testing.T, a, b *harness.Node) {
	reads(t, b, false, map[string]string{"identical": "identical by n0\n", "local": "never published\n", "edited": "edited by n0\nand by n1\n"})
	cat(a, "edited").Start().Prints("edited by n0\n")
	// The identical file is the user's own, so it outlasts the name.
	a.Preloaded("rm", a.Producer+"/identical").OK()
	b.Dyad("ls", b.Consumer).OK()
	b.Command("cat", b.Consumer+"/identical").Start().Prints("identical by n0\n")
}

func unfinishedNames(n *harness.Node) string {
	var names []string
	files, _ := n.Status().Fields["unfinished"].([]any)
	for _, file := range files {
		names = append(names, strings.TrimPrefix(file.(map[string]any)["path"].(string), n.Producer+"/"))
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

func unfinished(t *testing.T, a, b *harness.Node) {
	// Only the failure of the task makes its file unfinished.
	cat(b, "orphaned/held").Fails("on node n0", "Input/output error")
	sameWords(t, "the unfinished files", unfinishedNames(a), "open orphaned/held rewritten unfinished")
	for _, name := range []string{"open", "rewritten", "unfinished"} {
		stillWaits(b, name)
		a.Command("tail", "-n1", a.Producer+"/"+name).Start().Prints("part\n")
		a.Preloaded("sh", "-c", `echo whole > "$0"`, a.Producer+"/"+name).OK()
		cat(b, name).Start().Prints("whole\n")
	}
}

func secondNamespace(t *testing.T, _, b *harness.Node) {
	const second = "DYAD_KVS_NAMESPACE=second"
	// The origin shows in every namespace.
	b.Dyad("ls", b.Consumer).With(second).Start().Prints("elsewhere\nloaded\n")
	reads(t, b, false, map[string]string{"elsewhere": "elsewhere by n0\n"}, second)
}

func seals(t *testing.T, _, b *harness.Node) {
	for _, dir := range []string{"sealed", "sealed-by-hand", "failed", "half"} {
		b.Dyad("ls", b.Consumer+"/"+dir).Start().Prints("file\n")
	}
	cat(b, "sealed/absent").Fails("No such file")
	cat(b, "sealed-by-hand/absent").Fails("No such file")
	cat(b, "failed/absent").Fails("on node n0 exited with status 7", "Input/output error")
}

func secondWriter(t *testing.T, _, b *harness.Node) {
	stillWaits(b, "half/absent")
	b.Task([]string{"--out", b.Producer + "/half", "--writers=2"}, "true").OK()
	cat(b, "half/absent").Fails("No such file")
	reads(t, b, true, map[string]string{"half/file": "half by n0\n"})
}

func runningTasks(t *testing.T, a, b *harness.Node, killTask func()) {
	stillWaits(b, "running/held")
	sameWords(t, "the unfinished files", unfinishedNames(a), "orphaned/held")
	killTask()
	cat(b, "running/held").Fails("on node n0", "Input/output error")
	sameWords(t, "the unfinished files", unfinishedNames(a), "orphaned/held running/held")
}
