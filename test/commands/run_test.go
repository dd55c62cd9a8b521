package commands

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"dyad/test/harness"
)

// A plain run becomes its command, and a task supervises it. Both must look the same.
func eachKindOfRun(t *testing.T, test func(t *testing.T, n *harness.Node, run func(args ...string) *harness.Cmd)) {
	g := harness.Start(t, harness.Options{Nodes: 1, Mode: "tcp"})
	for name, flags := range map[string][]string{"plain": nil, "task": {"--publish=exit"}} {
		t.Run(name, func(t *testing.T) {
			n := g.For(t).Nodes[0]
			test(t, n, func(args ...string) *harness.Cmd { return n.Task(flags, args...) })
		})
	}
}

func TestRunLooksLikeItsCommand(t *testing.T) {
	eachKindOfRun(t, func(t *testing.T, n *harness.Node, run func(...string) *harness.Cmd) {
		for _, script := range []string{
			`cat; printf '%s|' "$0" "$@"; echo error >&2; exit 42`, "kill -TERM $$", "kill -KILL $$", "kill -USR1 $$",
			"cat <&7", "grep -E '^Sig(Ign|Blk)' /proc/self/status", "ulimit -n", "ls /proc/self/fd",
		} {
			both := []*harness.Cmd{n.Command("sh", "-c", script, "", "--help", "a b"), run("sh", "-c", script, "", "--help", "a b")}
			for _, cmd := range both {
				cmd.Args = append([]string{"sh", "-c", `trap '' HUP; ulimit -Sn 500; exec "$@" 7<&0`, "sh"}, cmd.Args...)
				cmd.Stdin = strings.NewReader("input")
			}
			equal(t, script, both[1].Run(), both[0].Run())
		}
	})
}

func TestRunPassesOnSignals(t *testing.T) {
	eachKindOfRun(t, func(t *testing.T, _ *harness.Node, run func(...string) *harness.Cmd) {
		for _, signal := range []unix.Signal{unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2} {
			p := run("sh", "-c", `trap 'exit 7' $0; echo ready; while :; do sleep 0.05; done`, unix.SignalName(signal)[3:]).Start()
			p.Await("ready")
			p.Signal(signal)
			equal(t, signal.String(), p.Wait().Status, 7)
		}
	})
}

func TestRunFindsCommandsAsAShellDoes(t *testing.T) {
	eachKindOfRun(t, func(t *testing.T, n *harness.Node, run func(...string) *harness.Cmd) {
		script := write(t, t.TempDir()+"/script", "echo $1")
		equal(t, "an absent command", run("nonesuch").Fails("dyad: ", "nonesuch").Status, 127)
		equal(t, "a file that is not executable", run(script).Fails("dyad: ", script).Status, 126)
		must(t, os.Chmod(script, 0o700))
		equal(t, "a script without #!", run(script, "word").OK(), "word\n")
		equal(t, "no dashes", n.Dyad("run", "echo", "--in", "-h").OK(), "--in -h\n")
	})
}

func TestRunRunsAProgramThatAnotherNodeMade(t *testing.T) {
	a, b := startPair(t, harness.Embedded)
	for name, flags := range map[string][]string{"plain": nil, "task": {"--publish=exit"}} {
		must(t, os.Chmod(write(t, a.Producer+"/"+name, "#!/bin/sh\necho made\n"), 0o750))
		quiet(t, a.Dyad("publish", "data/"+name))
		equal(t, name, b.Task(flags, "data/"+name).OK(), "made\n")
	}
}

func TestRunTakesDirectoriesFromTheServiceOrTheEnvironment(t *testing.T) {
	n := harness.Start(t, harness.Options{Nodes: 1, Split: true, Mode: "tcp"}).Nodes[0]
	show := func(env ...string) string {
		return n.Task(nil, "sh", "-c", `printf %s "$DYAD_PATH_PRODUCER|$DYAD_PATH_CONSUMER"`).With(env...).OK()
	}
	equal(t, "the service's", show(), n.Producer+"|"+n.Consumer)
	equal(t, "one role", show("DYAD_PATH_CONSUMER= own/{node}/\r"), "|"+n.Home+"/own/"+n.Name)
	equal(t, "other preloads", n.Task(nil, "dyad", "run", "printenv", "LD_PRELOAD").With("LD_PRELOAD=libm.so.6").OK(),
		"libm.so.6:"+harness.Path(t, "lib/libdyad_wrapper.so")+"\n")
}

func TestTasksSealTheirDirectory(t *testing.T) {
	harness.EachCatalog(t, func(t *testing.T, catalog harness.Catalog) {
		a, b := startPair(t, catalog)
		reader := b.Task([]string{"--in", "data/x", "--in", "data/y"}, "sh", "-c", "cat data/x/* data/y/*").Start()
		awaitWaiter(t, b)
		for _, name := range []string{"1", "2"} {
			quiet(t, a.Task(strings.Fields("--out data/x --out data/y/ --writers 2 --publish=EXIT"),
				"sh", "-c", "echo x$0 > data/x/$0; echo y > data/y/$0; echo $0 >> data/y/$0", name))
		}
		equal(t, "what was read", reader.OK(), "x1\nx2\ny\n1\ny\n2\n")

		waiter := b.Dyad("fetch", "data/z/f").Start()
		awaitWaiter(t, b)
		failed := a.Task([]string{"--out", "data/z"}, "sh", "-c", "exit 3").With("FLUX_JOB_SIZE=4").Fails("--writers 4")
		equal(t, "the task's status", failed.Status, 3)
		waiter.Fails("node "+a.Name, "3")
	})
}

func TestBadRunsRunNothing(t *testing.T) {
	n := harness.Start(t, harness.Options{Nodes: 1, Mode: "tcp"}).Nodes[0]
	for _, bad := range [][2]string{
		{"--in elsewhere", "managed directory"}, {"--out data/../elsewhere", "managed directory"}, {"--in=", "empty"},
		{"--writers 2", "--out"}, {"--out data --writers 0", "from 1 up"}, {"--writers many", "many"}, {"--publish never", "close, exit"},
	} {
		refused(t, n.Task(strings.Fields(bad[0]), "echo", "ran"), bad[1])
	}
	refused(t, n.Dyad("run"), "dyad run --help")
	for _, variable := range strings.Fields(`DYAD_DTL_MODE DYAD_PATH_RELATIVE DYAD_SHARED_STORAGE DYAD_SERVICE_MUX DYAD_ASYNC_PUBLISH
		DYAD_FSYNC_WRITE DYAD_SYNC_DEBUG DYAD_CACHE_CAPACITY DYAD_REINIT DYAD_TIMEOUT DYAD_IMMUTABLE DYAD_READ_AHEAD DYAD_NO_WAIT`) {
		refused(t, n.Task(nil, "echo", "ran").With(variable+"=[bad"), variable, "[bad")
	}
	quiet(t, n.Task(nil, "true").With("DYAD_KEY_DEPTH=3", "DYAD_KEY_BINS=1024", "DYAD_SYNC_CHECK=anything"))
}
