package directory

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"dyad/test/harness"
)

// shell is a script under `dyad run` in the node's managed directory.
func shell(n *harness.Node, script string) *harness.Cmd {
	return n.Task(nil, "sh", "-ec", script).In(n.Producer)
}

// inEachMode runs test on a group of each catalog, with and without --posix.
func inEachMode(t *testing.T, test func(t *testing.T, g *harness.Group, posix bool)) {
	harness.EachCatalog(t, func(t *testing.T, catalog harness.Catalog) {
		for _, posix := range []bool{false, true} {
			t.Run(fmt.Sprintf("posix=%v", posix), func(t *testing.T) {
				test(t, harness.Start(t, harness.Options{Catalog: catalog, Flags: []string{fmt.Sprintf("--posix=%v", posix)}}), posix)
			})
		}
	})
}

// inTurn holds steps for nodes A and B that must print what they do in one ordinary directory.
var inTurn = []struct {
	name  string
	posix bool
	steps string
}{
	{"appends", false, `
		A: echo 0 >> log
		B: echo 1 >> log
		A: echo 2 >> log
		B: echo 3 >> log
		A: echo 4 >> log
		B: echo 5 >> log
		A: cat log`},
	{"an empty directory", false, `
		A: mkdir out
		B: echo 1 > out/f; ls out
		A: cat out/f`},
	{"a directory that was removed", false, `
		A: mkdir out; echo 1 > out/f
		B: cat out/f
		A: rm -r out
		B: mkdir w; echo 2 > w/f; mv w out; find .
		A: find .; cat out/f`},
	{"a directory that was renamed", false, `
		A: mkdir -p a b/empty; echo 1 > a/f; echo 1 > b/f
		B: cat a/f b/f
		A: rm -r a; mv b c
		B: find . | sort; stat -c %h . c`},
	{"modes and times", false, `
		A: mkdir -m 750 d; echo 1 > d/f
		B: chmod 640 d/f; touch -c -h -d @1000000000 d/f; stat -c '%a %Y' d/f
		A: stat -c '%a %Y' d/f; chmod 700 d
		B: stat -c %a d; cat d/f`},
	{"a tree from outside, and back", false, `
		A: t=$(mktemp -d ../../XXXXXX); mkdir -p $t/t/empty; echo 1 > $t/t/f; mv $t/t .; rmdir $t
		B: find . | sort; t=$(mktemp -d ../../XXXXXX); mv t $t; cd $t; find . | sort; cat t/f; rm -r "$PWD"
		A: find .`},
	{"removal", true, `
		A: mkdir t; echo 1 > t/f
		B: rmdir t 2>&1 || :; rm -r t; ls
		A: ls; cat t/f 2>&1 || :`},
	{"links", true, `
		A: echo 1 > f; ln f hard; ln -s /etc/passwd outside; ln -s "$PWD/f" absolute
		B: echo 2 >> hard; readlink outside; cmp outside /etc/passwd; mkdir d; mv absolute d
		A: cat f d/absolute
		B: cat d/absolute`},
}

func TestStepsInTurnGiveWhatOneDirectoryGives(t *testing.T) {
	inEachMode(t, func(t *testing.T, g *harness.Group, posix bool) {
		for i, c := range inTurn {
			if c.posix && !posix {
				continue
			}
			t.Run(c.name, func(t *testing.T) {
				g, dir := g.For(t), fmt.Sprint("case", i)
				plain := g.Dir + "/plain/" + dir
				must(t, os.MkdirAll(plain, 0o755))
				shell(g.Nodes[0], "mkdir "+dir).OK()
				for line := range strings.Lines(strings.TrimSpace(c.steps)) {
					node, script, _ := strings.Cut(strings.TrimSpace(line), ": ")
					want := harness.Command(t, "sh", "-ec", script).In(plain).OK()
					if got := shell(g.Nodes[node[0]-'A'], "cd "+dir+"; "+script).Run(); got.Stdout != want || got.Stderr != "" {
						t.Fatalf("%s: %s gave %v\nwant %q", node, script, got, want)
					}
				}
			})
		}
	})
}

