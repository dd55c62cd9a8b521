package mount

import (
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"dyad/test/harness"
)

// Each writer has let go of the file in some way by its gate, and still writes on.
func TestOnlyTheLastClosePublishes(t *testing.T) {
	a, b := pair(t)
	const opens = "fd = os.open(name, os.O_RDWR | os.O_CREAT); os.write(fd, b'one ')\n"
	for name, way := range map[string][2]string{
		"duplicate":   {opens + "other = os.dup(fd); os.close(fd)\n", "os.write(other, b'two'); os.close(other)"},
		"child-ends":  {opens + "subprocess.run(['true'], stdout=fd)\n", "os.write(fd, b'two'); os.close(fd)"},
		"child-execs": {opens + "if not os.fork(): os.execv('/bin/true', ['true'])\nos.wait()\n", "os.write(fd, b'two'); os.close(fd)"},
		"child-keeps": {opens + "child = subprocess.Popen(['cat'], stdin=subprocess.PIPE, stdout=fd); os.close(fd)\n", "child.communicate(b'two')"},
		"orphan-keeps": {opens + "r, w = os.pipe(); done, held = os.pipe()\nif not os.fork():\n if not os.fork(): os.write(fd, os.read(r, 3)); os.close(fd)\n os._exit(0)\n" +
			"os.wait(); os.close(held); time.sleep(0.2); os.close(fd)\n", "os.write(w, b'two'); os.read(done, 1)"},
		"second-open": {opens + "other = os.open(name, os.O_WRONLY | os.O_APPEND); os.close(fd)\n", "os.write(other, b'two'); os.close(other)"},
		"exit":        {opens + "os.close(os.dup(fd))\n", "os.write(fd, b'two')"},
	} {
		t.Run(name, func(t *testing.T) {
			closed := newGate(t)
			writer := reach(t, python(t, a, "name = '"+name+"'\n"+way[0]+closed.python()+way[1]))
			shell(b, `test ! -e "$1"`, name).OK()
			closed.open(t)
			writer.OK()
			// A stat does not wait.
			expect(t, shell(b, `stat -c %s "$1"; cat "$1"`, name), "7\none two")
		})
	}
}

func TestAMappingKeepsAFileFromBeingPublished(t *testing.T) {
	a, b := pair(t)
	closed := newGate(t)
	writer := reach(t, python(t, a, `import ctypes
libc = ctypes.CDLL(None); libc.mmap.restype = ctypes.c_void_p
fd = os.open('f', os.O_RDWR | os.O_CREAT); os.write(fd, b'draft')
at = libc.mmap(None, ctypes.c_size_t(5), 3, mmap.MAP_SHARED, fd, ctypes.c_long(0)); os.close(fd)
`+closed.python()+"ctypes.memmove(at, b'final', 5); libc.munmap(ctypes.c_void_p(at), ctypes.c_size_t(5)); time.sleep(600)"))
	reader := shell(b, "cat f").Start()
	awaitCount(t, b, "waiters", 1)
	closed.open(t)
	reader.Prints("final")
	writer.Kill()
}

func TestAFailedWritersFileIsNotPublished(t *testing.T) {
	a, b := pair(t)
	shell(a, "echo old > rewritten").OK()
	for name, script := range map[string]string{
		"killed":       `exec > "$1"; echo half; kill -KILL $$`,
		"exits-1":      `exec > "$1"; echo half; exit 1`,
		"child-killed": `sh -c 'echo half; kill -KILL $$' > "$1"; exit 0`,
		"heir-killed":  `exec 3> "$1"; sh -c 'sleep 0.2; echo half; kill -KILL $$' >&3 3>&- & exec 3>&-; wait; exit 0`,
		"mapped": `exec python3 -c 'import ctypes, os, sys; fd = os.open(sys.argv[1], os.O_RDWR | os.O_CREAT); os.write(fd, b"half")
ctypes.CDLL(None).mmap(None, 4, 3, 1, fd, 0); os.close(fd); os.kill(os.getpid(), 9)' "$1"`,
		"rewritten": `exec > "$1"; echo half; kill -KILL $$`,
	} {
		before := a.Status()
		shell(a, script, name).Run()
		awaitCount(t, a, "unfinished_files", before.Count("unfinished_files")+1)
		if a.Status().Count("files_published") != before.Count("files_published") {
			t.Fatalf("%s was published", name)
		}
		if got := shell(b, `cat "$1"`, name).With("DYAD_TIMEOUT=0.3").Run(); got.Status == 0 || got.Stdout != "" {
			t.Fatalf("%s: %v", name, got)
		}
		shell(a, `echo whole > "$1"`, name).OK()
		expect(t, shell(b, `cat "$1"`, name), "whole")
	}
}

