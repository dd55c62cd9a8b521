package faults

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"dyad/internal/request"
	"dyad/test/harness"
)

// eachSetup runs a test on every transport, and on both catalogs.
func eachSetup(t *testing.T, test func(*testing.T, harness.Options)) {
	t.Run("modes", func(t *testing.T) { harness.EachMode(t, modes, test) })
	t.Run("flux", func(t *testing.T) {
		t.Parallel()
		test(t, harness.Options{Mode: "tcp", Catalog: harness.Flux})
	})
}

// shell is a preloaded shell that runs one line at a time.
type shell struct {
	*harness.Process
	t     *testing.T
	input *os.File
}

// startShell has the node's producer directory as its working directory.
func startShell(t *testing.T, n *harness.Node) shell {
	process, input := n.Preloaded("sh", "-c", `while read -r line; do eval "$line" || exit; echo >&0; done`).In(n.Producer).Converse()
	return shell{process, t, input}
}

func (s shell) run(format string, args ...any) {
	s.t.Helper()
	fmt.Fprintf(s.input, format+"\n", args...)
	if _, err := s.input.Read(make([]byte, 1)); err != nil {
		s.t.Fatalf("%s: %v", format, s.Wait())
	}
}

func same(reader, owner *harness.Node, name string) *harness.Cmd {
	return reader.Preloaded("sh", "-c", `exec env -u LD_PRELOAD cmp - "$1" < "$0"`, reader.Consumer+"/"+name, owner.Producer+"/"+name)
}

func awaitCount(t *testing.T, n *harness.Node, field string, least int64) {
	t.Helper()
	harness.Eventually(t, fmt.Sprint(field, " is ", least), func() bool { return n.Status().Count(field) >= least })
}

func stored(t *testing.T, path string) int64 {
	info, err := os.Stat(path)
	must(t, err)
	return info.Sys().(*syscall.Stat_t).Blocks * 512
}

func free(t *testing.T, dir string) int64 {
	var fs syscall.Statfs_t
	must(t, syscall.Statfs(dir, &fs))
	return int64(fs.Bavail) * fs.Bsize
}

func TestBytesTravelWhileTheyAreWrittenAndOnlyChangesAfterwards(t *testing.T) {
	eachSetup(t, func(t *testing.T, options harness.Options) {
		g := harness.Start(t, options)
		a, b := g.Nodes[0], g.Nodes[1]
		reader, writer := same(b, a, "f").Start(), startShell(t, a)
		writer.run("exec 3> f; head -c 24M /dev/urandom >&3")
		awaitCount(t, b, "bytes_early", 24*mib)
		writer.run("printf header 1<> f; exec 3>&-")
		reader.OK()

		for range 10 {
			writer.run("head -c 700K /dev/urandom >> f")
			same(b, a, "f").OK()
		}
		summed := a.Status().Count("bytes_summed")
		writer.run("printf changed | dd of=f bs=1 seek=5000000 conv=notrunc status=none")
		same(b, a, "f").OK()
		// Each append moves the block that it continues, and sums that twice.
		if moved := b.Status().Count("bytes_fetched"); moved > 43*mib || summed > 51*mib {
			t.Errorf("%d MiB were moved and %d summed, for 31", moved/mib, summed/mib)
		}
	})
}

func TestAnAppenderThatChangesEarlierBytesIsNoticed(t *testing.T) {
	t.Parallel()
	python := harness.NeedPython(t)
	g := harness.Start(t, harness.Options{})
	a, b := g.Nodes[0], g.Nodes[1]
	a.Produce("f", 4*mib, 0)
	// Each leaves the last block as it was.
	for _, change := range []string{
		"old = os.pread(fd, 1 << 30, 0); os.ftruncate(fd, 0); os.write(fd, b'cut' + old[3:])",
		"fcntl.fcntl(fd, fcntl.F_SETFL, 0); os.pwrite(fd, b'flags', 9); os.lseek(fd, 0, 2)",
		"assert ctypes.CDLL(None).fallocate(fd, 3, ctypes.c_long(8192), ctypes.c_long(4096)) == 0",
		"m = mmap.mmap(fd, 4096); m[20:23] = b'map'; m.close()",
		"os.fork() or (fcntl.fcntl(fd, fcntl.F_SETFL, 0), os.pwrite(fd, b'child', 30), os._exit(0)); os.wait(); os.lseek(fd, 0, 2)",
	} {
		same(b, a, "f").OK()
		a.Preloaded(python, "-c", "import ctypes, fcntl, mmap, os, sys; fd = os.open(sys.argv[1], os.O_RDWR | os.O_APPEND)\n"+
			change+"\nos.write(fd, b'more'); os.close(fd)", a.Producer+"/f").OK()
	}
	same(b, a, "f").OK()
}

func TestAFileThatIsAllHole(t *testing.T) {
	eachSetup(t, func(t *testing.T, options harness.Options) {
		// Few other file systems take a file of that size.
		options.Configure = func(n *harness.Node) { harness.MountSmall(t, n.Consumer, "16m") }
		g := harness.Start(t, options)
		a, b := g.Nodes[0], g.Nodes[1]
		startShell(t, a).run("truncate -s 1000000000000000 f; printf data | dd of=g bs=1 seek=9000000000 status=none")
		b.Preloaded("sh", "-c", `exec 3< f 4< g; stat -c %s f g; tail -c 4 g`).In(b.Consumer).Start().Prints("1000000000000000\n9000000004\ndata")
		b.Dyad("cat", "--offset", "999999999999998", b.Consumer+"/f").Start().Prints("\x00\x00")
		if summed, moved := a.Status().Count("bytes_summed"), b.Status().Count("bytes_fetched"); summed > 2*mib || moved > 2*mib || stored(t, b.Consumer+"/f") > 0 {
			t.Errorf("%d bytes were summed, %d moved and %d stored", summed, moved, stored(t, b.Consumer+"/f"))
		}
	})
}

