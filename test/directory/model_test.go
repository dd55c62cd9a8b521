package directory

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"dyad/test/harness"
)

var (
	modelSeed       = flag.Uint64("model.seed", 1, "the seed of the first round; each round takes the next")
	modelOperations = flag.Int("model.operations", 0, "the random operations on each catalog; by default 1,000, and 400 under Flux")
)

// modelRound is the number of operations after which the tree is audited and
// removed. So a round can be run again alone, from its seed.
const modelRound = 1000

// step is an operation on a node. The verb "disk" looks at that node's disk.
type step struct {
	operation
	node int
	// relative says that paths start from the working directory.
	relative bool
	want     answer
}

func (s step) String() string {
	text := fmt.Sprintf("node %d: %v = %v", s.node, s.operation, s.want)
	if s.relative {
		text += " (relative)"
	}
	return text
}

// comparison is a group, and a plain directory that is given the same operations.
type comparison struct {
	*harness.Group
	t                  *testing.T
	plain              *actor
	plainDir           string
	absolute, relative []*actor
	// refused counts the random operations that gave an errno.
	refused int
}

func TestRandomOperationsAgreeWithAPlainDirectory(t *testing.T) {
	for name, options := range map[string]harness.Options{
		"embedded": {Catalog: harness.Embedded}, "flux": {Catalog: harness.Flux},
		"mount":      {Catalog: harness.Embedded, Doors: harness.Doors{harness.Mount}},
		"mixed":      {Catalog: harness.Embedded, Doors: harness.Doors{harness.Mount, harness.Preload}},
		"mixed-flux": {Catalog: harness.Flux, Doors: harness.Doors{harness.Preload, harness.Mount}},
	} {
		options.Flags = []string{"--posix"}
		t.Run(name, func(t *testing.T) { compare(t, options) })
	}
	t.Run("mount-without-posix", func(t *testing.T) {
		compare(t, harness.Options{Catalog: harness.Embedded, Doors: harness.Doors{harness.Mount}})
	})
}

func compare(t *testing.T, options harness.Options) {
	c := newComparison(t, options)
	operations := cmp.Or(*modelOperations, map[harness.Catalog]int{harness.Embedded: 1000, harness.Flux: 400}[options.Catalog])
	for done := 0; done < operations; done += modelRound {
		seed := *modelSeed + uint64(done/modelRound)
		tr := &trial{comparison: c, dir: ".", patience: harness.Patience}
		if !tr.round(seed, min(modelRound, operations-done)) {
			t.Errorf("seed %d, operation %d of its round, after %d in earlier rounds:\n%s", seed, len(tr.steps), done, tr.report())
			c.shrink(tr)
			return
		}
		if (done+modelRound)%(50*modelRound) == 0 {
			t.Logf("%d operations agree", done+modelRound)
		}
	}
	t.Logf("%d of %d operations gave an errno", c.refused, operations)
	if operations >= 400 && c.refused > operations/2 {
		t.Error("most should succeed")
	}
}

// In 1026 and 1505, a rename puts a link on a path that a program has just
// resolved. In 1191, both paths of a rename are wrong.
func TestRoundsThatOnceDisagreed(t *testing.T) {
	c := newComparison(t, harness.Options{Flags: []string{"--posix"}})
	for seed, length := range map[uint64]int{1026: 150, 1191: 210, 1505: 80} {
		if tr := (&trial{comparison: c, dir: ".", patience: harness.Patience}); !tr.round(seed, length) {
			t.Fatalf("seed %d:\n%s", seed, tr.report())
		}
	}
}

func newComparison(t *testing.T, options harness.Options) *comparison {
	options.Nodes = 3
	program := compileActor(t)
	c := &comparison{t: t, Group: harness.Start(t, options)}
	c.plainDir = filepath.Join(c.Dir, "plain")
	must(t, os.Mkdir(c.plainDir, 0o700))
	c.plain = startActor(t, harness.Command(t, program, c.plainDir))
	for _, n := range c.Nodes {
		c.absolute = append(c.absolute, startActor(t, n.Program(program, n.Top())))
		c.relative = append(c.relative, startActor(t, n.Program(program, ".").In(n.Top())))
	}
	return c
}

// trial is a sequence of steps in a directory that starts empty.
type trial struct {
	*comparison
	dir string
	// patience is how long a disk may take to follow the tree.
	patience time.Duration
	steps    []step
	// mismatch is what the last step gave, if that was wrong.
	mismatch string
	// broken says that an actor hung or died.
	broken bool
}

// round reports whether random operations, an audit and the removal of the tree all agree.
func (tr *trial) round(seed uint64, length int) bool {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0))}
	anywhere := func(o operation) bool {
		return tr.take(step{operation: o, node: g.IntN(len(tr.Nodes)), relative: g.IntN(4) == 0})
	}
	for len(tr.steps) < length {
		o := g.next()
		if tr.escapes(o) {
			continue
		}
		if !anywhere(o) {
			return false
		}
		if tr.steps[len(tr.steps)-1].want.errno != 0 {
			tr.refused++
		} else if !o.onlyLooks() {
			g.tree = entriesBelow(tr.plainDir)
		}
	}
	if !tr.audit(g.tree) {
		return false
	}
	for _, e := range slices.Backward(g.tree) {
		o := operation{verb: "unlink", path: e.path}
		if e.kind == fs.ModeDir {
			o.verb = "rmdir"
		}
		if !anywhere(o) {
			return false
		}
	}
	return tr.audit(nil)
}

