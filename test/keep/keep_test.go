// Package keep tests `dyad keep`, `dyad why` and `dyad trace` as their users type them.
package keep

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"dyad/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}

func contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

// refused requires a failure in one line with the given texts.
func refused(t testing.TB, cmd *harness.Cmd, texts ...string) {
	t.Helper()
	if r := cmd.Fails(texts...); r.Status != 1 || strings.Count(r.Stderr, "\n") != 1 {
		t.Errorf("%q was not refused in one line: %v", cmd.Args[1:], r)
	}
}

// shell runs a script under DYAD, in the node's directory.
func shell(n *harness.Node, script string, args ...string) *harness.Cmd {
	return n.Preloaded(append([]string{"sh", "-ec", script}, args...)...).In(n.Producer)
}

// files lists all below a directory but directories.
func files(t testing.TB, dir string) string {
	t.Helper()
	var names []string
	must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, path[len(dir)+1:])
		}
		return err
	}))
	return strings.Join(names, " ")
}

func checksum(n *harness.Node, path string) string {
	return n.Command("sh", "-c", `cksum < "$0"`, path).OK()
}

// eachCatalog gives test a running group, and a destination that does not exist yet.
func eachCatalog(t *testing.T, options harness.Options, test func(t *testing.T, g *harness.Group, dest string)) {
	t.Parallel()
	harness.EachCatalog(t, func(t *testing.T, catalog harness.Catalog) {
		t.Parallel()
		options := options
		options.Catalog, options.Mode = catalog, "tcp"
		g := harness.Start(t, options)
		test(t, g, g.Dir+"/saved")
	})
}

func TestAStopSavesEverythingAndEndsTheRules(t *testing.T) {
	eachCatalog(t, harness.Options{Nodes: 3, Flags: []string{"--capacity=1M"}}, func(t *testing.T, g *harness.Group, dest string) {
		a, b, c := g.Nodes[0], g.Nodes[1], g.Nodes[2]
		shell(b, "mkdir -p out/sub; echo 42 > out/sub/f; chmod 640 out/sub/f; touch -d @1000000000 out/sub/f; truncate -s 1G out/sparse").OK()
		a.Dyad("keep", a.Producer+"/out", "../saved/").OK()
		contains(t, b.Dyad("keep").OK(), "PATH", b.Producer+"/out", "in "+dest)
		shell(c, "mkdir -p out").OK()
		large := c.Produce("out/large", 20<<20, 1)
		a.Dyad("stop", "--clean").OK()

		equal(t, "the saved files", files(t, dest), "large sparse sub/f")
		equal(t, "the large one", checksum(a, dest+"/large"), large)
		equal(t, "the mode and time", a.Command("stat", "-c", "%a %Y", dest+"/sub/f").OK(), "640 1000000000\n")
		var st unix.Stat_t
		must(t, unix.Stat(dest+"/sparse", &st))
		equal(t, "the holes are kept", st.Size == 1<<30 && st.Blocks < 1000, true)
		for _, n := range g.Nodes {
			n.Start()
		}
		equal(t, "the rules of the next job", b.Dyad("keep").OK(), "")
	})
}

func TestAStopNeverSucceedsWithResultsUnsaved(t *testing.T) {
	eachCatalog(t, harness.Options{}, func(t *testing.T, g *harness.Group, dest string) {
		a, b := g.Nodes[0], g.Nodes[1]
		a.Dyad("keep", a.Producer, dest).OK()
		must(t, os.Rename(dest, dest+".away"))
		sum := b.Produce("f", 1000, 1)
		for _, args := range [][]string{{"stop"}, {"stop", "--clean"}, {"clean"}, {"keep", "--wait"}} {
			refused(t, a.Dyad(args...), "node "+b.Name+" has not kept f", "is missing there")
		}
		refused(t, b.Dyad("stop", "--here"), "has not kept f", "--now")
		contains(t, a.Dyad("status").OK(), "node "+b.Name+": has 1 file, 1000 B outstanding", "is missing there")
		contains(t, a.Dyad("keep", "--json").OK(), `"failed_files": 1`)

		// The rule, and its work, are still there for the next start.
		a.Dyad("stop", "--now").OK()
		must(t, os.Rename(dest+".away", dest))
		a.Start()
		b.Start()
		a.Dyad("stop").OK()
		equal(t, "the saved file", checksum(a, dest+"/f"), sum)
	})
}

func TestACleanRemovesNothingUnsavedWhileFilesKeepComing(t *testing.T) {
	t.Parallel()
	g := harness.Start(t, harness.Options{Mode: "tcp"})
	a, dest := g.Nodes[0], g.Dir+"/saved"
	a.Dyad("keep", a.Producer, dest).OK()
	producer := shell(a, `i=0; until [ -e "$0" ]; do i=$((i + 1)); echo $i > f$i; echo $i; sleep 0.002; done`, g.Dir+"/end").Start()
	producer.Await("20\n")
	for range 20 {
		g.Nodes[1].Dyad("clean").OK()
	}
	must(t, os.WriteFile(g.Dir+"/end", nil, 0o600))
	written := len(strings.Fields(producer.OK()))
	a.Dyad("stop", "--clean").OK()
	equal(t, "the files saved", len(strings.Fields(files(t, dest))), written)
}

