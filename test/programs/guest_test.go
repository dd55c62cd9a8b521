package programs

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"dyad/test/harness"
)

func TestWithNoServiceOnlyManagedPathsFail(t *testing.T) {
	node := harness.New(t, harness.Options{}).Nodes[0]
	must(t, os.WriteFile(node.Producer+"/kept", nil, 0o644))
	p := newPuppet(t, node)
	p.is(`put("../f", "text"), get("../f"), "f" in ls("..")`, "(None, 'text', True)")
	if p.Stderr() != "" {
		t.Fatal(p.Stderr())
	}
	for _, line := range []string{`get("f")`, `put("f", "")`, `stat("f")`, `ls()`, `unlink("kept")`, `rename("../f", "f")`} {
		p.is(line, "ECONNREFUSED")
	}
	p.said(node.Producer+"/f", "dyad start")
	node.Start()
	p.is(`ls()`, "kept")
}

// The library's own tree walks also run for a tree that only holds a managed directory.
func TestOutsideItsDirectoriesTheLibraryIsInvisible(t *testing.T) {
	for _, name := range []string{"doors", "walks", "descriptors", "paths", "run"} {
		t.Run(name, func(t *testing.T) {
			s := loadScript(t, testdata(t, "cases", name+".sh"))
			dir := realTempDir(t)
			env := []string{"LD_PRELOAD=" + harness.Path(t, "lib", "libdyad_wrapper.so"), "DYAD_PATH_CONSUMER=" + dir + "/sub/absent"}
			quiet(t, harness.Command(t, s.args(t, "produce", dir)...).With(env...).Start())
			same(t, outputOf(t, harness.Command(t, s.args(t, "consume", dir)...).With(env...).Start(), dir), s.inOneDirectory(t))
		})
	}
}

func TestDlopenStillSearchesItsCallersRunpath(t *testing.T) {
	node := harness.New(t, harness.Options{}).Nodes[0]
	plugin := build(t, "opener.c", "-shared", "-fPIC")
	loader := build(t, "loader.c", "-Wl,--enable-new-dtags,-rpath,"+filepath.Dir(plugin))
	node.Preloaded(loader, filepath.Base(plugin)).OK()
}

func TestDirectoriesAreReadAsTyped(t *testing.T) {
	g := harness.Start(t, harness.Options{})
	a, b := g.Nodes[0], g.Nodes[1]
	must(t, os.Symlink("data", a.Home+"/link"))
	a.Preloaded("sh", "-c", `cd / && sh -c 'echo text > "$0"' "$0"`, a.Producer+"/f").
		With("DYAD_PATH_PRODUCER= ./link/\r", "DYAD_PATH_CONSUMER=").OK()
	same(t, b.Preloaded("cat", "not/yet/f").With("DYAD_PATH_CONSUMER=not/yet").OK(), "text\n")
}

func TestAProgramOutlivesItsService(t *testing.T) {
	harness.EachCatalog(t, func(t *testing.T, catalog harness.Catalog) {
		g := harness.Start(t, harness.Options{Catalog: catalog})
		a, b := g.Nodes[0], g.Nodes[1]
		w, r := newPuppet(t, b), newPuppet(t, b)
		w.do(`f = begin("f", "one")`)
		r.waits(`get("f")`, "f")
		b.Restart()
		awaitWaiter(t, b, "f", r.Process)
		w.do(`write(f, b" two"); close(f)`)
		r.answers("one two")
		newPuppet(t, a).is(`get("f")`, "one two")
	})
}

func TestCloseFailsIfTheServiceStaysAway(t *testing.T) {
	t.Parallel()
	node := harness.Start(t, harness.Options{Nodes: 1}).Nodes[0]
	w := newPuppet(t, node)
	w.do(`f = begin("f", "text"); begin("g", "text")`)
	node.Kill()
	w.is(`close(f)`, "EIO")
	w.said(node.Producer+"/f", "dyad start")
	if result := w.exit(0); result.Status == 0 {
		t.Errorf("a program whose file was not published succeeded: %v", result)
	}
}

