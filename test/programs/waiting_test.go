package programs

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"dyad/test/harness"
)

// tryRow tries one row of the table of waits: which of the four kinds of call
// wait for an absent name.
func tryRow(t *testing.T, a *harness.Node, start func() *puppet, read, change, describe bool) {
	w := newPuppet(t, a, "DYAD_PATH_CONSUMER=")
	w.do(`chdir(environ["DYAD_PATH_PRODUCER"])`)
	for i, call := range []struct {
		line, absent string
		waits        bool
	}{
		{`get(%q)`, "ENOENT", read},
		{`get(%q, O_RDWR)`, "ENOENT", change},
		{`stat(%q) and "text"`, "ENOENT", describe},
		{`access(%q, F_OK) and "text"`, "False", describe},
		{`get(%q, O_RDWR | O_CREAT)`, "", describe},
	} {
		name, r := fmt.Sprint("absent", i), start()
		if line := fmt.Sprintf(call.line, name); !call.waits {
			r.is(line, call.absent)
		} else {
			r.waits(line, name)
			w.do(fmt.Sprintf(`put(%q, "text")`, name))
			r.answers("text")
		}
	}
}

func TestWhenACallWaits(t *testing.T) {
	tryRules(t, harness.Options{}, map[string]rule{
		"producer": func(t *testing.T, a, b *harness.Node) {
			tryRow(t, a, func() *puppet { return newPuppet(t, b, "DYAD_PATH_CONSUMER=") }, false, false, false)
		},
		"out": func(t *testing.T, a, b *harness.Node) {
			tryRow(t, a, func() *puppet { return newTask(t, b, "--out", b.Producer) }, false, false, false)
		},
		"both": func(t *testing.T, a, b *harness.Node) {
			tryRow(t, a, func() *puppet { return newPuppet(t, b) }, true, false, false)
		},
		"consumer": func(t *testing.T, a, b *harness.Node) {
			tryRow(t, a, func() *puppet { return newPuppet(t, b, "DYAD_PATH_PRODUCER=") }, true, true, false)
		},
		"in": func(t *testing.T, a, b *harness.Node) {
			tryRow(t, a, func() *puppet { return newTask(t, b, "--in", b.Consumer) }, true, true, true)
		},
		"own-node": func(t *testing.T, a, _ *harness.Node) {
			w, r := newPuppet(t, a), newPuppet(t, a)
			w.do(`f = begin("f", "one")`)
			w.is(`get("f"), popen("sh -c 'cat f'").read()`, "('one', 'one')")
			r.waits(`get("f")`, "f")
			w.do(`write(f, b" two"); close(f)`)
			r.answers("one two")
		},
		"never": func(t *testing.T, _, b *harness.Node) {
			r := startPuppet(t, b, b.Task([]string{"--in", b.Consumer}, puppetArgs(t)...).With("DYAD_NO_WAIT=*.opt:cache"))
			for _, flags := range []string{"O_PATH", "O_DIRECTORY", "O_RDWR | O_TRUNC"} {
				r.is(`open("f", `+flags+`)`, "ENOENT")
			}
			r.is(`get("new", O_RDWR | O_CREAT | O_EXCL)`, "")
			for name := range strings.FieldsSeq("__pycache__/m.pyc a.lock db-journal db-wal .ncrc .daprc .dodsrc x.opt d/cache/f") {
				r.is(fmt.Sprintf(`get(%q)`, name), "ENOENT")
			}
			if r.Stderr() != "" {
				t.Errorf("a plain ENOENT printed %q", r.Stderr())
			}
		},
		"timeout": func(t *testing.T, _, b *harness.Node) {
			r := newPuppet(t, b, "DYAD_TIMEOUT=0.05")
			r.is(`get("late")`, "ETIMEDOUT")
			r.said("late", "DYAD_TIMEOUT")
			r = newPuppet(t, b, "DYAD_TIMEOUT=soon")
			r.is(`get("late")`, "EINVAL")
			r.said("DYAD_TIMEOUT")
		},
		"signals": func(t *testing.T, a, b *harness.Node) {
			r := newPuppet(t, b)
			r.do(`signal.signal(signal.SIGUSR1, lambda *_: None)`)
			r.waits(`c_open("first")`, "first")
			r.Interrupt(unix.SIGUSR1)
			r.answers("EINTR")
			harness.Eventually(t, "the wait has ended", func() bool { return !reports(b, "waiting", "first") })

			r.do(`signal.siginterrupt(signal.SIGUSR1, False)`)
			r.waits(`c_open("second")`, "second")
			r.Interrupt(unix.SIGUSR1)
			newPuppet(t, a).do(`put("second", "text")`)
			r.answers("opened")

			r.waits(`get("third")`, "third")
			r.Interrupt(unix.SIGINT)
			r.Fails("KeyboardInterrupt")
		},
		"cancelled-thread": func(t *testing.T, a, b *harness.Node) {
			r := newPuppet(t, b)
			r.do(fmt.Sprintf(`opener = ctypes.CDLL(%q).open_in_thread`, build(t, "opener.c", "-shared", "-fPIC")))
			r.do(`thread = ctypes.c_void_p(); name = b"never"; libc.pthread_create(ctypes.byref(thread), None, opener, name)`)
			awaitWaiter(t, b, "never", r.Process)
			newPuppet(t, a).do(`put("f", "text")`)
			r.is(`libc.pthread_cancel(thread), libc.pthread_join(thread, None), get("f")`, "(0, 0, 'text')")
			harness.Eventually(t, "the wait has ended", func() bool { return !reports(b, "waiting", "never") })
		},
		"bad-paths": func(t *testing.T, a, b *harness.Node) {
			newPuppet(t, a).do(`put("file", "text"); symlink("loop2", "loop1"); symlink("loop1", "loop2")`)
			r := newPuppet(t, b)
			r.is(`get("n" * 256)`, "ENAMETOOLONG")
			r.is(`get("absent/" + "n" * 256)`, "ENOENT")
			r.is(`get("d/" * 2100)`, "ENAMETOOLONG")
			r.is(`get("loop1")`, "ELOOP")
			r.is(`get("file/below")`, "ENOTDIR")
			r.is(`get("file/")`, "ENOTDIR")
			r.is(`get("file/../file")`, "ENOTDIR")
			r.is(`get("absent/../file")`, "ENOENT")
			r.is(`get("")`, "ENOENT")
			r.is(`open("f", O_RDONLY, dir_fd=700)`, "EBADF")
			r.is(`open("absent/f", O_WRONLY | O_CREAT)`, "ENOENT")
			r.is(`libc.open(None, 0), ctypes.get_errno() == errno.EFAULT`, "(-1, True)")
			r.do(`f = begin("gone", "kept"); unlink("gone")`)
			r.is(`get(f"/dev/fd/{f}")`, "kept")
		},
	})
}

