package directory

import (
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/anishathalye/porcupine"
	"golang.org/x/sys/unix"

	"dyad/test/harness"
)

// call is a whole operation on the names of one partition. Besides the actor's verbs there are:
//
//	replace, claim, install  rename or link a private file or tree that holds value onto name
//	take                     rename name to a private name, and answer with what it holds
//	abandon                  remove name if it holds value
type call struct {
	verb, name, to, value string
	// leaves is what the file held after an append, if a read has shown that.
	leaves string
}

func (c call) String() string {
	return strings.Join(strings.Fields(c.verb+" "+c.name+" "+c.to+" "+c.value), " ")
}

// definite reports whether an answer is a file system's own. After any other
// the call may take effect at any time, or never.
func (a answer) definite() bool {
	return slices.Contains([]unix.Errno{0, unix.ENOENT, unix.EEXIST, unix.ENOTEMPTY, unix.ENOTDIR, unix.EISDIR, unix.EINVAL}, a.errno)
}

// holdings maps each name that exists to a file's bytes, or a directory's listing.
type holdings map[string]string

// with returns a copy, since the checker goes back to earlier states.
func (h holdings) with(name, value string) holdings {
	next := holdings{}
	maps.Copy(next, h)
	next[name] = value
	return next
}

func (h holdings) without(name string) holdings {
	next := maps.Clone(h)
	delete(next, name)
	return next
}

// isTree tells a listing from a file's bytes, which have no spaces.
func isTree(value string) bool { return strings.Contains(value, " ") }

// apply is what a file system does.
func (h holdings) apply(c call) (holdings, answer) {
	value, exists := h[c.name]
	switch c.verb {
	case "write", "replace":
		return h.with(c.name, c.value), answer{}
	case "append":
		return h.with(c.name, value+c.value), answer{}
	case "create", "mkdir", "claim", "install":
		if !exists {
			return h.with(c.name, c.value), answer{}
		} else if c.verb == "install" {
			return h, answer{errno: unix.ENOTEMPTY}
		}
		return h, answer{errno: unix.EEXIST}
	}
	if !exists {
		return h, answer{errno: unix.ENOENT}
	}
	target, taken := h[c.to]
	switch {
	case c.verb == "read" || c.verb == "list":
		return h, answer{text: value}
	case c.verb == "take":
		return h.without(c.name), answer{text: value}
	case c.verb == "abandon" && value != c.value:
		return h, answer{}
	case c.verb == "unlink" || c.verb == "rmdir" || c.verb == "abandon":
		return h.without(c.name), answer{}
	case c.verb == "exchange" && taken:
		return h.with(c.name, target).with(c.to, value), answer{}
	case c.verb == "exchange":
		return h, answer{errno: unix.ENOENT}
	case c.verb == "noreplace" && taken:
		return h, answer{errno: unix.EEXIST}
	case c.verb == "rename" && isTree(target):
		return h, answer{errno: unix.ENOTEMPTY}
	case c.verb == "rename" || c.verb == "noreplace":
		return h.without(c.name).with(c.to, value), answer{}
	}
	panic("no rule for " + c.verb)
}

var fileSystem = porcupine.Model{
	Init: func() any { return holdings{} },
	Step: func(state, input, output any) (bool, any) {
		next, want := state.(holdings).apply(input.(call))
		got := output.(answer)
		if c := input.(call); c.leaves != "" && next[c.name] != c.leaves {
			return false, next
		}
		return got == want || !got.definite(), next
	},
	Equal:             func(a, b any) bool { return maps.Equal(a.(holdings), b.(holdings)) },
	DescribeOperation: func(input, output any) string { return fmt.Sprintf("%v = %v", input, output) },
	DescribeState: func(state any) string {
		var parts []string
		for name, value := range state.(holdings) {
			parts = append(parts, name+": "+abridge(value))
		}
		slices.Sort(parts)
		return "{" + strings.Join(parts, ", ") + "}"
	},
}

// history is the calls on one partition, with times in nanoseconds.
type history []porcupine.Operation

// never is when a call without a definite answer returns. The checker may
// then put it after all the others, which is as if it had no effect.
const never = math.MaxInt64 / 2

func (h *history) add(node int, c call, got answer, began, ended int64) {
	if !got.definite() {
		if c.verb == "read" || c.verb == "list" {
			return
		}
		ended = never
		// The name is taken from the open on, and is free again if the close fails.
		if c.verb == "create" {
			h.add(node, call{verb: "abandon", name: c.name, value: c.value}, got, began, ended)
		}
	}
	*h = append(*h, porcupine.Operation{ClientId: node, Input: c, Output: got, Call: began, Return: ended})
}

// settled lets the reads tell what became of the writes, since the checker would try them in every
// order. One that a read shows has taken effect by then, after the bytes that stand before its own.
// One that failed, and that none shows, makes no difference.
func (h history) settled() (settled history) {
	for _, o := range h {
		if c := o.Input.(call); c.verb == "write" || c.verb == "append" {
			failed := o.Return == never
			for _, read := range h {
				if before, _, shown := strings.Cut(read.Output.(answer).text, c.value); shown {
					if c.leaves = before + c.value; failed {
						o.Return = min(o.Return, max(o.Call, read.Return))
					}
				}
			}
			if o.Input = c; o.Return == never {
				continue
			}
		}
		settled = append(settled, o)
	}
	return settled
}