func TestChangesAtOnce(t *testing.T) {
	python := harness.NeedPython(t)
	inEachMode(t, func(t *testing.T, g *harness.Group, posix bool) {
		t.Run("appends are all kept, each node's in order", func(t *testing.T) {
			g := g.For(t)
			var writers []*harness.Process
			for _, n := range g.Nodes {
				writers = append(writers, shell(n, "for i in $(seq 100); do echo "+n.Name+" $i >> log; done").Start())
			}
			want := harness.Command(t, "seq", "100").OK()
			for _, writer := range writers {
				writer.Prints("")
			}
			for _, n := range g.Nodes {
				shell(g.Nodes[0], "sed -n 's/^"+n.Name+" //p' log").Start().Prints(want)
			}
		})
		t.Run("so are those of several threads on each node", func(t *testing.T) {
			const appends = `
import concurrent.futures, sys
def append(i):
    with open("threads", "a") as file:
        print(sys.argv[1], i, file=file)
list(concurrent.futures.ThreadPoolExecutor(4).map(append, range(1, 301)))`
			g := g.For(t)
			var writers []*harness.Process
			for _, n := range g.Nodes {
				writers = append(writers, n.Task(nil, python, "-c", appends, n.Name).In(n.Producer).Start())
			}
			for _, writer := range writers {
				writer.Prints("")
			}
			for _, n := range g.Nodes {
				shell(g.Nodes[0], "sed -n 's/^"+n.Name+" //p' threads | sort -n").Start().Prints(harness.Command(t, "seq", "300").OK())
			}
		})
		t.Run("the second of two halves is an error, even if the program ignores it", func(t *testing.T) {
			a, b := g.For(t).Nodes[0], g.For(t).Nodes[1]
			shell(a, "printf 0000 > halves").OK()
			late, input := shell(b, "exec 3<> halves; printf bb >&3; echo opened; read _; exec 3>&-; true").Converse()
			late.Await("opened")
			shell(a, "printf aa | dd of=halves bs=1 seek=2 conv=notrunc status=none").OK()
			_, err := input.WriteString("\n")
			must(t, err)
			late.Fails("halves", "node "+a.Name+" changed it")
			b.Command("cat", b.Producer+"/halves").Start().Prints("bb00")
			if got := shell(b, "cat halves").Run(); got.Stdout != "00aa" || !strings.Contains(got.Stderr, "aside") || !strings.Contains(b.Dyad("status").OK(), "is set aside") {
				t.Errorf("the next reader there got %v", got)
			}
		})
		t.Run("a running Python finds another node's new module", func(t *testing.T) {
			a, b := g.For(t).Nodes[0], g.For(t).Nodes[1]
			shell(a, "mkdir d; echo 'print(1)' > d/a.py").OK()
			importer, input := b.Task(nil, python, "-Buc", "import sys; sys.path.insert(0, sys.argv[1]); import a; input(); import b", b.Producer+"/d").Converse()
			importer.Await("1")
			shell(a, "echo 'print(2)' > d/b.py").OK()
			_, err := input.WriteString("\n")
			must(t, err)
			importer.Prints("1\n2\n")
		})
		if !posix {
			return
		}
		t.Run("one node wins each claim", func(t *testing.T) {
			const claim = `
import os, sys
held, me = [], sys.argv[1]
open(me, "w").close()
for i in range(30):
    for kind, make in enumerate([os.mkdir, lambda name: held.append(open(name, "x")),
                                 lambda name: os.link(me, name), lambda name: os.symlink(me, name)]):
        try:
            make(f"claim{i}.{kind}")
            print(i, kind)
        except FileExistsError:
            pass
print("done", flush=True)
input()`
			var claimants []*harness.Process
			for _, n := range g.For(t).Nodes {
				claimant, _ := n.Task(nil, python, "-c", claim, "own-"+n.Name).In(n.Producer).Converse()
				claimants = append(claimants, claimant)
			}
			winners := map[string]int{}
			for _, claimant := range claimants {
				claimant.Await("done")
				for line := range strings.Lines(strings.TrimSuffix(claimant.Stdout(), "done\n")) {
					if winners[line]++; winners[line] > 1 {
						t.Errorf("both nodes won claim %s", line)
					}
				}
			}
			if len(winners) != 30*4 {
				t.Errorf("%d claims were won", len(winners))
			}
		})
	})
}

func TestARenameIsWholeAndMovesNoBytes(t *testing.T) {
	const parts, rounds = 300, 3
	python := harness.NeedPython(t)
	inEachMode(t, func(t *testing.T, g *harness.Group, _ bool) {
		a, b := g.Nodes[0], g.Nodes[1]
		reader := b.Task(nil, python, "-c", `
import os, sys, time
for step in range(int(sys.argv[1])):
    while not os.path.exists(f"step{step}/DONE"): time.sleep(.001)
    print(len(os.listdir(f"step{step}")) - 1)`, fmt.Sprint(rounds)).In(b.Producer).Start()
		busy := shell(a, "while :; do echo x > progress; sleep .005; done").Start()
		a.Task(nil, python, "-c", `
import os, sys
for step in range(int(sys.argv[1])):
    # The first comes from outside the managed directory.
    tmp = "tmp" if step else "../tmp"
    os.mkdir(tmp)
    for part in range(int(sys.argv[2])): open(f"{tmp}/part{part}", "w").write("x")
    open(f"{tmp}/DONE", "w").close()
    os.rename(tmp, f"step{step}")`, fmt.Sprint(rounds), fmt.Sprint(parts)).In(a.Producer).With("DYAD_ASYNC_PUBLISH=1").OK()
		busy.Kill()
		reader.Prints(strings.Repeat(fmt.Sprintln(parts), rounds))

		shell(b, "mv step0 kept; mv kept/part0 kept/first; chmod 600 kept/first").OK()
		a.Command("stat", "-c", "%a %s", a.Producer+"/kept/first").Start().Prints("600 1\n")
		if served := a.Status().BytesServed; served != 0 {
			t.Errorf("%d bytes have moved", served)
		}
	})
}
