package faults

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"dyad/test/harness"
)

// actor drives testdata/actor.c on one node, and replaces it when it dies.
type actor struct {
	t       *testing.T
	node    *harness.Node
	program string
	env     []string
	process atomic.Pointer[harness.Process]
	socket  *os.File
	answers *bufio.Reader
	// streamed says that its last read was of a stream.
	streamed bool
}

// version is the content of a file. The zero version is no file.
type version struct{ id, size int64 }

var errKilled = errors.New("the program was killed")

func compileActor(t *testing.T) string { return harness.Compile(t, "testdata/actor.c", "-O2") }

// produced and consumed are the node's directories, as its programs name them.
func (a *actor) produced() string { return a.node.Top() }

func (a *actor) consumed() string {
	if a.node.Door == harness.Mount {
		return a.node.Top()
	}
	return a.node.Consumer
}

func (a *actor) start() {
	process, socket := a.node.Program(a.program).With(a.env...).Within(24 * time.Hour).Converse()
	a.socket, a.answers = socket, bufio.NewReader(socket)
	a.process.Store(process)
}

// do returns the call's errno, or errKilled. A call that hangs ends the goroutine.
func (a *actor) do(verb, path, other string, v version) (version, error) {
	if a.socket == nil {
		a.start()
	}
	must(a.t, a.socket.SetDeadline(time.Now().Add(harness.Patience)))
	fmt.Fprintln(a.socket, verb, path, cmp.Or(other, "-"), v.id, v.size)
	line, err := a.answers.ReadString('\n')
	if errors.Is(err, os.ErrDeadlineExceeded) {
		a.t.Fatalf("%s %s hangs\n%s\n%s", verb, path, a.complaints(), a.node.Dyad("status").Run())
	} else if err != nil {
		if result := a.process.Load().Wait(); result.Status != 128+int(unix.SIGKILL) {
			a.t.Fatalf("%s %s: %v", verb, path, result)
		}
		a.socket.Close()
		a.socket = nil
		return version{}, errKilled
	}
	var errno unix.Errno
	_, err = fmt.Sscan(line, &errno, &v.id, &v.size, &a.streamed)
	must(a.t, err)
	if errno != 0 {
		return version{}, errno
	}
	return v, nil
}

func (a *actor) complaints() string { return a.process.Load().Stderr() }
