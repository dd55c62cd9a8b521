package dtltest

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"dyad/dtl"

	"golang.org/x/sys/unix"
)

const peerVariable = "DYAD_DTLTEST_PEER"

// InPeer reports whether this process is a peer that the suite started.
func InPeer() bool { return os.Getenv(peerVariable) != "" }

// role tells a peer process what to do. Every peer serves Path.
type role struct {
	Path    string
	Timeout time.Duration
	// With an Owner, the peer fetches Order from it and reports the result.
	Owner string
	Order order
	// Pause makes it stop itself at the first write after a mebibyte.
	Pause bool
	// Repeat makes it fetch again and again, and report nothing.
	Repeat bool
}

// servePeer plays a role until its standard input ends. It reports in lines
// on descriptor 3, and each line that it reads releases a request on hold.
func servePeer(backend dtl.Backend, config dtl.Config) {
	must := func(err error) {
		if err != nil {
			fmt.Fprintln(os.Stderr, "peer:", err)
			os.Exit(1)
		}
	}
	var r role
	must(json.Unmarshal([]byte(os.Getenv(peerVariable)), &r))
	server, err := openServer(r.Path)
	must(err)
	content()
	config.Handler, config.Timeout = server.handle, r.Timeout
	transport, err := backend.Open(config)
	must(err)
	reports := os.NewFile(3, "reports")
	fmt.Fprintln(reports, transport.Addr())
	go func() {
		for range server.held {
			fmt.Fprintln(reports, "held")
		}
	}()
	input := bufio.NewScanner(os.Stdin)
	if r.Owner != "" {
		go func() {
			for r.Repeat {
				_ = fetch(transport, r.Owner, r.Order, nil)
			}
			err := fetch(transport, r.Owner, r.Order, once(mib, func() error {
				if r.Pause {
					fmt.Fprintln(reports, "pausing")
					return unix.Kill(os.Getpid(), unix.SIGSTOP)
				}
				return nil
			}))
			fmt.Fprintln(reports, "fetched:", err)
		}()
	}
	for input.Scan() {
		server.release <- struct{}{}
	}
	must(transport.Close())
	must(server.settled())
	// os.Exit(0) is a panic under go test.
	unix.Exit(0)
}

// process is a peer in a child process.
type process struct {
	addr    string
	cmd     *exec.Cmd
	input   io.WriteCloser
	reports chan string
	killed  bool
}

// Addr returns the address that the peer started with.
func (p *process) Addr() string { return p.addr }

// exactly returns the pattern that selects one test.
func exactly(test string) string {
	return "^" + strings.ReplaceAll(regexp.QuoteMeta(test), "/", "$/^") + "$"
}

// spawn starts a peer. Unless it is killed, it must end cleanly with the test.
func (s *suite) spawn(t testing.TB, r role) *process {
	t.Helper()
	if r.Path == "" {
		r.Path = s.path
	}
	args := []string{"-test.run=" + exactly(s.test)}
	if _, ok := t.(*testing.B); ok {
		args = []string{"-test.run=^$", "-test.bench=" + exactly(s.test)}
	}
	must := func(err error) {
		if err != nil {
			t.Fatalf("starting a peer: %v", err)
		}
	}
	self, err := os.Executable()
	must(err)
	encoded, err := json.Marshal(r)
	must(err)
	read, write, err := os.Pipe()
	must(err)
	p := &process{cmd: exec.Command(self, args...), reports: make(chan string, 64)}
	p.cmd.Env = append(os.Environ(), peerVariable+"="+string(encoded))
	p.cmd.Stderr, p.cmd.ExtraFiles = os.Stderr, []*os.File{write}
	p.input, err = p.cmd.StdinPipe()
	must(err)
	must(p.cmd.Start())
	write.Close()
	go func() {
		defer read.Close()
		defer close(p.reports)
		for lines := bufio.NewScanner(read); lines.Scan(); {
			p.reports <- lines.Text()
		}
	}()
	t.Cleanup(func() { p.end(t) })
	if p.addr = await(t, "the peer's address", p.reports); p.addr == "" {
		t.Fatal("the peer did not start")
	}
	return p
}

func (p *process) end(t testing.TB) {
	if p.killed {
		return
	}
	p.thaw()
	p.input.Close()
	defer time.AfterFunc(hang, func() { _ = p.cmd.Process.Signal(unix.SIGQUIT) }).Stop()
	if err := p.cmd.Wait(); err != nil {
		t.Errorf("the peer ended badly: %v", err)
	}
}

func (p *process) kill() {
	p.killed = true
	_ = p.cmd.Process.Kill()
	_ = p.cmd.Wait()
	// A killed process leaves Mercury's shared memory behind.
	if name, ok := strings.CutPrefix(p.addr, "na+sm://"); ok {
		os.Remove("/dev/shm/na_sm-" + name)
		os.RemoveAll("/tmp/na_sm-" + name)
	}
}

func (p *process) freeze() {
	_ = p.cmd.Process.Signal(unix.SIGSTOP)
	p.awaitFrozen()
}

func (p *process) awaitFrozen() {
	var info unix.Siginfo
	for unix.Waitid(unix.P_PID, p.cmd.Process.Pid, &info, unix.WSTOPPED|unix.WEXITED|unix.WNOWAIT, nil) == unix.EINTR {
	}
}

func (p *process) thaw() { _ = p.cmd.Process.Signal(unix.SIGCONT) }

func (p *process) release() { fmt.Fprintln(p.input) }