func TestTasksAndSeals(t *testing.T) {
	tryRules(t, harness.Options{}, map[string]rule{
		"sealed-by-all-writers": func(t *testing.T, a, b *harness.Node) {
			lister, prober := newTask(t, b, "--in", b.Consumer+"/d"), newPuppet(t, b)
			lister.waits(`ls("d")`, "d")
			prober.waits(`get("d/never")`, "d/never")
			one, two := newTask(t, a, "--out", a.Producer+"/d", "--writers=2"), newTask(t, b, "--out", b.Producer+"/d", "--writers=2")
			one.do(`put("d/one", "1")`)
			one.exit(0)
			two.do(`put("d/two", "2")`)
			two.exit(0)
			lister.answers("one two")
			prober.answers("ENOENT")
		},
		"failure": func(t *testing.T, a, b *harness.Node) {
			w, r := newTask(t, a, "--out", a.Producer), newPuppet(t, b)
			w.do(`begin("f", "part")`)
			r.waits(`get("f")`, "f")
			if result := w.exit(7); result.Status != 7 {
				t.Fatal(result)
			}
			r.answers("EIO")
			r.said("7", a.Name)
		},
		"killed": func(t *testing.T, a, b *harness.Node) {
			w, r := newTask(t, a, "--out", a.Producer), newPuppet(t, b)
			w.do(`begin("f", "part")`)
			r.waits(`get("f")`, "f")
			w.Kill()
			r.answers("EIO")
		},
		"sealed-by-hand-and-reopened": func(t *testing.T, a, b *harness.Node) {
			r := newPuppet(t, b)
			a.Dyad("seal", a.Producer).OK()
			r.is(`get("d/f")`, "ENOENT")
			w := newTask(t, a, "--out", a.Producer)
			r.waits(`get("d/f")`, "d/f")
			w.do(`put("d/f", "text")`)
			r.answers("text")
		},
		"publish-at-exit": func(t *testing.T, a, b *harness.Node) {
			w, r := newTask(t, a, "--out", a.Producer, "--publish=exit"), newPuppet(t, b)
			w.do(`put("f", "one"); put("f", " two", O_APPEND)`)
			w.is(`get("f")`, "one two")
			r.is(`ls()`, "")
			w.exit(0)
			r.is(`ls(), get("f")`, "('f', 'one two')")
		},
		"closed-cleanly-after-an-error": func(t *testing.T, a, b *harness.Node) {
			a.Task([]string{"--out", a.Producer, "--publish=exit"}, "sh", "-c", `echo part > "$0"; false`, a.Producer+"/f").Fails()
			r := newPuppet(t, b)
			r.is(`get("f")`, "EIO")
			r.is(`ls()`, "")
		},
	})
}

// The notice takes 30 s to come, so this test spends them beside the others.
func TestALongWaitSaysWhatItIsFor(t *testing.T) {
	t.Parallel()
	g := harness.Start(t, harness.Options{})
	w, r := newPuppet(t, g.Nodes[0]), newPuppet(t, g.Nodes[1])
	w.do(`begin("slow", "part")`)
	w.Kill()
	r.waits(`get("slow")`, "slow")
	r.Await("dyad: ")
	r.said("slow", "rerun")
	g.Nodes[1].Stop()
	if reply := r.reply(); !strings.HasPrefix(reply, "E") || strings.Count(r.Stderr(), "dyad: ") != 2 {
		t.Errorf("after one notice and a stop, the wait gave %s:\n%s", reply, r.Stderr())
	}
}
