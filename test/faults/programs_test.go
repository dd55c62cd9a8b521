package faults

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"dyad/test/harness"
)

func TestAProducerIsKilled(t *testing.T) {
	harness.EachMode(t, modes, func(t *testing.T, options harness.Options) {
		g := harness.Start(t, options)
		a, b := g.Nodes[0], g.Nodes[1]
		for seed, doing := range []string{"writing", "rewriting"} {
			if doing == "rewriting" {
				a.Produce(doing, mib, 9)
			}
			writer := a.Preloaded("sh", "-c", `exec 3> "$0"; echo part >&3; echo begun; exec sleep 600`, a.Producer+"/"+doing).Start()
			writer.Await("begun")
			remote, beside := b.Checksum(doing).Start(), a.Checksum(doing).Start()
			awaitWaiters(t, b, 1)
			writer.Kill()
			harness.Eventually(t, "the file is listed as unfinished", func() bool { return a.Status().Count("unfinished_files") == 1 })
			b.Checksum(doing).With("DYAD_TIMEOUT=0.2").Fails("DYAD_TIMEOUT")
			isAbsent(t, b.Consumer+"/"+doing)

			want := a.Produce(doing, mib, byte(seed))
			remote.Prints(want)
			beside.Prints(want)
		}
	})
}

func TestARerunThatOvertakesTheNewsOfTheKillIsPublished(t *testing.T) {
	t.Parallel()
	g := harness.Start(t, harness.Options{Mode: "tcp"})
	reader, n := g.Nodes[0], g.Nodes[1]
	const rerun = `: < "$1"; echo ready; kill -STOP $$; exec 3> "$0"; sleep 0.05; echo whole >&3`
	n.Produce("other", 1, 0)
	for i := range 10 {
		name := fmt.Sprint("/f", i)
		first := n.Preloaded("sh", "-c", `exec 3> "$0"; echo part >&3; echo begun; exec sleep 600`, n.Producer+name).Start()
		second := n.Preloaded("sh", "-c", rerun, n.Producer+name, n.Producer+"/other").Start()
		first.Await("begun")
		second.Await("ready")
		n.Signal(unix.SIGSTOP)
		first.Kill()
		for range 5 {
			second.Signal(unix.SIGCONT)
			time.Sleep(2 * time.Millisecond)
		}
		n.Signal(unix.SIGCONT)
		harness.Eventually(t, "the rerun has ended", func() bool { second.Signal(unix.SIGCONT); return !second.Running() })
		second.OK()
		reader.Preloaded("cat", reader.Consumer+name).With("DYAD_NO_WAIT=*").Start().Prints("whole\n")
	}
}

func TestAChildKilledBeforeItsParentLetsGoHoldsNothingBack(t *testing.T) {
	t.Parallel()
	g := harness.Start(t, harness.Options{Mode: "tcp"})
	reader, n := g.Nodes[0], g.Nodes[1]
	// The service is stopped meanwhile, so that it hears of both at once.
	const script = `
import os, signal, sys
file = open(sys.argv[1], "w")
forked, tell = os.pipe()
children = []
for _ in range(8):
    if not (child := os.fork()):
        os.write(tell, b".")
        signal.pause()
    os.read(forked, 1)
    children.append(child)
print("whole", file=file, flush=True)
print("forked", flush=True)
input()
for child in children:
    os.kill(child, signal.SIGTERM)
    os.waitpid(child, 0)
print("killed", flush=True)
eval(sys.argv[2])
`
	python := harness.NeedPython(t)
	for i := range 10 {
		name := fmt.Sprint("/f", i)
		input, proceed, err := os.Pipe()
		must(t, err)
		cmd := n.Preloaded(python, "-c", script, n.Producer+name, []string{"file.close()", "os._exit(0)"}[i%2])
		cmd.Stdin = input
		writer := cmd.Start()
		writer.Await("forked")
		n.Signal(unix.SIGSTOP)
		fmt.Fprintln(proceed)
		writer.Await("killed")
		n.Signal(unix.SIGCONT)
		writer.OK()
		must(t, errors.Join(input.Close(), proceed.Close()))
		reader.Preloaded("cat", reader.Consumer+name).With("DYAD_NO_WAIT=*").Start().Prints("whole\n")
	}
}

