package commands

import (
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"dyad/test/harness"
)

// onDisk returns all that is below a directory, as the kernel has it.
func onDisk(t *testing.T, dir string) string {
	t.Helper()
	var names []string
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, _ fs.DirEntry, err error) error {
		if name != "." && !strings.HasPrefix(name, ".dyad-local/copies-") {
			names = append(names, name)
		}
		return err
	}))
	return strings.Join(names, " ")
}

func inData(n *harness.Node, script string) *harness.Cmd {
	return n.Preloaded("sh", "-ec", script).In(n.Producer).With("DYAD_TIMEOUT=20")
}

func eachKindOfGroup(t *testing.T, test func(t *testing.T, a, b *harness.Node)) {
	harness.EachCatalog(t, func(t *testing.T, catalog harness.Catalog) {
		for _, flag := range []string{"--posix=false", "--posix"} {
			t.Run(flag, func(t *testing.T) {
				g := harness.Start(t, harness.Options{Catalog: catalog, Mode: "tcp", Flags: []string{flag}})
				test(t, g.Nodes[0], g.Nodes[1])
			})
		}
	})
}

func TestCleanRemovesWhatWasPublishedOrCopied(t *testing.T) {
	eachKindOfGroup(t, func(t *testing.T, a, b *harness.Node) {
		inData(a, "mkdir -p d/empty d/sub; echo 1 > d/f; echo 2 > d/sub/g; ln d/f d/hard; ln -s f d/soft; echo 3 > d2; echo 4 > old").OK()
		inData(b, "cat d/f d/sub/g d/hard d/soft d2; echo 5 > d/sub/h; echo 6 > old").OK()
		inData(a, "cat d/sub/h").OK()
		before := onDisk(t, a.Producer) + onDisk(t, b.Producer)
		listed := b.Dyad("clean", "-n", "data/d").OK()
		for _, name := range strings.Fields("d d/f d/hard d/soft d/sub d/sub/g d/sub/h") {
			contains(t, listed, a.Name+"\t"+a.Producer+"/"+name+"\n", b.Name+"\t"+b.Producer+"/"+name+"\n")
		}
		equal(t, "d2 is listed", strings.Contains(listed, "d2"), false)
		equal(t, "the disks after -n", onDisk(t, a.Producer)+onDisk(t, b.Producer), before)

		quiet(t, a.Dyad("clean", "--copies"))
		equal(t, "a's originals", onDisk(t, a.Producer), "d d/empty d/f d/hard d/soft d/sub d/sub/g d2")
		equal(t, "b's", strings.Replace(onDisk(t, b.Producer), " d/empty", "", 1), "d d/sub d/sub/h old")
		equal(t, "the names", inData(b, "cat d/f d2").OK(), "1\n3\n")

		quiet(t, b.Dyad("clean", "data/d"))
		equal(t, "a's disk", onDisk(t, a.Producer), "d2")
		equal(t, "the listing", a.Dyad("ls").OK(), "d2\nold\n")
		quiet(t, b.Dyad("clean"))
		for _, n := range []*harness.Node{a, b} {
			equal(t, "the disk", onDisk(t, n.Producer), "")
			equal(t, "the listing", inData(n, "ls -A").OK(), "")
		}

		inData(b, "mkdir d; echo 7 > d/f").OK()
		equal(t, "the next run", inData(a, "cat d/f").OK(), "7\n")
		const other = "DYAD_KVS_NAMESPACE=other"
		inData(a, "echo 8 > x").With(other).OK()
		inData(b, "cat x").With(other).OK()
		quiet(t, a.Dyad("clean", "data/x"))
		equal(t, "another namespace's copy stays", exists(b.Producer+"/x"), true)
		quiet(t, b.Dyad("stop", "--clean"))
		equal(t, "the disks after a stop", onDisk(t, a.Producer)+onDisk(t, b.Producer), "")
		equal(t, "the services", a.PID()+b.PID(), 0)
		refused(t, b.Dyad("stop", "--clean"), "nothing was cleaned")
	})
}

func TestCleanLeavesUsersFiles(t *testing.T) {
	eachKindOfGroup(t, func(t *testing.T, a, b *harness.Node) {
		inData(a, "mkdir d; for f in same changed edited disguised aside broken; do echo 1 > d/$f; done").OK()
		write(t, a.Producer+"/d/untracked", "mine")
		write(t, b.Producer+"/d/same", "1\n")
		write(t, b.Producer+"/d/aside", "mine")
		must(t, os.Mkdir(b.Producer+"/empty", 0o777))
		inData(b, "cat d/same d/edited d/aside").OK()
		write(t, a.Producer+"/d/changed", "mine")
		write(t, b.Producer+"/d/edited", "mine")
		a.Command("sh", "-ec", "touch -r data/d/disguised t; echo 2 > data/d/disguised; touch -r t data/d/disguised").OK()
		inData(a, "exec 3> d/broken; echo half >&3; kill -9 $$").Run()
		writer := inData(a, "exec 3> d/open; echo 1 >&3; touch $0; until [ -e $1 ]; do sleep 0.02; done")
		writer.Args = append(writer.Args, a.Home+"/begun", a.Home+"/go")
		writing := writer.Start()
		harness.Eventually(t, "one file is open and one unfinished", func() bool {
			return exists(a.Home+"/begun") && strings.Contains(a.Dyad("status", "--json").OK(), "d/broken")
		})

		equal(t, "what would go", b.Dyad("clean", "-n").OK(),
			a.Name+"\t"+a.Producer+"/d/aside\n"+a.Name+"\t"+a.Producer+"/d/edited\n"+a.Name+"\t"+a.Producer+"/d/same\n"+b.Name+"\t"+b.Producer+"/d/aside\n")
		quiet(t, b.Dyad("clean"))
		equal(t, "a's disk", onDisk(t, a.Producer), "d d/broken d/changed d/disguised d/open d/untracked")
		equal(t, "b's disk", onDisk(t, b.Producer),
			".dyad-local .dyad-local/aside .dyad-local/aside/1 .dyad-local/aside/1/d .dyad-local/aside/1/d/aside d d/edited d/same empty")
		write(t, a.Home+"/go", "")
		writing.OK()
		equal(t, "what is published", b.Dyad("ls", "data/d").OK(), "open\n")
	})
}

