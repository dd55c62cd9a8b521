package bindings

import (
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"dyad/test/harness"
)

// caller runs testdata/names.c, or a program like it, with names in place of paths.
type caller struct {
	*harness.Node
	t       *testing.T
	program string
}

func (c caller) command(line string) *harness.Cmd {
	return c.Linked(append([]string{c.program}, strings.Fields(line)...)...).With("DYAD_PATH_RELATIVE=1")
}

func (c caller) fails(line string, errno syscall.Errno) {
	c.t.Helper()
	c.command(line).Start().Prints(strconv.Itoa(int(errno)))
}

func (c caller) does(lines ...string) {
	c.t.Helper()
	for _, line := range lines {
		c.command(line).Start().Prints("")
	}
}

func (c caller) sees(script, want string) {
	c.t.Helper()
	c.Preloaded("sh", "-ec", script).In(c.Consumer).With("DYAD_TIMEOUT=20").Start().Prints(want)
}

func eachRules(t *testing.T, program string, test func(t *testing.T, a, b caller, posix bool)) {
	for _, flag := range []string{"--posix=false", "--posix"} {
		t.Run(flag, func(t *testing.T) {
			g := harness.Start(t, harness.Options{Mode: "tcp", Flags: []string{flag}})
			test(t, caller{g.Nodes[0], t, program}, caller{g.Nodes[1], t, program}, flag == "--posix")
		})
	}
}

func testChanges(t *testing.T, a, b caller, _ bool) {
	both := []caller{a, b}
	for i := range 8 {
		both[i%2].does("append turns " + strconv.Itoa(i))
	}
	a.sees("cat turns", "01234567")
	var appenders []*harness.Process
	for i := range 16 {
		appenders = append(appenders, both[i%2].command("append log x").Start())
	}
	for _, appender := range appenders {
		appender.Prints("")
	}
	b.sees("cat log", strings.Repeat("x", 16))

	input, hold, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer input.Close()
	patch := a.command("patch turns a")
	patch.Stdin = input
	late := patch.Start()
	harness.Eventually(t, "it has written", func() bool { _, err := os.Stat(a.Home + "/written"); return err == nil })
	b.does("patch turns b")
	hold.Close()
	late.Prints(strconv.Itoa(int(syscall.ESTALE)))
	b.sees("cat turns", "b1234567")
}

func TestStreamsKeepOrRefuseChanges(t *testing.T) {
	eachRules(t, link(t, "changes.cpp", "-ldyad_fstream"), testChanges)
}

func TestCChangesNames(t *testing.T) {
	program := link(t, "names.c", "-ldyad_client")
	t.Run("changes", func(t *testing.T) { eachRules(t, program, testChanges) })
	eachRules(t, program, func(t *testing.T, a, b caller, posix bool) {
		a.does("mkdir d", "mkdir d/empty", "create d/f one")
		b.fails("create d/f two", syscall.EEXIST)
		b.does("rename d e", "chmod e/f 600", "mtime e/f 1000000000000000000")
		a.sees("ls . e; stat -c '%a %Y' e/f", ".:\ne\n\ne:\nempty\nf\n600 1000000000\n")
		if moved := b.Status().BytesFetched; moved != 0 {
			t.Errorf("%d bytes moved", moved)
		}
		a.does("chmod e/f 640", "mtime e/f 2000000000", "create other two")
		b.sees("stat -c '%a %Y' e/f", "640 2\n")
		b.does("link e/f hard", "symlink e soft")
		a.sees("cat hard soft/f", "oneone")
		b.fails("noreplace hard other", syscall.EEXIST)
		b.fails("symlink e other", syscall.EEXIST)
		b.fails("rename absent x", syscall.ENOENT)
		b.fails("rename e", syscall.EINVAL)
		b.fails("unlink e", syscall.EISDIR)
		a.fails("rmdir e", syscall.ENOTEMPTY)

		outside := b.Home + "/outside"
		b.does("mkdir "+outside, "create "+outside+"/f new")
		b.fails("noreplace "+outside+"/f other", syscall.EEXIST)
		b.does("rename "+outside+"/f other", "rename hard "+outside+"/g", "unlink "+outside+"/g", "rmdir "+outside)
		a.sees("cat other; ls", "newe\nother\nsoft\n")

		if err := os.Symlink("e", a.Producer+"/by-hand"); err != nil {
			t.Fatal(err)
		}
		a.does("produce by-hand")
		b.sees("cat by-hand/f", "one")

		b.does("unlink e/f")
		if !posix {
			b.sees("cat e/f", "one")
			a.does("unlink e/f", "rmdir e/empty", "rmdir e")
			b.sees("ls", "by-hand\nother\nsoft\n")
			return
		}
		b.does("rmdir e/empty", "rmdir e")
		a.sees("ls", "by-hand\nother\nsoft\n")
		for _, claim := range []string{"mkdir lock", "create claim x"} {
			first, second := a.command(claim).Start(), b.command(claim).Start()
			if got := first.OK() + second.OK(); got != strconv.Itoa(int(syscall.EEXIST)) {
				t.Errorf("%s on two nodes gave %q", claim, got)
			}
		}
	})
}