func (h history) line(i int) string {
	o, ended := h[i], "never"
	if o.Return != never {
		ended = fmt.Sprintf("%.3f", float64(o.Return)/1e6)
	}
	return fmt.Sprintf("%9.3f to %9s ms  node %d: %v = %v\n", float64(o.Call)/1e6, ended, o.ClientId, o.Input, o.Output)
}

// check fails the test unless the history is linearizable.
func (h history) check(t *testing.T, title string) {
	h = h.settled()
	slices.SortStableFunc(h, func(a, b porcupine.Operation) int { return int(a.Call - b.Call) })
	switch porcupine.CheckOperationsTimeout(fileSystem, h, harness.Patience) {
	case porcupine.Unknown:
		t.Errorf("%s: the checker gave up on %d calls", title, len(h))
	case porcupine.Illegal:
		_, info := porcupine.CheckOperationsVerbose(fileSystem, h, harness.Patience)
		t.Errorf("%s is not linearizable; all of it is in %s\n%s", title, h.save(t, info), h.explain(info))
	}
}

// save writes the history as text and as a page, to a directory that outlasts the test.
func (h history) save(t *testing.T, info porcupine.LinearizationInfo) string {
	dir, err := os.MkdirTemp("", "dyad-history")
	must(t, err)
	var text strings.Builder
	for i := range h {
		text.WriteString(h.line(i))
	}
	must(t, os.WriteFile(filepath.Join(dir, "history.txt"), []byte(text.String()), 0o600))
	must(t, porcupine.VisualizePath(fileSystem, info, filepath.Join(dir, "history.html")))
	return dir
}

// explain shows the end of the longest order that works, and the calls that cannot follow it.
func (h history) explain(info porcupine.LinearizationInfo) string {
	var order []int
	for _, partial := range info.PartialLinearizations()[0] {
		if len(partial) > len(order) {
			order = partial
		}
	}
	text, state, placed := "the longest order that works ends with:\n", holdings{}, map[int]bool{}
	for position, i := range order {
		state, _ = state.apply(h[i].Input.(call))
		placed[i] = true
		if position >= len(order)-20 || h[i].Return == never {
			text += h.line(i)
		}
	}
	text += "which leaves " + fileSystem.DescribeState(state) + ". The next calls are:\n"
	for i, shown := 0, 0; i < len(h) && shown < 6; i++ {
		if !placed[i] {
			text += h.line(i)
			shown++
		}
	}
	return text
}

func TestTheCheckerTellsGoodHistoriesFromBad(t *testing.T) {
	type timed struct {
		call
		answer
		began, ended int64
	}
	one, two := call{verb: "append", name: "f", value: "1,"}, call{verb: "append", name: "f", value: "2,"}
	read, mkdir := call{verb: "read", name: "f"}, call{verb: "mkdir", name: "l"}
	ok, failed := answer{}, answer{errno: unix.EIO}
	for name, test := range map[string]struct {
		good  bool
		calls []timed
	}{
		"appends at once":           {true, []timed{{one, ok, 0, 3}, {two, ok, 1, 2}, {read, answer{text: "2,1,"}, 4, 5}}},
		"a lost append":             {false, []timed{{one, ok, 0, 3}, {two, ok, 1, 2}, {read, answer{text: "2,"}, 4, 5}}},
		"a stale read":              {false, []timed{{one, ok, 0, 1}, {read, answer{errno: unix.ENOENT}, 2, 3}}},
		"a failed append is lost":   {true, []timed{{one, failed, 0, 1}, {two, ok, 2, 3}, {read, answer{text: "2,"}, 4, 5}}},
		"a failed append is late":   {true, []timed{{one, failed, 0, 1}, {two, ok, 2, 3}, {read, answer{text: "2,1,"}, 4, 5}}},
		"a failed append is double": {false, []timed{{one, failed, 0, 1}, {read, answer{text: "1,1,"}, 2, 3}}},
		"a failed append is undone": {false, []timed{{one, failed, 0, 1}, {read, answer{text: "1,"}, 2, 3}, {read, answer{errno: unix.ENOENT}, 4, 5}}},
		"one winner":                {true, []timed{{mkdir, answer{errno: unix.EEXIST}, 0, 2}, {mkdir, ok, 1, 3}}},
		"two winners":               {false, []timed{{mkdir, ok, 0, 2}, {mkdir, ok, 1, 3}}},
		"no winner":                 {false, []timed{{mkdir, answer{errno: unix.EEXIST}, 0, 2}, {mkdir, answer{errno: unix.EEXIST}, 1, 3}}},
	} {
		var h history
		for node, c := range test.calls {
			h.add(node, c.call, c.answer, c.began, c.ended)
		}
		if good := porcupine.CheckOperations(fileSystem, h.settled()); good != test.good {
			t.Errorf("%s: linearizable is %v", name, good)
		}
	}
}