func TestAStopFailsIfEveryServiceHasDied(t *testing.T) {
	t.Parallel()
	g := harness.Start(t, harness.Options{Nodes: 1, Mode: "tcp"})
	a := g.Nodes[0]
	a.Dyad("keep", a.Producer, g.Dir+"/saved").OK()
	a.Kill()
	refused(t, a.Dyad("stop"), "no node answers", "--now")
	a.Dyad("stop", "--now").OK()
}

func TestAStopInANestedInstanceSavesAndLeavesTheGroup(t *testing.T) {
	t.Parallel()
	g := harness.New(t, harness.Options{Catalog: harness.Flux})
	a, dest := g.Nodes[0], g.Dir+"/saved"
	a.Dyad("start", "--mode=tcp", g.Dir+"/node{node}/data").OK()
	nested := func(script string) { a.Command("flux", "run", "flux", "start", "sh", "-ec", script).OK() }
	nested("dyad stop")
	a.Dyad("keep", a.Producer, dest).OK()
	for _, first := range []string{"true", "dyad ls"} {
		shell(a, `echo 1 > "$0"`, first).OK()
		nested(first + "; dyad stop")
		equal(t, "the saved file", checksum(a, dest+"/"+first), checksum(a, a.Producer+"/"+first))
		contains(t, a.Dyad("keep").OK(), dest)
	}
}

func TestAFullOrReadOnlyDestination(t *testing.T) {
	eachCatalog(t, harness.Options{}, func(t *testing.T, g *harness.Group, dest string) {
		a, b := g.Nodes[0], g.Nodes[1]
		must(t, os.Mkdir(dest, 0o700))
		harness.MountSmall(t, dest, "2m")
		remount := func(flags uintptr, size string) {
			must(t, unix.Mount("", dest, "", unix.MS_REMOUNT|flags, "size="+size))
		}
		remount(unix.MS_RDONLY, "2m")
		refused(t, a.Dyad("keep", a.Producer, dest), "node "+a.Name, "read-only")
		remount(0, "2m")
		sum := b.Produce("large", 5<<20, 1)
		b.Produce("small", 100, 2)
		refused(t, a.Dyad("keep", "--wait", a.Producer, dest), "node "+b.Name+" has not kept", "no space left")
		equal(t, "a partial file has its name", strings.Contains(files(t, dest), "large"), false)
		remount(0, "16m")
		harness.Eventually(t, "it has been tried again", func() bool { return files(t, dest) == "large small" })
		equal(t, "the file", checksum(a, dest+"/large"), sum)
	})
}

func TestADestinationThatOneNodeLacks(t *testing.T) {
	t.Parallel()
	harness.NeedRoot(t)
	g := harness.New(t, harness.Options{Mode: "tcp"})
	a, b, shared := g.Nodes[0], g.Nodes[1], g.Dir+"/shared"
	must(t, os.MkdirAll(shared+"/there", 0o700))
	b.Prefix = []string{"unshare", "--mount", "sh", "-c", `mount -t tmpfs none "$0" && mkdir "$0/there" && exec "$@"`, shared}
	a.Start()
	b.Start()
	refused(t, a.Dyad("keep", a.Producer, shared+"/results"), "node "+b.Name, "is missing there")
	refused(t, a.Dyad("keep", a.Producer, shared+"/there"), "node "+b.Name, "another directory")
	equal(t, "the rules", a.Dyad("keep").OK(), "")
}

func TestADestinationWithoutAttributes(t *testing.T) {
	t.Parallel()
	harness.NeedRoot(t)
	g := harness.Start(t, harness.Options{Mode: "tcp"})
	a, b, dest := g.Nodes[0], g.Nodes[1], g.Dir+"/saved"
	must(t, os.Mkdir(dest, 0o700))
	must(t, unix.Mount("none", dest, "ramfs", 0, ""))
	t.Cleanup(func() { _ = unix.Unmount(dest, unix.MNT_DETACH) })
	shell(b, "echo 1 > a; echo 2 > b; echo 3 > c").OK()
	a.Dyad("keep", "--wait", "--delete", a.Producer, dest).OK()
	must(t, os.WriteFile(dest+"/c", []byte("the user's"), 0o600))
	shell(b, "rm a c; mv b d").OK()
	a.Dyad("keep", "--wait").OK()
	equal(t, "the files", a.Command("ls", dest).OK(), "c\nd\n")
	equal(t, "the files copied", b.Status().Count("files_saved"), 3)
}

