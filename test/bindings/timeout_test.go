package bindings

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"dyad/client"
	"dyad/internal/local"
	"dyad/internal/proc/proctest"
	"dyad/internal/settings"
	"dyad/test/harness"
)

const (
	shortTimeout = "DYAD_TIMEOUT=300ms"
	timedOut     = "Connection timed out\n"
)

func require(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantOneLine checks that standard error is one line of DYAD's, about the timeout.
func wantOneLine(t *testing.T, result harness.Result, cause string) {
	t.Helper()
	if !strings.HasPrefix(result.Stderr, "dyad: ") || strings.Count(result.Stderr, "\n") != 1 ||
		!strings.Contains(result.Stderr, "(DYAD_TIMEOUT): this node's service "+cause) {
		t.Errorf("want one line that says %q: %v", cause, result)
	}
}

// listenAsService takes the node's socket, with room for one connection in its queue.
func listenAsService(t *testing.T, n *harness.Node) net.Listener {
	require(t, os.MkdirAll(n.StateDir, 0o700))
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	require(t, err)
	file := os.NewFile(uintptr(fd), "listener")
	defer file.Close()
	require(t, unix.Bind(fd, &unix.SockaddrUnix{Name: n.Socket()}))
	require(t, unix.Listen(fd, 0))
	listener, err := net.FileListener(file)
	require(t, err)
	// This runs before the harness looks for a service to stop.
	t.Cleanup(func() { listener.Close() })
	return listener
}

func freeze(_ *testing.T, n *harness.Node) { n.Signal(unix.SIGSTOP) }

// withInput starts a command, and returns a function that ends its standard input.
func withInput(t *testing.T, cmd *harness.Cmd) (p *harness.Process, proceed func()) {
	reader, writer, err := os.Pipe()
	require(t, err)
	defer reader.Close()
	cmd.Stdin = reader
	return cmd.Start(), func() { writer.Close() }
}

func TestTimeoutWhereTheServiceCannotEnforceIt(t *testing.T) {
	program := harness.Compile(t, harness.Source(t, "test/bindings/testdata/timeouts.c"))
	oneNode := harness.Options{Nodes: 1, Mode: "tcp"}
	kill := func(_ *testing.T, n *harness.Node) { n.Kill() }

	// The preload has the C stub, and the command the Go client.
	bothFail := func(t *testing.T, n *harness.Node, cause string) {
		inC := n.Preloaded(program, "open", n.Consumer+"/f").With(shortTimeout).Run()
		if wantOneLine(t, inC, cause); inC.Stdout != timedOut || !strings.Contains(inC.Stderr, n.Consumer+"/f: ") {
			t.Errorf("the open gave %v", inC)
		}
		wantOneLine(t, n.Dyad("cat", n.Consumer+"/f").With(shortTimeout).Fails(), cause)
	}
	for cause, harm := range map[string]func(*testing.T, *harness.Node){"does not answer": freeze, "went away": kill} {
		t.Run(cause+" before the call", func(t *testing.T) {
			n := harness.Start(t, oneNode).Nodes[0]
			harm(t, n)
			bothFail(t, n, cause)
		})
		t.Run(cause+" during a wait", func(t *testing.T) {
			t.Parallel()
			n := harness.Start(t, oneNode).Nodes[0]
			inC := n.Preloaded(program, "open", n.Consumer+"/f").With("DYAD_TIMEOUT=5").Start()
			inGo := n.Dyad("cat", n.Consumer+"/f").With("DYAD_TIMEOUT=5").Start()
			awaitWaiters(t, n, 2)
			harm(t, n)
			if wantOneLine(t, inC.Wait(), cause); inC.Stdout() != timedOut {
				t.Errorf("the open gave %q", inC.Stdout())
			}
			wantOneLine(t, inGo.Fails(), cause)
		})
		t.Run(cause+" before a close", func(t *testing.T) {
			n := harness.Start(t, oneNode).Nodes[0]
			p, proceed := withInput(t, n.Preloaded(program, "close", n.Producer+"/f").With("DYAD_TIMEOUT=1"))
			p.Await("written")
			harm(t, n)
			proceed()
			if wantOneLine(t, p.Wait(), cause); p.Stdout() != "written\n"+timedOut {
				t.Errorf("the close gave %q", p.Stdout())
			}
		})
	}
	t.Run("frozen before a request that outgrows the socket's buffer", func(t *testing.T) {
		n := harness.Start(t, oneNode).Nodes[0]
		c, err := client.Dial(t.Context(), client.WithEnviron(append(n.Linked().Env, "DYAD_TIMEOUT=1")))
		require(t, err)
		defer c.Close()
		freeze(t, n)
		if err := c.Prefetch(t.Context(), slices.Repeat([]string{strings.Repeat("n", 250)}, 2000)...); !errors.Is(err, unix.ETIMEDOUT) {
			t.Errorf("the request gave %v", err)
		}
		n.Signal(unix.SIGCONT)
		if _, err := c.Stat(t.Context(), "absent"); !errors.Is(err, unix.ENOENT) {
			t.Errorf("the next one gave %v", err)
		}
	})
	t.Run("its queue is full", func(t *testing.T) {
		n := harness.New(t, oneNode).Nodes[0]
		listenAsService(t, n)
		queued, err := local.DialSocket(n.Socket())
		require(t, err)
		defer queued.Close()
		bothFail(t, n, "accepts no connection")
	})
	t.Run("its broker is frozen, so that it cannot start", func(t *testing.T) {
		n := harness.New(t, harness.Options{Nodes: 1, Catalog: harness.Flux}).Nodes[0]
		broker, err := settings.Count(n.Command("flux", "getattr", "broker.pid").OK())
		require(t, err)
		require(t, proctest.Freeze(broker))
		defer func() { require(t, unix.Kill(broker, unix.SIGCONT)) }()
		n.Env = append(n.Env, "DYAD_PATH_CONSUMER="+n.Consumer)
		bothFail(t, n, "has not started yet")
	})

	t.Run("silent but at work", func(t *testing.T) {
		n := harness.New(t, oneNode).Nodes[0]
		go answerAfterChecks(listenAsService(t, n))
		require(t, os.WriteFile(n.Consumer+"/f", nil, 0o600))
		if got := n.Preloaded(program, "open", n.Consumer+"/f").With(shortTimeout).OK(); got != "opened\n" {
			t.Errorf("the open gave %q", got)
		}
		n.Linked("dyad", "fetch", n.Consumer+"/f").With(shortTimeout).OK()
	})

	// With a timeout the stub waits in another system call, under the same rules.
	for name, extra := range map[string][]string{"handlers of both kinds": nil, "only SA_RESTART": {"restart"}} {
		t.Run(name, func(t *testing.T) {
			n := harness.Start(t, oneNode).Nodes[0]
			waiter := func(how, name string) (*harness.Process, func()) {
				awaitWaiters(t, n, 0)
				defer awaitWaiters(t, n, 1)
				return withInput(t, n.Preloaded(append([]string{program, how, n.Consumer + name}, extra...)...).With("DYAD_TIMEOUT=1h"))
			}
			p, _ := waiter("open", "/f")
			p.Interrupt(unix.SIGUSR1)
			p.Await("handled")
			n.Preloaded("sh", "-c", "echo text > $0", n.Producer+"/f").OK()
			if got := p.OK(); got != "handled\nopened\n" {
				t.Errorf("after a handler with SA_RESTART: %q", got)
			}
			p, proceed := waiter("cancel", "/never")
			if proceed(); p.OK() != "cancelled, 0 left open\n" {
				t.Errorf("after pthread_cancel: %q", p.Stdout())
			}
			if extra != nil {
				return
			}
			p, _ = waiter("open", "/never")
			if p.Interrupt(unix.SIGUSR2); p.OK() != "handled\nInterrupted system call\n" {
				t.Errorf("after a handler without SA_RESTART: %q", p.Stdout())
			}
		})
	}

	t.Run("glob does not take it for no match", func(t *testing.T) {
		n := harness.Start(t, oneNode).Nodes[0]
		dir := n.Consumer + "/d"
		n.Task([]string{"--out", dir}, "false").Fails()
		for pattern, want := range map[string]string{dir + "/*": "Input/output error\n", dir + "/f": "Input/output error\n", dir + "2/*": "no match\n"} {
			if got := n.Task([]string{"--in", dir}, program, "glob", pattern).OK(); got != want {
				t.Errorf("%s gave %q, want %q", pattern, got, want)
			}
		}
	})
}

// answerAfterChecks plays a service in a long checksum. It answers a request
// only after the program has checked four times that it runs, which takes
// longer than the timeout and its half second.
func answerAfterChecks(listener net.Listener) {
	var checks atomic.Int64
	finished := make(chan struct{}, 1)
	serve := func(conn net.Conn) {
		defer conn.Close()
		for {
			var frame bytes.Buffer
			if _, err := io.CopyN(&frame, conn, local.RequestHeader); err != nil {
				return
			}
			size, _ := local.RequestSize(frame.Bytes())
			_, _ = io.CopyN(&frame, conn, int64(size-local.RequestHeader))
			if req := local.ParseRequest(frame.Bytes()); req.Op != local.OpHello {
				checks.Store(0)
				<-finished
			} else if len(req.Rest) == 0 && checks.Add(1) == 4 {
				finished <- struct{}{}
			}
			_, _ = conn.Write(new(local.Reply).AppendHeader(nil))
		}
	}
	for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
		go serve(conn)
	}
}