// audit has every node look at everything. The disk comes first too, since looking may tidy it.
func (tr *trial) audit(tree []entry) bool {
	verbs := map[fs.FileMode]string{0: "read", fs.ModeDir: "list", fs.ModeSymlink: "readlink"}
	disk := operation{verb: "disk", path: "."}
	looks := []operation{disk}
	for _, e := range append([]entry{{".", fs.ModeDir}}, tree...) {
		looks = append(looks, operation{verb: "lstat", path: e.path}, operation{verb: verbs[e.kind], path: e.path})
	}
	for node := range tr.Nodes {
		for _, o := range append(looks, disk) {
			if !tr.take(step{operation: o, node: node}) {
				return false
			}
		}
	}
	return true
}

// take reports whether a step gives the same on its node as in the plain directory.
func (tr *trial) take(s step) bool {
	if s.verb == "disk" {
		tr.steps = append(tr.steps, s)
		tr.mismatch = tr.leftovers(tr.Nodes[s.node])
		return tr.mismatch == ""
	}
	o := s.operation
	o.path = path.Join(tr.dir, o.path)
	if o.hasTwoPaths() {
		o.other = path.Join(tr.dir, o.other)
	}
	a := tr.absolute[s.node]
	if s.relative {
		a = tr.relative[s.node]
	}
	s.want = tr.plain.do(o)
	tr.steps = append(tr.steps, s)
	if got, err := a.try(o); err != nil {
		tr.mismatch, tr.broken = err.Error(), true
	} else if got != s.want && !tr.countsPrivateDir(s, o.path, got) {
		tr.mismatch = fmt.Sprintf("%v\n%s", got, a.complaints())
	}
	return tr.mismatch == ""
}

// countsPrivateDir reports whether the top directory has one link more only for .dyad-local, as the manual says.
func (tr *trial) countsPrivateDir(s step, name string, got answer) bool {
	var st, top unix.Stat_t
	return unix.Stat(tr.plainDir+"/"+name, &st) == nil && unix.Stat(tr.plainDir, &top) == nil && st.Ino == top.Ino &&
		unix.Access(tr.Nodes[s.node].Producer+"/.dyad-local", unix.F_OK) == nil &&
		s.want.text == fmt.Sprintf("directory with %d links", top.Nlink) && got.text == fmt.Sprintf("directory with %d links", top.Nlink+1)
}

// escapes reports whether an operation would follow a link out of the
// directory, as one with ".." may once it has been moved.
func (tr *trial) escapes(o operation) bool {
	root, err := os.Open(filepath.Join(tr.plainDir, tr.dir))
	must(tr.t, err)
	defer root.Close()
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH}
	if o.hasTwoPaths() || slices.Contains([]string{"lstat", "readlink", "unlink", "rmdir"}, o.verb) {
		how.Flags |= unix.O_NOFOLLOW
	}
	leaves := func(name string) bool {
		for {
			fd, err := unix.Openat2(int(root.Fd()), name, &how)
			switch {
			case err == nil:
				_ = unix.Close(fd)
			case errors.Is(err, unix.EAGAIN): // something was renamed, anywhere on the machine
				continue
			case errors.Is(err, unix.ENOSYS):
				tr.t.Skip("this needs openat2, of Linux 5.6")
			}
			return errors.Is(err, unix.EXDEV)
		}
	}
	return leaves(o.path) || o.hasTwoPaths() && leaves(o.other)
}

// leftovers waits for a node's disk to hold nothing that the tree lacks, or says what it keeps.
func (tr *trial) leftovers(n *harness.Node) string {
	tree := entriesBelow(filepath.Join(tr.plainDir, tr.dir))
	for began := time.Now(); ; time.Sleep(5 * time.Millisecond) {
		var extra []string
		for _, e := range entriesBelow(filepath.Join(n.Producer, tr.dir)) {
			if !slices.Contains(tree, e) && !strings.Contains("/"+e.path, "/.dyad-") {
				extra = append(extra, e.kind.String()[:1]+" "+e.path)
			}
		}
		if extra == nil {
			return ""
		} else if time.Since(began) > tr.patience {
			return fmt.Sprintf("a disk that keeps %q\n", extra)
		}
	}
}

// entriesBelow reads the disk itself, parents first. It passes over what goes meanwhile.
func entriesBelow(dir string) (entries []entry) {
	_ = filepath.WalkDir(dir, func(name string, d fs.DirEntry, err error) error {
		if err == nil && name != dir {
			entries = append(entries, entry{name[len(dir)+1:], d.Type()})
		}
		return nil
	})
	return entries
}
