package programs

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"dyad/test/harness"
)

// A puppet is a preloaded Python that runs one line at a time, so that a test
// can look at the group between any two calls of a program.
type puppet struct {
	*harness.Process
	t       *testing.T
	node    *harness.Node
	lines   *os.File
	replies int
}

func puppetArgs(t *testing.T) []string {
	return []string{harness.NeedPython(t), "-ISu", testdata(t, "puppet.py")}
}

// newPuppet starts in the node's consumer directory.
func newPuppet(t *testing.T, node *harness.Node, env ...string) *puppet {
	return startPuppet(t, node, node.Preloaded(puppetArgs(t)...).With(env...))
}

// newTask is newPuppet under "dyad run FLAGS".
func newTask(t *testing.T, node *harness.Node, flags ...string) *puppet {
	return startPuppet(t, node, node.Task(flags, puppetArgs(t)...))
}

func startPuppet(t *testing.T, node *harness.Node, cmd *harness.Cmd) *puppet {
	input, lines, err := os.Pipe()
	must(t, err)
	defer input.Close()
	t.Cleanup(func() { _ = lines.Close() })
	cmd.Stdin = input
	p := &puppet{Process: cmd.In(node.Consumer).Start(), t: t, node: node, lines: lines}
	p.do("pass")
	return p
}

func (p *puppet) send(line string) {
	_, err := fmt.Fprintln(p.lines, line)
	must(p.t, err)
}

// reply is the value of the oldest unanswered line, or the name of its errno.
func (p *puppet) reply() string {
	p.t.Helper()
	p.replies++
	p.Await(fmt.Sprintf("<%d>\n", p.replies))
	line := strings.Split(p.Stdout(), "\n")[p.replies-1]
	return line[:strings.LastIndex(line, "<")]
}

func (p *puppet) answers(want string) {
	p.t.Helper()
	if got := p.reply(); got != want {
		p.t.Fatalf("got %q, want %q\n%s", got, want, p.Stderr())
	}
}

func (p *puppet) is(line, want string) {
	p.t.Helper()
	p.send(line)
	p.answers(want)
}

// do runs statements that must succeed.
func (p *puppet) do(line string) {
	p.t.Helper()
	p.is(line+"; pass", "None")
}

// waits sends a line and requires it to wait for the name.
func (p *puppet) waits(line, name string) {
	p.t.Helper()
	p.send(line)
	harness.Eventually(p.t, line+" waits", func() bool {
		if strings.Count(p.Stdout(), "\n") > p.replies {
			p.t.Fatalf("%s did not wait, but gave %s\n%s", line, p.reply(), p.Stderr())
		}
		return reports(p.node, "waiting", name)
	})
}

func (p *puppet) exit(status int) harness.Result {
	p.send(fmt.Sprintf("libc.exit(%d)", status))
	return p.Wait()
}

func (p *puppet) said(texts ...string) {
	p.t.Helper()
	for _, text := range append(texts, "dyad: ") {
		if !strings.Contains(p.Stderr(), text) {
			p.t.Fatalf("%q is missing from %q", text, p.Stderr())
		}
	}
}

// reports says whether a list in the node's status has the name, or one below it.
func reports(node *harness.Node, list, name string) bool {
	items, _ := node.Status().Fields[list].([]any)
	return slices.ContainsFunc(items, func(item any) bool {
		path := fmt.Sprint(item.(map[string]any)["path"])
		return strings.HasPrefix(path+"/", filepath.Join(node.Consumer, name)+"/")
	})
}

func awaitWaiter(t *testing.T, node *harness.Node, name string, p *harness.Process) {
	t.Helper()
	harness.Eventually(t, "a program waits for "+name, func() bool {
		if !p.Running() {
			t.Fatalf("it ended without waiting: %v", p.Wait())
		}
		return reports(node, "waiting", name)
	})
}