func TestMistakesAreRefused(t *testing.T) {
	t.Parallel()
	g := harness.Start(t, harness.Options{Mode: "tcp"})
	a, dest := g.Nodes[0], g.Dir+"/saved"
	a.Dyad("keep", a.Producer+"/out", dest).OK()
	must(t, os.WriteFile(g.Dir+"/file", nil, 0o600))
	must(t, os.Symlink(a.Producer, g.Dir+"/link"))
	for want, args := range map[string][]string{
		"overlaps the managed directory " + g.Nodes[1].Producer: {a.Producer + "/x", g.Nodes[1].Producer + "/saved"},
		"overlaps the managed directory " + a.Producer:          {a.Producer + "/x", g.Dir + "/link/saved"},
		"overlaps the one that keeps out":                       {a.Producer, g.Dir + "/other"},
		"would take 3 nodes":                                    {"--replicas=2", a.Producer},
		"a number from 1 on":                                    {"--replicas=0", a.Producer},
		"not a directory":                                       {a.Producer + "/x", g.Dir + "/file"},
		"not in a managed directory":                            {g.Dir + "/file", g.Dir + "/other"},
		"give a DEST":                                           {a.Producer},
		"--delete needs":                                        {"--delete", "--replicas=1", a.Producer},
		"no rule keeps it":                                      {"--wait", a.Producer + "/x"},
		"nothing is kept so far":                                {"--wait", a.Producer + "/out/typo"},
		"--cancel takes one":                                    {"--cancel"},
	} {
		refused(t, a.Dyad(append([]string{"keep"}, args...)...), want)
	}
	a.Dyad("keep", "--cancel", a.Producer+"/out").OK()
	equal(t, "the rules", a.Dyad("keep").OK(), "")
}

// midCopy stops a node's service while it has a hidden file in the destination.
func midCopy(t *testing.T, n *harness.Node, dest string) {
	for seed := byte(1); ; seed++ {
		shell(n, `head -c 100M /dev/zero | tr '\0' "$0" > large`, string('a'+rune(seed%26))).OK()
		for began := time.Now(); time.Since(began) < 2*time.Second; time.Sleep(200 * time.Microsecond) {
			if hidden, _ := filepath.Glob(dest + "/.dyad-tmp-keep-*"); len(hidden) > 0 {
				n.Signal(unix.SIGSTOP)
				if _, err := os.Stat(hidden[0]); err == nil {
					return
				}
				n.Signal(unix.SIGCONT)
			}
		}
		_ = os.Remove(dest + "/large")
	}
}

func TestANodeThatDiesDuringAWriteBack(t *testing.T) {
	eachCatalog(t, harness.Options{}, func(t *testing.T, g *harness.Group, dest string) {
		a, b := g.Nodes[0], g.Nodes[1]
		a.Dyad("keep", a.Producer, dest).OK()
		midCopy(t, b, dest)
		b.Restart()
		a.Dyad("keep", "--wait").OK()
		equal(t, "the files after a restart", files(t, dest), "large")
		whole := checksum(b, b.Producer+"/large")
		equal(t, "the saved file", checksum(a, dest+"/large"), whole)

		must(t, os.Remove(dest+"/large"))
		midCopy(t, b, dest)
		b.Lose()
		refused(t, a.Dyad("stop"), "has not kept large", "its owner, node "+b.Name, "nothing was stopped")
		equal(t, "a partial file has its name", strings.Contains(files(t, dest), "large"), false)
		// Each new try has a hidden file for a moment.
		harness.Eventually(t, "the lost node's hidden file has gone", func() bool { return files(t, dest) == "" })
	})
}

func TestAFileOutlivesItsNodeAndTheGroup(t *testing.T) {
	eachCatalog(t, harness.Options{Nodes: 3}, func(t *testing.T, g *harness.Group, _ string) {
		a, b, c := g.Nodes[0], g.Nodes[1], g.Nodes[2]
		sum := b.Produce("f", 3<<20, 1)
		a.Dyad("keep", "--wait", "--replicas=1", a.Producer).OK()
		b.Lose()
		a.Dyad("stop").OK()
		a.Start()
		c.Start()
		a.Consume("f", sum)
		equal(t, "the replicas that are left", a.Status().Count("bytes_in_replicas")+c.Status().Count("bytes_in_replicas"), 0)
	})
}

func TestEveryModeReplicatesAndEveryDoorReads(t *testing.T) {
	harness.EachMode(t, []string{"tcp", "ucx", "margo", "flux_rpc"}, func(t *testing.T, options harness.Options) {
		options.Nodes, options.Doors = 3, harness.Doors{harness.Mount, harness.Preload, harness.Preload}
		g := harness.Start(t, options)
		a, b, c := g.Nodes[0], g.Nodes[1], g.Nodes[2]
		shell(b, "mkdir replicated saved").OK()
		sums := map[string]string{"replicated/f": b.Produce("replicated/f", 9<<20, 1), "saved/f": b.Produce("saved/f", 9<<20, 2)}
		a.Dyad("keep", "--replicas=1", a.Top()+"/replicated").OK()
		a.Dyad("keep", a.Top()+"/saved", g.Dir+"/saved/{node}").OK()
		a.Dyad("keep", "--wait").OK()
		equal(t, "the destination", files(t, g.Dir+"/saved"), b.Name+"/f")
		b.Lose()
		for name, sum := range sums {
			equal(t, name+" in ranges", c.Command("sh", "-c", `dyad cat "$0" | cksum`, c.Consumer+"/"+name).OK(), sum)
			equal(t, name+" through a mount", checksum(a, a.Top()+"/"+name), sum)
			c.Consume(name, sum)
		}
	})
}
