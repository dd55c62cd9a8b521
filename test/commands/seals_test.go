package commands

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"dyad/test/harness"
)

func source(t *testing.T, name string) string {
	return harness.Source(t, "test/commands/testdata", name)
}

func staticCopy(t *testing.T) string {
	if strings.TrimSpace(harness.Command(t, "cc", "-print-file-name=libc.a").OK()) == "libc.a" {
		t.Skip("there is no static C library")
	}
	return harness.Compile(t, source(t, "copy.c"), "-static")
}

// readSealed prints the files of a directory, once that is sealed.
func readSealed(n *harness.Node, dir string) *harness.Cmd {
	return n.Task([]string{"--in", dir}, "sh", "-c", `ls "$0" >/dev/null && cat "$0"/*`, dir)
}

func TestWhatTheWorkersOfAPoolLeave(t *testing.T) {
	python := harness.NeedPython(t)
	a, b := startPair(t, harness.Embedded)
	pool := func(flags, dir, how string) *harness.Cmd {
		must(t, os.MkdirAll(filepath.Join(a.Home, dir), 0o777))
		return a.Task(strings.Fields(flags), python, source(t, "pool.py"), dir, how)
	}
	const all = "0\n1\n2\n3\n4\n5\n6\n7\n"

	quiet(t, pool("", "data/markers", "markers"))
	harness.Eventually(t, "every marker is published", func() bool { return b.Task(nil, "ls", "data/markers").Run().Stdout == all })
	quiet(t, pool("--out data/sealed", "data/sealed", "markers"))
	equal(t, "the markers of a task", b.Task(nil, "ls", "data/sealed").OK(), all)

	quiet(t, pool("--out data/open", "data/open", "open"))
	equal(t, "the files that were left open", readSealed(b, "data/open").OK(), all)
	quiet(t, pool("--publish=exit", "data/held", "open"))
	equal(t, "those of a task that holds them", b.Task(nil, "sh", "-c", "cat data/held/*").OK(), all)

	refused(t, pool("--out data/killed", "data/killed", "killed"), "data/killed/killed")
	readSealed(b, "data/killed").Fails("could not publish")
	refused(t, pool("--publish=exit", "data/lost", "killed"), "data/lost/killed")
	b.Task(nil, "ls", "data/lost").Fails()
}

func TestASealWaitsForWhatOutlivesTheCommand(t *testing.T) {
	bash := harness.NeedProgram(t, "bash")
	a, b := startPair(t, harness.Embedded)
	a.Task([]string{"--out", "data/tee"}, bash, "-c", "echo text > >(tee data/tee/log)").OK()
	equal(t, "what tee wrote", readSealed(b, "data/tee").OK(), "text\n")

	// The shell closes the file only after `dyad run` has ended.
	must(t, os.Mkdir(a.Producer+"/outer", 0o777))
	r := a.Task(nil, "sh", "-c", "exec 3>data/outer/log; dyad run --out data/outer -- echo first >&3; echo second >&3").With("DYAD_TIMEOUT=1").Run()
	equal(t, "the lines", strings.Count(r.Stderr, "\n"), 1)
	contains(t, r.Stderr, "data/outer/log", "still being written")
	equal(t, "the log", readSealed(b, "data/outer").OK(), "first\nsecond\n")
}

func TestRunOfAProgramThatCannotTakeThePreload(t *testing.T) {
	static := staticCopy(t)
	a, b := startPair(t, harness.Embedded)
	copier := b.Task(strings.Fields("--in data/in --out data/out"), static, "data/in/1", "data/out/1", "data/in/d/2", "data/out/2").Start()
	awaitWaiter(t, b)
	quiet(t, a.Task([]string{"--out", "data/in"}, "sh", "-c", "mkdir data/in/d; echo 1 > data/in/1; echo 2 > data/in/d/2"))
	copier.OK()
	equal(t, "its output", readSealed(a, "data/out").OK(), "1\n2\n")

	a.Task([]string{"--out", "data/bad"}, "false").Fails()
	refused(t, b.Task(strings.Fields("--in data/bad --out data/next"), static), "exited with status 1")
	readSealed(a, "data/next").Fails("node " + b.Name)

	quiet(t, a.Task([]string{"--out", "data/big"}, "sh", "-c", "for i in $(seq 24); do head -c 100K /dev/zero > data/big/$i; done"))
	b.Task([]string{"--in", "data/big"}, static).With("DYAD_CACHE_CAPACITY=200K").Fails("capacity")

	scripts := t.TempDir()
	must(t, os.Chmod(write(t, scripts+"/direct", "#!"+static+"\n"), 0o700))
	must(t, os.Chmod(write(t, scripts+"/env", "#!/usr/bin/env "+static+"\n"), 0o700))
	for _, command := range []string{static, scripts + "/direct", scripts + "/env"} {
		r := a.Task(nil, command).Run()
		equal(t, command, [2]int{r.Status, strings.Count(r.Stderr, "\n")}, [2]int{0, 1})
		contains(t, r.Stderr, static+" is a static program", "--in")
	}
	contains(t, a.Task(nil, harness.NeedProgram(t, "go"), "version").Run().Stderr, "is a Go program")
	if setID := write(t, scripts+"/set-id", read(t, static)); os.Chown(setID, -1, os.Getgid()+1) == nil {
		must(t, os.Chmod(setID, 0o700|os.ModeSetgid))
		contains(t, a.Task(nil, setID).Run().Stderr, "is a set-ID program")
	}
	equal(t, "dyad itself", a.Task(nil, "dyad", "version").Run().Stderr, "")
}