func TestADescriptorThatWasSentAwayLosesNothing(t *testing.T) {
	a, b := pair(t)
	got := python(t, a, `ours, theirs = socket.socketpair()
fd = os.open('f', os.O_WRONLY | os.O_CREAT); os.write(fd, b'one ')
socket.send_fds(ours, [b'x'], [fd]); os.close(fd)
fd = socket.recv_fds(theirs, 1, 1)[1][0]; os.write(fd, b'two'); os.close(fd)`).Run()
	if got.Status != 0 || !strings.Contains(got.Stderr, "will be published again") {
		t.Fatal(got)
	}
	expect(t, shell(b, "cat f"), "one two")
}

func TestTwoNodesChangeOneFile(t *testing.T) {
	a, b := pair(t)
	shell(a, "echo first > log; echo text > f").OK()
	opened := newGate(t)
	appender := reach(t, shell(a, "exec 3>> log; echo a >&3; "+opened.shell()))
	// It exits 0 with the file open, and so never learns of the refusal.
	editor := reach(t, task(a, nil, "exec 3<> f; echo A >&3; "+opened.shell()))
	b.Preloaded("sh", "-c", `echo b >> "$0/log"; echo other > "$0/f"`, b.Producer).Start()
	harness.Eventually(t, "the other node has replaced f", func() bool { return b.Status().Count("files_published") >= 2 })
	opened.open(t)
	appender.OK()
	editor.Fails(a.MountPoint()+"/f", "another node's change came first")
	expect(t, shell(b, "cat log f"), "first\nb\na\nother")
}

func TestLocksAndDescriptorsOfACopyFollowAChangeHere(t *testing.T) {
	a, b := pair(t)
	shell(a, "echo before > f").OK()
	expect(t, python(t, b, `import fcntl
number = os.stat('f').st_ino; reader = os.open('f', os.O_RDONLY); os.read(reader, 9); fcntl.flock(reader, fcntl.LOCK_EX)
writer = os.open('f', os.O_RDWR)
try: fcntl.flock(writer, fcntl.LOCK_EX | fcntl.LOCK_NB)
except BlockingIOError: print('locked')
os.write(writer, b'behind'); os.close(writer)
print(os.pread(reader, 6, 0), os.stat('f').st_ino == number)`), "locked\nb'behind' True")
}

func TestWhatIsOpenFollowsAnotherNodesRename(t *testing.T) {
	a, b := pair(t)
	shell(a, "mkdir new old; echo 1 > old/shard; echo 2 > new/shard; ln -s $PWD/new/shard rooted").OK()
	expect(t, shell(b, "readlink rooted; cat rooted"), b.MountPoint()+"/new/shard\n2")
	renamed := newGate(t)
	user := reach(t, shell(b, "cd old; exec 3> out; "+renamed.shell()+"; cat shard; echo written >&3"))
	shell(a, "mv old older; mv new old").OK()
	renamed.open(t)
	user.Prints("1\n")
	expect(t, shell(a, "cat older/out"), "written")
}

func TestACloseThatIsStuckCanBeKilled(t *testing.T) {
	a, _ := pair(t)
	frozen := newGate(t)
	writer := reach(t, shell(a, "exec 3> f; echo text >&3; "+frozen.shell()+"; echo closing; exec 3>&-"))
	a.Signal(unix.SIGSTOP)
	defer a.Signal(unix.SIGCONT)
	frozen.open(t)
	writer.Await("closing")
	writer.Signal(unix.SIGKILL)
	if got := writer.Wait(); got.Status != 128+int(unix.SIGKILL) {
		t.Fatal(got)
	}
}