func TestCleanOfCopiesThatAnEarlierGroupLeft(t *testing.T) {
	a, b := startPair(t, harness.Embedded)
	publish(t, a, "f", "1")
	publish(t, a, "g", "2")
	quiet(t, b.Dyad("fetch", "data/f", "data/g"))
	quiet(t, a.Dyad("stop"))
	write(t, b.Producer+"/g", "mine")
	g := harness.Start(t, harness.Options{Nodes: 1, Mode: "tcp", Configure: func(n *harness.Node) { n.Producer, n.Consumer = b.Producer, b.Producer }})
	quiet(t, g.Nodes[0].Dyad("clean", "--copies"))
	equal(t, "the disk", onDisk(t, b.Producer), "g")
}

func TestCleanLeavesTheOrigin(t *testing.T) {
	origin := t.TempDir()
	write(t, origin+"/d/f", "1")
	g := harness.Start(t, harness.Options{Mode: "tcp", Flags: []string{"--origin", origin}})
	for _, args := range [][]string{{"clean", "--copies"}, {"clean"}, {"clean"}} {
		for _, n := range g.Nodes {
			equal(t, "the file", inData(n, "cat d/f").OK(), "1")
		}
		quiet(t, g.Nodes[1].Dyad(args...))
		for _, n := range g.Nodes {
			equal(t, "a copy is left", exists(n.Producer+"/d/f"), false)
		}
		equal(t, "the origin", onDisk(t, origin), "d d/f")
	}
}

func TestCleanWithNodesThatDoNotRun(t *testing.T) {
	g := harness.Start(t, harness.Options{Nodes: 3, Mode: "tcp"})
	a, stopped, killed := g.Nodes[0], g.Nodes[1], g.Nodes[2]
	inData(stopped, "mkdir s; echo 1 > s/f").OK()
	inData(killed, "mkdir k; echo 1 > k/f").OK()
	inData(a, "cat s/f k/f").OK()
	stopped.Stop()
	contains(t, a.Dyad("clean", "-n").OK(), stopped.Name+"\ts/f\n")
	killed.Kill()
	refused(t, a.Dyad("clean"), "node "+killed.Name+" does not answer")
	equal(t, "the disk", onDisk(t, a.Producer), "")
	for _, n := range []*harness.Node{stopped, killed} {
		n.Start()
		harness.Eventually(t, "a node that returns drops its files", func() bool { return onDisk(t, n.Producer) == "" })
	}
	equal(t, "the listing", a.Dyad("ls").OK(), "")
}

func TestCleanOfTasksOutputs(t *testing.T) {
	a, b := startPair(t, harness.Embedded)
	quiet(t, a.Task([]string{"--out", "data/sealed"}, "sh", "-c", "echo 1 > data/sealed/f"))
	a.Task([]string{"--out", "data/failed"}, "false").Run()
	quiet(t, b.Dyad("clean"))
	for _, dir := range []string{"data/sealed", "data/failed"} {
		b.Dyad("ls", dir).Fails("no such file")
		quiet(t, a.Task([]string{"--out", dir}, "sh", "-c", "echo 2 > $0/g", dir))
		equal(t, "the next run", b.Task([]string{"--in", dir}, "sh", "-c", "cat $0/*", dir).OK(), "2\n")
	}
}

func TestCleanListsMoreThanOneAnswerHolds(t *testing.T) {
	a, b := startPair(t, harness.Embedded)
	const files = 1500
	deep := filepath.Join(a.Producer, strings.Repeat(strings.Repeat("d", 250)+"/", 12))
	for i := range files {
		write(t, deep+"/"+strconv.Itoa(i), "x")
	}
	quiet(t, a.Dyad("publish", a.Producer))
	equal(t, "the lines", strings.Count(b.Dyad("clean", "-n").OK(), "\n"), files)
	quiet(t, b.Dyad("clean"))
	equal(t, "the listing", b.Dyad("ls").OK(), "")
}

func TestCleanOfBadInput(t *testing.T) {
	a, _ := startPair(t, harness.Embedded)
	publish(t, a, "f", "1")
	must(t, os.Symlink(a.Home, a.Producer+"/outward"))
	for _, path := range []string{a.Home, "data/..", "data/outward/x"} {
		refused(t, a.Dyad("clean", path), "not in a managed directory")
	}
	refused(t, a.Dyad("clean", ""), "empty")
	refused(t, a.Dyad("clean", "data/.dyad-local"), "not a name")
	refused(t, a.Dyad("clean", "a", "b"), "dyad clean --help")
	refused(t, a.Dyad("stop", "--clean", "--here"), "--here")
	quiet(t, a.Dyad("clean", "data/absent"))
	quiet(t, a.Dyad("clean", "data/outward"))
	equal(t, "the disk", onDisk(t, a.Producer), "f outward")
}