func TestTheDiskFillsWhileBytesTravelEarly(t *testing.T) {
	harness.EachMode(t, modes, func(t *testing.T, options harness.Options) {
		options.Configure = smallDisks(t)
		g := harness.Start(t, options)
		a, b := g.Nodes[0], g.Nodes[1]
		reader, writer := b.Checksum("f").Start(), startShell(t, a)
		writer.run("exec 3> f; head -c 8M /dev/urandom >&3")
		awaitCount(t, b, "bytes_early", 8*mib)
		writer.run("head -c 12M /dev/urandom >&3")
		harness.Eventually(t, "the room is given back", func() bool { return free(t, b.Consumer) > 15*mib })
		writer.run("exec 3>&-")
		reader.Fails("dyad: ", "free some room")
		if holds(t, b); free(t, b.Consumer) < 15*mib {
			t.Error("room is still taken")
		}
	})
}

func TestAPausedServiceKeepsTheBytesThatHaveCome(t *testing.T) {
	t.Parallel()
	g := harness.Start(t, harness.Options{Mode: "tcp"})
	a, b := g.Nodes[0], g.Nodes[1]
	reader, writer := b.Preloaded("sh", "-c", `wc -c < "$0"/f`, b.Consumer).Start(), startShell(t, a)
	writer.run("exec 3> f; head -c 8M /dev/urandom >&3")
	awaitCount(t, b, "bytes_early", 8*mib)
	// By then the service is asking itself whether the bytes are still wanted.
	time.Sleep(2 * request.AskEvery)
	b.Freeze(request.Linger + request.AskEvery)
	writer.run("exec 3>&-")
	reader.Prints(fmt.Sprintln(8 * mib))
	if fetched := b.Status().BytesFetched; fetched != 8*mib {
		t.Errorf("it fetched %d bytes of %d", fetched, 8*mib)
	}
}

func TestAFetchStopsWhenItsOnlyReaderIsKilled(t *testing.T) {
	t.Parallel()
	g := harness.Start(t, harness.Options{Mode: "tcp"})
	a, b := g.Nodes[0], g.Nodes[1]
	a.Produce("f", largeSize, 0)
	freezeMidway(t, a, b, "f").Kill()
	leavesNothing(t, b)
	a.Signal(syscall.SIGCONT)
	if status := b.Status(); status.Count("retries") > 0 {
		t.Errorf("it went on until the owner had stalled: %v", status.Fields)
	}
}

func TestStreams(t *testing.T) {
	eachSetup(t, func(t *testing.T, options harness.Options) {
		g := harness.Start(t, options)
		a, b := g.Nodes[0], g.Nodes[1]
		streaming := func(args ...string) *harness.Process {
			return b.Task([]string{"--stream", "*.log"}, args...).In(b.Consumer).Start()
		}
		reader, stalled, writer := streaming("cat", "a.log"), streaming("sh", "-c", "exec < a.log; echo open; exec sleep 600"), startShell(t, a)
		writer.run("exec 3> a.log; echo first >&3")
		reader.Await("first")
		stalled.Await("open")
		late := streaming("sh", "-c", "exec < a.log; read line; echo $line; cksum")
		late.Await("first")
		writer.run("seq 600000 >&3; exec 3>&-")
		late.Prints("first\n" + harness.Command(t, "sh", "-c", "seq 600000 | cksum").OK())
		if got := reader.OK(); !strings.HasSuffix(got, "\n600000\n") {
			t.Errorf("the first reader got %d bytes", len(got))
		}

		// A shell's read takes a failure for the end.
		careless, careful := streaming("sh", "-c", "while read line; do echo $line; done < b.log"), streaming("cat", "b.log")
		follower := b.Dyad("cat", "--follow", b.Consumer+"/b.log").Start()
		writer.run("exec 3> b.log; echo part >&3")
		for _, p := range []*harness.Process{careless, careful, follower} {
			p.Await("part")
		}
		writer.Kill()
		for _, p := range []*harness.Process{careless, careful, follower} {
			p.Fails("dyad: ", "b.log: its stream is incomplete", "its writer")
		}
	})
}

func TestARunFailsIfTheServiceOfItsStreamIsKilled(t *testing.T) {
	t.Parallel()
	g := harness.Start(t, harness.Options{})
	a, b := g.Nodes[0], g.Nodes[1]
	startShell(t, a).run("exec 3> f; echo part >&3")
	// The variable is set below `dyad run`, which has become the shell by then.
	reader := b.Task(nil, "sh", "-c", `DYAD_STREAM=f sh -c 'while read line; do echo $line; done < f'; true`).In(b.Consumer).Start()
	reader.Await("part")
	b.Restart()
	reader.Fails("dyad: ", "service ended while streams were open")
}

func TestFollowingALogUntilItsDirectoryIsSealed(t *testing.T) {
	eachSetup(t, func(t *testing.T, options harness.Options) {
		g := harness.Start(t, options)
		a, b := g.Nodes[0], g.Nodes[1]
		follower, writer := b.Dyad("cat", "--follow", b.Consumer+"/d/log").Start(), startShell(t, a)
		writer.run("mkdir d; echo one > d/log")
		follower.Await("one")
		writer.run("exec 3>> d/log; echo two >&3")
		follower.Await("two")
		writer.run("exec 3>&-")
		startShell(t, b).run("echo three >> d/log")
		a.Dyad("seal", a.Producer+"/d").OK()
		follower.Prints("one\ntwo\nthree\n")
		b.Dyad("cat", "-f", "--offset", "4", "--length", "3", b.Consumer+"/d/log").Start().Prints("two")
	})
}
