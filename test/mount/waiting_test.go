package mount

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"dyad/test/harness"
)

func TestAnOpenWaitsOnlyForAFileThatIsBeingWritten(t *testing.T) {
	for _, flags := range [][]string{{"--posix"}, nil} {
		g := harness.Start(t, harness.Options{Flags: flags, Doors: harness.Doors{harness.Mount}})
		a, b := g.Nodes[0], g.Nodes[1]
		shell(b, "cat f").Fails("No such file")
		begun := newGate(t)
		writer := reach(t, shell(a, "exec 3> f; echo one >&3; "+begun.shell()+"; echo two >&3"))
		expect(t, shell(b, "test ! -e f; ls; (set -C; : > f) 2> /dev/null || echo taken"), "taken")
		reader := shell(b, "cat f").Start()
		awaitCount(t, b, "waiters", 1)
		begun.open(t)
		writer.OK()
		reader.Prints("one\ntwo\n")
	}
}

// A producer needs the lock of the directory in which its own node's consumers wait.
func TestEveryCallWaitsForAnInputWithoutHoldingUpItsProducer(t *testing.T) {
	a, _ := pair(t)
	in := []string{"--in", a.MountPoint() + "/d"}
	calls := map[string]string{"cat d/f": "text", "cat d/deep/er/f": "deep", "stat -c %s d/f": "5", "test -r d/f && echo yes": "yes",
		"cd d/deep && ls": "er", "ls d": "deep\nf\nrun", "d/run": "ran", "cat d/never 2>&1 || true": "cat: d/never: No such file or directory"}
	waiters := map[string]*harness.Process{}
	for call := range calls {
		waiters[call] = task(a, in, call).Start()
	}
	awaitCount(t, a, "waiters", int64(len(calls)))
	// These never wait.
	task(a, in, `python3 -c "import os; os.mkdir('d/own'); open('d/own/f', 'w').close(); os.rename('d/own/f', 'd/mine'); os.remove('d/mine'); os.rmdir('d/own')" &&
		test ! -e d/x.lock`).With("DYAD_TIMEOUT=10").OK()
	task(a, []string{"--out", a.MountPoint() + "/d"}, `cd d; mkdir -p deep/er; echo deep > deep/er/f; echo text > f
		printf '#!/bin/sh\necho ran\n' > ../run; chmod +x ../run; mv ../run .`).OK()
	for call, want := range calls {
		waiters[call].Prints(want + "\n")
	}
}

func TestAFailedTaskFailsItsWaiters(t *testing.T) {
	a, b := pair(t)
	reader := task(b, []string{"--in", b.MountPoint() + "/d"}, "cat d/f").Start()
	awaitCount(t, b, "waiters", 1)
	task(a, []string{"--out", a.MountPoint() + "/d"}, "sh -c 'exec > d/f; echo half; kill -KILL $$'; exit 0").Fails("d/f")
	reader.Fails("dyad: "+b.MountPoint()+"/d/f: it will not come", "Input/output error")
}

func TestAWaitEndsWithASignalATimeoutOrAStop(t *testing.T) {
	a, b := pair(t)
	reach(t, shell(a, "exec 3> f; "+newGate(t).shell()))
	shell(b, "cat f").With("DYAD_TIMEOUT=0.2").Fails("dyad: "+b.MountPoint()+"/f: gave up after 200ms", "timed out")

	in := "DYAD_TASK_IN=" + b.Producer
	for _, cmd := range []*harness.Cmd{shell(b, "exec cat f"), shell(b, "exec stat absent").With(in), shell(b, "exec ls").With(in)} {
		for _, signal := range []unix.Signal{unix.SIGTERM, unix.SIGKILL} {
			p := cmd.Start()
			awaitCount(t, b, "waiters", 1)
			p.Signal(signal)
			if got := p.Wait(); got.Status != 128+int(signal) {
				t.Fatal(got)
			}
			awaitCount(t, b, "waiters", 0)
		}
	}

	// A timer's signal does not end it, and Ctrl-C still does afterwards.
	p := python(t, b, `signal.signal(signal.SIGINT, signal.default_int_handler); signal.signal(signal.SIGALRM, lambda *_: None)
import ctypes; libc = ctypes.CDLL(None, use_errno=True); signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
try: libc.open(b'f', 0); time.sleep(0); print('no signal')
except KeyboardInterrupt: print(errno.errorcode[ctypes.get_errno()])
signal.setitimer(signal.ITIMER_REAL, 0)`).Start()
	awaitCount(t, b, "waiters", 1)
	p.Signal(unix.SIGINT)
	p.Prints("EINTR\n")

	p = shell(b, "cat f").Start()
	awaitCount(t, b, "waiters", 1)
	a.Dyad("stop").OK()
	p.Fails("cat: f: ")
}

