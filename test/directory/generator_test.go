package directory

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
)

const (
	// crowded is the number of entries at which a tree stops growing.
	crowded = 30
	// deepest is the depth of new names. Renames carry trees deeper.
	deepest = 3
)

// entry is a name in a tree, and its type.
type entry struct {
	path string
	kind fs.FileMode
}

// generator makes up operations, most of which suit the tree as it is.
type generator struct {
	*rand.Rand
	tree   []entry
	writes int
}

func (g *generator) component() string { return pick(g.Rand, "a", "b", "c", "d", "e") }

// blind is a path that takes no account of what exists.
func (g *generator) blind() string {
	name := g.component()
	for range g.IntN(deepest) {
		name += "/" + g.component()
	}
	return name
}

// existing is mostly an entry of one of the kinds, and otherwise asks for an error.
func (g *generator) existing(kinds ...fs.FileMode) string {
	suitable := g.tree
	switch g.IntN(20) {
	case 0:
		return g.blind()
	case 1:
	default:
		suitable = slices.DeleteFunc(slices.Clone(g.tree), func(e entry) bool { return !slices.Contains(kinds, e.kind) })
	}
	if len(suitable) == 0 {
		return g.blind()
	}
	e := pick(g.Rand, suitable...)
	if e.kind == fs.ModeSymlink && g.IntN(4) == 0 {
		return e.path + "/" + g.component()
	}
	return e.path
}

func (g *generator) anything() string { return g.existing(0, fs.ModeDir, fs.ModeSymlink) }

func (g *generator) file() string {
	if g.IntN(8) == 0 {
		return g.existing(0, fs.ModeSymlink)
	}
	return g.existing(0)
}

// fresh is mostly an absent name in a directory that exists.
func (g *generator) fresh() string {
	parents := []string{"."}
	for _, e := range g.tree {
		if e.kind == fs.ModeDir && strings.Count(e.path, "/") < deepest-1 || e.kind == fs.ModeSymlink && g.IntN(8) == 0 {
			parents = append(parents, e.path)
		}
	}
	name := g.blind()
	for range g.IntN(12) {
		name = path.Join(pick(g.Rand, parents...), g.component())
		if !slices.ContainsFunc(g.tree, func(e entry) bool { return e.path == name }) {
			break
		}
	}
	return name
}

// emptyDirectory is mostly what it says.
func (g *generator) emptyDirectory() string {
	name := g.existing(fs.ModeDir)
	for range 3 {
		if slices.ContainsFunc(g.tree, func(e entry) bool { return path.Dir(e.path) == name }) {
			name = g.existing(fs.ModeDir)
		}
	}
	return name
}

// write has bytes of its own. Files stay small because they are truncated as often as they grow.
func (g *generator) write(verb, name string) operation {
	g.writes++
	o := operation{verb: verb, path: name, other: fmt.Sprintf("%03d,", g.writes), number: 1 + g.IntN(3)}
	switch n := g.IntN(200); {
	case n == 0:
		o.number = 300_000 // more than one block of a transfer
	case n < 10:
		o.number = g.IntN(20_000)
	case n < 25:
		o.number = 0
	}
	if verb == "patch" {
		o.offset = g.IntN(pick(g.Rand, 1, 8, 8, 5000))
	}
	return o
}

// target is the text of a link at name.
func (g *generator) target(name string) string {
	to := pick(g.Rand, g.anything(), g.anything(), g.fresh())
	if below, ok := strings.CutPrefix(to, path.Dir(name)+"/"); ok {
		return below
	}
	return strings.Repeat("../", strings.Count(name, "/")) + to
}

func (g *generator) next() operation {
	switch n := g.IntN(100); {
	case n < 30:
		return g.look()
	case n < 48:
		return g.change()
	case n < 64:
		return g.move()
	case g.IntN(crowded) < len(g.tree)*len(g.tree)/crowded:
		return g.remove()
	}
	return g.add()
}

func (g *generator) look() operation {
	switch g.IntN(10) {
	case 0:
		return operation{verb: "readlink", path: g.existing(fs.ModeSymlink)}
	case 1, 2, 3:
		return operation{verb: pick(g.Rand, "stat", "lstat"), path: pick(g.Rand, g.anything(), g.anything(), g.anything(), ".", g.fresh())}
	case 4, 5:
		return operation{verb: "list", path: pick(g.Rand, g.existing(fs.ModeDir), g.existing(fs.ModeDir, fs.ModeSymlink), ".")}
	}
	return operation{verb: "read", path: g.file()}
}

func (g *generator) change() operation {
	if g.IntN(6) == 0 {
		return operation{verb: "chmod", path: g.anything(), number: 0o700 | g.IntN(0o100)}
	}
	return g.write(pick(g.Rand, "write", "rewrite", "append", "extend", "patch"), g.file())
}

func (g *generator) move() operation {
	switch g.IntN(8) {
	case 0:
		return operation{verb: "exchange", path: g.anything(), other: g.anything()}
	case 1:
		return operation{verb: "noreplace", path: g.anything(), other: pick(g.Rand, g.fresh(), g.fresh(), g.anything())}
	case 2, 3:
		return operation{verb: "rename", path: g.file(), other: g.file()}
	case 4:
		return operation{verb: "rename", path: g.existing(fs.ModeDir), other: pick(g.Rand, g.fresh(), g.emptyDirectory())}
	}
	return operation{verb: "rename", path: g.anything(), other: g.fresh()}
}

func (g *generator) remove() operation {
	if g.IntN(3) == 0 {
		return operation{verb: "rmdir", path: g.emptyDirectory()}
	}
	return operation{verb: "unlink", path: g.existing(0, fs.ModeSymlink)}
}

func (g *generator) add() operation {
	name := g.fresh()
	switch g.IntN(10) {
	case 0:
		return operation{verb: "symlink", path: name, other: g.target(name)}
	case 1:
		return operation{verb: "link", path: g.file(), other: name}
	case 2, 3, 4:
		return operation{verb: "mkdir", path: name}
	}
	return g.write(pick(g.Rand, "create", "create", "write", "append"), name)
}