func TestInsideFluxTheFirstCallStartsTheService(t *testing.T) {
	g := harness.New(t, harness.Options{Catalog: harness.Flux})
	w, r := newPuppet(t, g.Nodes[0]), newPuppet(t, g.Nodes[1])
	w.do(`signal.signal(signal.SIGCHLD, lambda *_: _exit(9)); put("f", "text")`)
	w.is(`waitpid(-1, WNOHANG | 0x40000000)`, "ECHILD")
	r.do(`signal.signal(signal.SIGCHLD, signal.SIG_IGN)`)
	r.is(`get("f")`, "text")
	environment, err := os.ReadFile(filepath.Join("/proc", strconv.Itoa(g.Nodes[0].PID()), "environ"))
	must(t, err)
	if strings.Contains(string(environment), "libdyad_wrapper") || w.Stderr()+r.Stderr() != "" {
		t.Errorf("the service is preloaded, or its start was not silent: %s%s", w.Stderr(), r.Stderr())
	}
}

func TestImmutableFilesOpenWithoutAsking(t *testing.T) {
	g := harness.Start(t, harness.Options{})
	a, b := g.Nodes[0], g.Nodes[1]
	newPuppet(t, a).do(`put("copy", "copied"); utime("copy", (5, 5))`)
	b.Dyad("fetch", b.Consumer+"/copy").OK()
	w, r := newPuppet(t, b), newPuppet(t, b, "DYAD_IMMUTABLE=Yes")
	w.do(`f = begin("local", "one"); fchmod(f, 0o640)`)
	r.waits(`get("local")`, "local")
	w.do(`write(f, b" two"); close(f)`)
	r.answers("one two")
	r.is(`get("local")`, "one two")

	b.Signal(unix.SIGSTOP)
	r.is(`get("copy"), get("local")`, "('copied', 'one two')")
}

func TestAPathThatCannotBeReadGivesEFAULT(t *testing.T) {
	node := harness.Start(t, harness.Options{Nodes: 1}).Nodes[0]
	pointers := build(t, "pointers.c")
	want := harness.Command(t, pointers).In(t.TempDir()).OK()
	for _, dir := range []string{node.Home, node.Producer} {
		same(t, node.Preloaded(pointers).In(dir).OK(), want)
	}
}

func TestSanitizedProgramsRun(t *testing.T) {
	g := harness.Start(t, harness.Options{})
	publishNumbered(t, g.Nodes[0], "many", 200)
	newPuppet(t, g.Nodes[0]).do(`put("from", "a line")`)
	g.Nodes[1].Preloaded("ls", g.Nodes[1].Consumer+"/many").OK()
	for _, c := range []struct {
		name, library, finds string
		flags, env           []string
	}{
		{"address", "libasan.so", "heap-buffer-overflow", []string{"-fsanitize=address"}, nil},
		{"other-options", "libasan.so", "heap-buffer-overflow", []string{"-fsanitize=address,undefined"}, []string{"ASAN_OPTIONS=detect_leaks=0"}},
		{"own-options", "libasan.so", "heap-buffer-overflow", []string{"-fsanitize=address", "-DOWN_OPTIONS"}, []string{"ASAN_OPTIONS=verify_asan_link_order=0"}},
		{"static", "libasan.a", "heap-buffer-overflow", []string{"-fsanitize=address", "-static-libasan"}, nil},
		{"thread", "libtsan.so", "data race", []string{"-fsanitize=thread"}, nil},
		{"leak", "liblsan.so", "", []string{"-fsanitize=leak"}, nil},
	} {
		t.Run(c.name, func(t *testing.T) {
			needLibrary(t, c.library)
			a, b := g.For(t).Nodes[0], g.For(t).Nodes[1]
			program := build(t, "sanitized.c", c.flags...)
			if result := harness.Command(t, program, "/dev/null", "/dev/null").In(t.TempDir()).Run(); result.Status != 0 {
				t.Skipf("the sanitizer does not work here: %v", result)
			}
			quiet(t, b.Preloaded(program, "../from", "../"+c.name).With(c.env...).In(b.Consumer+"/many").Start())
			same(t, a.Preloaded("cat", a.Consumer+"/"+c.name).OK(), "a line")
			if c.finds != "" {
				b.Task(nil, program, "../from", "../spoiled", "faulty").With(c.env...).In(b.Consumer + "/many").Fails(c.finds)
			}
		})
	}
}

// Its libraries look for their settings in the working directory.
func TestAnMPIProgramStartsInAManagedDirectory(t *testing.T) {
	mpiexec := harness.NeedProgram(t, "mpiexec.hydra")
	program := build(t, "ranks.c", needLibrary(t, "libmpich.so.12"))
	node := harness.Start(t, harness.Options{Nodes: 1}).Nodes[0]
	ranks := node.Preloaded(mpiexec, "-launcher", "fork", "-n", "2", program).With("DYAD_TIMEOUT=15").In(node.Consumer).Start()
	same(t, outputOf(t, ranks, node.Consumer), "2\n")
}