func TestOverwrittenAfterAFetch(t *testing.T) {
	harness.EachMode(t, modes, func(t *testing.T, options harness.Options) {
		g := harness.Start(t, options)
		a, b := g.Nodes[0], g.Nodes[1]
		first := a.Produce("f", 3*mib, 0)
		b.Consume("f", first)
		held, err := os.Open(b.Consumer + "/f")
		must(t, err)
		defer held.Close()
		for seed, size := range []int64{3 * mib, 100, 100, 0, 5 * mib} {
			b.Consume("f", a.Produce("f", size, byte(1+seed)))
		}
		old := b.Command("cksum")
		old.Stdin = held
		old.Start().Prints(first)
	})
}

func TestOverwrittenDuringAFetch(t *testing.T) {
	harness.EachMode(t, modes, func(t *testing.T, options harness.Options) {
		g := harness.Start(t, options)
		a, b := g.Nodes[0], g.Nodes[1]
		first := a.Produce("f", largeSize, 0)
		reader := freezeMidway(t, a, b, "f")
		const overwrite = `exec 3<> "$0"; head -c "$1" /dev/zero >&3`
		writer := a.Preloaded("sh", "-c", overwrite, a.Producer+"/f", "150M").Start()
		a.Signal(unix.SIGCONT)
		writer.OK()
		second := a.Command("sh", "-c", `cksum < "$0"`, a.Producer+"/f").OK()
		if got := reader.OK(); got != first && got != second {
			t.Errorf("read %q, which is neither %q nor %q", got, first, second)
		}
		b.Consume("f", second)
		leavesNothing(t, b)
	})
}

func TestRemovedAfterItWasPublished(t *testing.T) {
	harness.EachMode(t, modes, func(t *testing.T, options harness.Options) {
		g := harness.Start(t, options)
		a, b := g.Nodes[0], g.Nodes[1]
		for name, remover := range map[string]func(...string) *harness.Cmd{"told": a.Preloaded, "untold": a.Command} {
			b.Consume(name+"-fetched", a.Produce(name+"-fetched", 5000, 0))
			a.Produce(name, 5000, 0)
			remover("rm", a.Producer+"/"+name, a.Producer+"/"+name+"-fetched").OK()
			for _, name := range []string{name, name + "-fetched"} {
				b.Preloaded("cat", b.Consumer+"/"+name).With("DYAD_NO_WAIT=*").Fails("No such file")
				reader := b.Checksum(name).Start()
				awaitWaiters(t, b, 1)
				reader.Prints(a.Produce(name, 5000, 1))
			}
		}
	})
}

func TestAReaderIsKilledDuringAFetch(t *testing.T) {
	harness.EachMode(t, modes, func(t *testing.T, options harness.Options) {
		g := harness.Start(t, options)
		a, b := g.Nodes[0], g.Nodes[1]
		large, small := a.Produce("large", largeSize, 0), a.Produce("small", 100, 1)
		reader := freezeMidway(t, a, b, "large")
		other := b.Checksum("large").Start()
		reader.Kill()
		isAbsent(t, b.Consumer+"/large")
		a.Signal(unix.SIGCONT)
		b.Consume("small", small)
		other.Prints(large)
		b.Consume("large", large)
		leavesNothing(t, b)
	})
}

func TestCtrlCEndsAWait(t *testing.T) {
	t.Parallel()
	n := harness.Start(t, harness.Options{}).Nodes[1]
	python, path := harness.NeedPython(t), n.Consumer+"/absent"
	for _, cmd := range []*harness.Cmd{
		n.Preloaded("cat", path),
		n.Task(nil, "cat", path),
		n.Dyad("fetch", path),
		n.Preloaded(python, "-c", "import sys; open(sys.argv[1])", path),
		n.Linked(python, "-c", "import sys, pydyad; d = pydyad.Dyad(); d.init_env(); d.consume(sys.argv[1])", path),
	} {
		waiter := cmd.Start()
		awaitWaiters(t, n, 1)
		waiter.Interrupt(unix.SIGINT)
		if result := waiter.Fails(); cmd.Args[0] == python && !strings.Contains(result.Stderr, "KeyboardInterrupt") {
			t.Errorf("%q: %v", cmd.Args, result)
		}
		awaitWaiters(t, n, 0)
	}
}
