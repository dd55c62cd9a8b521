package directory

import (
	"bufio"
	"cmp"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"dyad/test/harness"
)

// operation is a line for testdata/actor.c.
type operation struct {
	verb, path string
	// other is a second path, a link's text, or the text that a write repeats.
	other string
	// number is a mode, or the count of those repeats.
	number, offset int
}

func (o operation) hasTwoPaths() bool {
	return o.verb == "rename" || o.verb == "noreplace" || o.verb == "exchange" || o.verb == "link"
}

func (o operation) onlyLooks() bool {
	return o.verb == "read" || o.verb == "readlink" || o.verb == "stat" || o.verb == "lstat" || o.verb == "list"
}

func (o operation) String() string {
	text := o.verb + " " + o.path
	switch {
	case o.verb == "chmod":
		return fmt.Sprintf("%s %o", text, o.number)
	case o.verb == "symlink":
		return text + " -> " + o.other
	case o.hasTwoPaths():
		return text + " " + o.other
	case o.verb == "patch":
		text += fmt.Sprint(" at ", o.offset)
	}
	if o.other != "" {
		text += fmt.Sprintf(" %d×%q", o.number, o.other)
	}
	return text
}

// answer is what an operation gave.
type answer struct {
	errno unix.Errno
	text  string
}

func (a answer) String() string {
	switch {
	case a.errno != 0:
		return unix.ErrnoName(a.errno)
	case a.text == "":
		return "ok"
	}
	return abridge(a.text)
}

func abridge(text string) string {
	if len(text) <= 80 {
		return fmt.Sprintf("%q", text)
	}
	return fmt.Sprintf("%q…%q (%d bytes, sum %08x)", text[:16], text[len(text)-48:], len(text), crc32.ChecksumIEEE([]byte(text)))
}

// actor drives testdata/actor.c.
type actor struct {
	t       *testing.T
	process *harness.Process
	socket  *os.File
	answers *bufio.Reader
}

func compileActor(t *testing.T) string { return harness.Compile(t, "testdata/actor.c") }

func startActor(t *testing.T, cmd *harness.Cmd) *actor {
	process, socket := cmd.Within(1 << 62).Converse()
	return &actor{t: t, process: process, socket: socket, answers: bufio.NewReader(socket)}
}

// try returns an error if the actor hangs or dies.
func (a *actor) try(o operation) (answer, error) {
	must(a.t, a.socket.SetDeadline(time.Now().Add(harness.Patience)))
	fmt.Fprintln(a.socket, o.verb, o.path, cmp.Or(o.other, "-"), o.number, o.offset)
	var errno unix.Errno
	var length int
	if _, err := fmt.Fscanln(a.answers, &errno, &length); err != nil {
		return answer{}, fmt.Errorf("%v has no answer: %w\n%s", o, err, a.complaints())
	}
	text := make([]byte, length)
	_, err := io.ReadFull(a.answers, text)
	return answer{errno, string(text)}, err
}

// do ends the goroutine if the actor hangs or dies.
func (a *actor) do(o operation) answer {
	got, err := a.try(o)
	must(a.t, err)
	return got
}

// complaints is the end of the actor's standard error.
func (a *actor) complaints() string {
	lines := strings.SplitAfter(a.process.Stderr(), "\n")
	return strings.Join(lines[max(0, len(lines)-6):], "")
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }
