package directory

import (
	"fmt"
	"math/rand/v2"
	"path"
	"time"

	"golang.org/x/sys/unix"
)

// partition is a set of names that no call connects with any other. Opening, writing and closing
// is not atomic against a rename or removal of that name, so no partition mixes the two.
type partition struct {
	title string
	names []string
	// look is the verb that shows what a name holds.
	look  string
	verbs []string
}

var partitions = []partition{
	{"register", []string{"f"}, "read", []string{"write", "append", "append", "read", "read"}},
	{"log", []string{"f"}, "read", []string{"append", "append", "read"}},
	{"files", []string{"x", "y", "z"}, "read", []string{"replace", "replace", "claim", "rename", "noreplace", "exchange", "unlink", "take", "read", "read", "read"}},
	{"trees", []string{"x", "y", "z"}, "list", []string{"install", "rename", "rename", "noreplace", "exchange", "take", "list", "list", "list"}},
	{"mkdir-lock", []string{"l"}, "list", []string{"mkdir", "mkdir", "rmdir", "rmdir", "list"}},
	{"link-lock", []string{"l"}, "read", []string{"claim", "claim", "unlink", "read"}},
	// Only the winner removes this one, after its close.
	{"excl-lock", []string{"l"}, "read", []string{"create"}},
}

// contender makes one node's calls on one partition. There is only one, since
// processes on a node see each other's partial writes, as on any file system.
type contender struct {
	*actor
	partition
	node    int
	mounted bool
	random  *rand.Rand
	// dir holds the partition's names, and each contender's private ones.
	dir    string
	epoch  time.Time
	serial int

	history history
	// answers counts each errno, unsure those that are not definite, and changes the calls that changed something.
	answers         map[string]int
	unsure, changes int
	// refused says that a private operation has failed the test. Once is enough.
	refused bool
}

// contend makes a random call.
func (c *contender) contend() {
	c.serial++
	order := c.random.Perm(len(c.names))
	next := call{verb: pick(c.random, c.verbs...), name: c.names[order[0]]}
	switch next.verb {
	case "rename", "noreplace", "exchange":
		next.to = c.names[order[1]]
	case "write", "append", "create", "replace", "claim", "install":
		next.value = fmt.Sprintf("%d.%d,", c.node, c.serial)
	}
	if c.perform(next).errno == 0 && next.verb == "create" {
		c.pause()
		c.perform(call{verb: "unlink", name: next.name})
	}
	c.pause()
}

// pause varies how calls overlap, and keeps histories short enough to check.
func (c *contender) pause() { time.Sleep(time.Duration(c.random.IntN(4000)) * time.Microsecond) }

// perform makes a call, with the private work before and after it, and records it.
func (c *contender) perform(next call) answer {
	shared, private := path.Join(c.dir, next.name), fmt.Sprintf("%s/private-%d.%d", c.dir, c.node, c.serial)
	o := operation{verb: next.verb, path: shared, other: next.value, number: 1}
	var preparation []operation
	switch next.verb {
	case "rename", "noreplace", "exchange":
		o.other = path.Join(c.dir, next.to)
	case "take":
		o = operation{verb: "rename", path: shared, other: private}
	case "replace", "claim":
		preparation = []operation{{verb: "write", path: private, other: next.value, number: 1}}
		o = operation{verb: "rename", path: private, other: shared}
		if next.verb == "claim" {
			o.verb = "link"
		}
	case "install":
		preparation = []operation{{verb: "mkdir", path: private}}
		for _, part := range []string{"a", "b", "c"} {
			preparation = append(preparation, operation{verb: "write", path: private + "/" + next.value + part, other: part, number: 1})
		}
		next.value = fmt.Sprintf("%[1]sa %[1]sb %[1]sc", next.value)
		o = operation{verb: "rename", path: private, other: shared}
	}
	for _, o := range preparation {
		if got := c.privately(o); got.errno != 0 {
			return got
		}
	}

	began := time.Since(c.epoch)
	got := c.ask(o)
	ended := time.Since(c.epoch)

	if got.errno == 0 && next.verb != c.look {
		c.changes++
	}
	if next.verb == "take" && got.errno == 0 {
		got = c.privately(operation{verb: c.look, path: private})
	} else if next.verb == "claim" && got.definite() {
		c.privately(operation{verb: "unlink", path: private})
	}
	if c.mounted && next.verb == "noreplace" && got.errno == unix.EEXIST {
		// The kernel answers this itself, from looking up one name and then the other.
		next = call{verb: "claim", name: next.to}
	}
	c.history.add(c.node, next, got, int64(began), int64(ended))
	return got
}

// privately makes an operation on a name that nobody else uses, which a file system would not refuse.
func (c *contender) privately(o operation) answer {
	got := c.ask(o)
	if got.errno != 0 && got.definite() && !c.refused {
		c.refused = true
		c.t.Errorf("at %v, node %d: %v = %v\n%s", time.Since(c.epoch), c.node, o, got, c.complaints())
	}
	return got
}

func (c *contender) ask(o operation) answer {
	got := c.do(o)
	c.answers[answer{errno: got.errno}.String()]++
	if !got.definite() {
		c.unsure++
	}
	return got
}