func TestStreams(t *testing.T) {
	a, b := pair(t)
	stream := []string{"--stream", b.MountPoint() + "/*.log"}
	for _, ending := range []string{"exit 0", "kill -KILL $$"} {
		name, begun := ending[:4]+".log", newGate(t)
		// This reader takes an error for the end.
		reader := task(b, stream, "test ! -e "+name+`; while read -r line; do echo "$line"; done < `+name).Start()
		awaitCount(t, b, "waiters", 1)
		writer := reach(t, shell(a, "exec 3> "+name+"; echo one >&3; "+begun.shell()+"; echo two >&3; "+ending))
		reader.Await("one")
		begun.open(t)
		if writer.Wait().Status == 0 {
			reader.Prints("one\ntwo\n")
		} else {
			reader.Fails("its stream is incomplete")
		}
	}
	expect(t, task(b, stream, "mkdir d.log; (set -C; echo own > own.log); tail -c 4 exit.log"), "two")
}

// A mount repeats its answers about a tree that is quiet, and must stop before any change there returns.
func TestAChangeShowsAtOnceHoweverOftenANameWasAskedFor(t *testing.T) {
	harness.EachCatalog(t, func(t *testing.T, catalog harness.Catalog) {
		g := start(t, harness.Options{Catalog: catalog})
		a, b := g.Nodes[0], g.Nodes[1]
		changes := []string{"echo longer > sub/f", "echo more >> sub/f", "echo same > sub/f", "rm sub/f", "echo new > sub/new", "mkdir sub/new", "mv sub moved",
			"chmod 600 sub/f", "ln -sfn new sub/link", "echo else > ../spare$$; mv ../spare$$ sub/f", "ln -s f sub/new", "mv sub/f ../gone$$"}
		// The test's own calls follow a change sooner than a new program's could.
		see := func(top string) string {
			text, err := os.ReadFile(top + "/sub/f")
			link, _ := os.Readlink(top + "/sub/link")
			entries, _ := os.ReadDir(top + "/sub")
			var file, added unix.Stat_t
			_, _ = unix.Stat(top+"/sub/f", &file), unix.Lstat(top+"/sub/new", &added)
			return fmt.Sprint(string(text), err == nil, link, len(entries), file.Size, file.Mode, added.Mode)
		}
		for way, changer := range []func(string) *harness.Cmd{
			func(script string) *harness.Cmd { return shell(a, script) },
			func(script string) *harness.Cmd { return shell(b, script) },
			func(script string) *harness.Cmd { return b.Preloaded("bash", "-c", `cd "$0"; `+script, b.Producer) },
		} {
			for i, change := range changes {
				top := fmt.Sprint("/tree", way, "-", i)
				shell(a, `mkdir -p ".$1/sub"; cd ".$1"; echo text > sub/f; ln -s f sub/link`, top).OK()
				before := see(b.MountPoint() + top)
				p, pipe := changer("cd ." + top + "; read -r; " + change + "; echo done >&0").Converse()
				for range 30 {
					see(b.MountPoint() + top)
				}
				_, err := fmt.Fprintln(pipe)
				must(t, err)
				_, err = pipe.Read(make([]byte, 8))
				must(t, err)
				if got, want := see(b.MountPoint()+top), see(a.MountPoint()+top); got != want || got == before {
					t.Errorf("way %d, after %q: %q, but %q on the other node, and %q before", way, change, got, want, before)
				}
				p.OK()
			}
		}
	})
}

// A linker sets its output's mode only after closing it.
func TestAProgramRunsAsSoonAsAnotherNodeMakesItExecutable(t *testing.T) {
	a, b := pair(t)
	shell(a, "mkdir bin; cat /bin/echo > bin/program").OK()
	shell(b, "for _ in {1..30}; do bin/program 2> /dev/null; done; bin/program").Fails("Permission denied")
	shell(a, "chmod +x bin/program").OK()
	expect(t, shell(b, "bin/program ran"), "ran")
}

func TestAQuietTreeCostsTheCatalogLittle(t *testing.T) {
	a, b := pair(t)
	shell(a, "mkdir -p top/sub; echo text > top/sub/f").OK()
	before := b.Status().Count("catalog_reads")
	const looks = 3000
	python(t, b, fmt.Sprintf("for _ in range(%d): os.stat('top/sub/f'); os.path.exists('top/sub/new')", looks)).OK()
	if reads := b.Status().Count("catalog_reads") - before; reads > looks/3 {
		t.Errorf("%d reads of the catalog for %d looks", reads, looks)
	}
	// A file that has been begun there is waited for, also where its node creates files without telling.
	begun := newGate(t)
	looker := shell(b, "echo looking; until cat top/sub/new 2> /dev/null; do :; done").Start()
	looker.Await("looking")
	reach(t, shell(a, "touch 1 2 3 4 5; exec 3> top/sub/new; echo whole >&3; "+begun.shell()))
	if got := shell(b, "cat top/sub/new").With("DYAD_TIMEOUT=0.2").Run(); !strings.Contains(got.Stderr, "is writing it") {
		t.Error(got)
	}
	begun.open(t)
	looker.Prints("looking\nwhole\n")
}
