package service

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"dyad/internal/settings"
)

// TestScripts runs testdata/*.txt, whose README describes the language.
func TestScripts(t *testing.T) {
	files, err := filepath.Glob("testdata/*.txt")
	must(t, err)
	for _, file := range files {
		text, err := os.ReadFile(file)
		must(t, err)
		t.Run(strings.TrimSuffix(filepath.Base(file), ".txt"), func(t *testing.T) {
			for _, script := range strings.Split("\n"+string(text), "\n== ")[1:] {
				title, lines, _ := strings.Cut(script, "\n")
				t.Run(title, func(t *testing.T) { runScript(t, lines) })
			}
		})
	}
}

// script is one run of a script.
type script struct {
	*rig
	programs map[string]*program
	// running holds the result of each program's call that ends in &.
	running map[string]chan string
	inodes  map[string]uint64

	mu sync.Mutex
	// contents names the generated contents, by their hash.
	contents map[uint64]string
}

func runScript(t *testing.T, lines string) {
	s := &script{programs: map[string]*program{}, running: map[string]chan string{}, contents: map[uint64]string{}, inodes: map[string]uint64{}}
	for line := range strings.Lines(lines) {
		line, _, _ = strings.Cut(line, "#")
		words := strings.Fields(line)
		if len(words) == 0 {
			continue
		}
		if s.rig == nil && words[0] == "nodes" {
			s.begin(t, words[1:])
			continue
		} else if s.rig == nil {
			s.begin(t, []string{"2"})
		}
		if words[0] != "repeat" {
			s.run(line)
			continue
		}
		for i := range s.number(words[1]) {
			s.run(strings.ReplaceAll(strings.Join(words[2:], " "), "$", strconv.Itoa(i)))
		}
	}
	if len(s.running) > 0 {
		t.Error("the script does not check every call that it starts")
	}
}

func (s *script) begin(t *testing.T, words []string) {
	count, err := strconv.Atoi(words[0])
	must(t, err)
	s.rig = newRig(t, count)
	must(t, errors.Join(os.Mkdir(s.dir+"/origin", 0o700), os.Mkdir(s.dir+"/outside", 0o700)))
	for i, n := range s.nodes {
		for _, option := range words[1:] {
			switch name, value, _ := strings.Cut(option, "="); name {
			case "split":
				n.Consumer += "-in"
			case "sharing":
				n.Producer = s.dir + "/" + strconv.Itoa(i-i%s.number(value))
				n.Consumer = n.Producer
			case "origin":
				n.Origin = s.dir + "/origin"
			case "capacity":
				n.Capacity = int64(s.number(value))
			case "posix":
				n.Posix = true
			case "trace":
				n.Trace = true
			case "unchecked":
				n.NoChecksum = true
			default:
				t.Fatalf("unknown option %q", option)
			}
		}
		n.start()
	}
}

func (s *script) number(text string) int {
	n, err := settings.Size(text)
	must(s.t, err)
	return int(n)
}

var expectation = regexp.MustCompile(`^(.*?)\s*(?:(=>|~>)\s*(.*?)|(&))?\s*$`)

func (s *script) run(line string) {
	parts := expectation.FindStringSubmatch(strings.TrimSpace(line))
	words, want := strings.Fields(parts[1]), parts[3]
	if parts[2] == "" {
		want = "ok"
	}
	step := s.step(words)
	if parts[4] == "&" {
		result := make(chan string, 1)
		s.running[words[0]] = result
		go func() { result <- step() }()
		return
	}
	got := step()
	if parts[2] == "~>" && !matches(got, want) {
		eventually(func() bool { got = s.step(words)(); return matches(got, want) })
	}
	if !matches(got, want) {
		s.t.Fatalf("%s\ngave: %s", strings.TrimSpace(line), got)
	}
}

// matches takes "ERRNO words" for an error with those words in its text, and
// "N+" or "N-" for a number that is at least or at most that size.
func matches(got, want string) bool {
	if errno, text, failed := strings.Cut(got, ": "); failed {
		wantErrno, wantText, _ := strings.Cut(want, " ")
		return errno == wantErrno && strings.Contains(text, wantText)
	}
	if bound, err := settings.Size(strings.TrimRight(want, "+-")); err == nil && strings.ContainsAny(want, "+-") {
		count, err := strconv.ParseInt(got, 10, 64)
		return err == nil && (count == bound || count > bound == strings.HasSuffix(want, "+"))
	}
	return got == want
}

func outcome(text string, err error) string {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return unix.ErrnoName(errno) + ": " + err.Error()
	} else if err != nil {
		return "error: " + err.Error()
	}
	return text
}

// step prepares a line. What it returns may run in another goroutine.
func (s *script) step(words []string) func() string {
	subject, rest := words[0], append(slices.Clone(words[1:]), "", "", "", "")
	if len(words) == 1 && s.running[subject] != nil {
		result := s.running[subject]
		delete(s.running, subject)
		return func() string { return <-result }
	}
	index, err := strconv.Atoi(subject[len(subject)-1:])
	var text string
	switch {
	case err != nil:
		text, err = s.groupStep(subject, rest)
	case len(subject) == 1:
		text, err = s.nodeStep(s.nodes[index], rest[0], rest[1:])
	default:
		if s.programs[subject] == nil {
			s.programs[subject] = s.nodes[index].program()
		}
		return s.programStep(s.programs[subject], rest[0], rest[1:])
	}
	return func() string { return outcome(text, err) }
}

// path takes a name in the producer directory, or with "in:" in the consumer's.
// One that starts with a slash lies in the group's own directory.
func (s *script) path(n *rigNode, name string) string {
	if consumed, ok := strings.CutPrefix(name, "in:"); ok {
		return filepath.Join(n.Consumer, consumed)
	} else if filepath.IsAbs(name) {
		return s.dir + name
	}
	return filepath.Join(n.Producer, name)
}

// content takes a word, or SIZE/SEED for random bytes.
func (s *script) content(text string) []byte {
	size, seed, random := strings.Cut(text, "/")
	if _, err := settings.Size(size); !random || err != nil {
		return []byte(text)
	}
	data := make([]byte, s.number(size))
	_, _ = rand.NewChaCha8([32]byte{byte(s.number(seed))}).Read(data)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.contents[xxh3.Hash(data)] = text
	return data
}

// name undoes content.
func (s *script) name(data []byte) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if name, known := s.contents[xxh3.Hash(data)]; known {
		return name
	} else if len(data) > 100 {
		return fmt.Sprintf("%d unknown bytes", len(data))
	}
	return string(data)
}
