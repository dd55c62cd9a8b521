package node

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"dyad/catalog"
	"dyad/internal/failure"
	"dyad/internal/local"
	"dyad/internal/mirror"
	"dyad/internal/settings"
	"dyad/service/internal/writers"
)

// neverAwaited are names that programs probe for, and that mostly never come.
var neverAwaited = []string{"__pycache__", "*.lock", "*-journal", "*-wal", ".ncrc", ".daprc", ".dodsrc", ".Renviron*", ".Rprofile", "ucx.conf", "linux-vdso*.so.1"}

// role is a row of the table of waits in docs/files.md. Each waits in the
// cases of the one before it, and one more.
type role uint8

const (
	roleProducer role = iota
	roleBoth
	roleConsumer
	roleInput
)

// target is a path in a managed directory, and what it is to the program.
type target struct {
	writers.Place
	role role
}

// target finds the directory that a path lies in; of two, the inner one. For a
// path that is not managed, the call that the program makes itself gives the answer.
func (p *program) target(file string) (t target, managed bool) {
	t.Path = file
	produced, inProducer := settings.Below(p.Producer, file)
	consumed, inConsumer := settings.Below(p.Consumer, file)
	switch {
	case inProducer && p.Producer == p.Consumer:
		t.Dir, t.Name, t.role, t.Publishes = p.producer, produced, roleBoth, true
	case inProducer && (!inConsumer || len(p.Producer) > len(p.Consumer)):
		t.Dir, t.Name, t.role, t.Publishes = p.producer, produced, roleProducer, true
	case inConsumer:
		t.Dir, t.Name, t.role = p.consumer, consumed, roleConsumer
	default:
		return t, false
	}
	in, out := innermost(p.In, file), innermost(p.Out, file)
	t.Publishes = t.Publishes || out > 0
	if in > out {
		t.role = roleInput
	} else if out > 0 {
		t.role = roleProducer
	}
	return t, mirror.ValidName(t.Name) || t.Name == "" && file == t.Dir.Root
}

// mustManage is target for a call that has no meaning on another path.
func (p *program) mustManage(file string) (target, error) {
	t, managed := p.target(file)
	switch {
	case managed:
		return t, nil
	case t.Dir == nil:
		dirs := slices.Compact(slices.DeleteFunc([]string{p.Producer, p.Consumer}, func(dir string) bool { return dir == "" }))
		return t, failure.New(unix.EINVAL, "not in a managed directory (%s): set DYAD_PATH_PRODUCER or DYAD_PATH_CONSUMER to one that holds it",
			cmp.Or(strings.Join(dirs, ", "), "there is none"))
	case len(file) >= unix.PathMax || slices.ContainsFunc(strings.Split(file, "/"), func(part string) bool { return len(part) > unix.NAME_MAX }):
		return t, failure.Plain(unix.ENAMETOOLONG)
	}
	return t, failure.New(unix.EINVAL, "this is not a name that can be published")
}

// Scope returns the namespace and the name that a path stands for. No path stands for all of the namespace.
func (c *Caller) Scope(path string) (namespace, name string, err error) {
	var t target
	if path != "" {
		t, err = c.mustManage(path)
	}
	return cmp.Or(c.Namespace, catalog.DefaultNamespace), t.Name, err
}

// innermost returns the length of the longest of dirs that holds file.
func innermost(dirs []string, file string) (length int) {
	for _, dir := range dirs {
		if _, ok := settings.Below(dir, file); ok {
			length = max(length, len(dir))
		}
	}
	return length
}

// below returns the target of a relative path under t.
func (t target) below(relative string) target {
	if relative != "" {
		t.Name, t.Path = strings.TrimPrefix(t.Name+"/"+relative, "/"), t.Path+"/"+relative
	}
	return t
}

// waits reports whether a call waits, given the first role in which it does.
func (t target) waits(from role, flags local.Flags) bool {
	if flags.Has(local.Wait) {
		return true
	}
	return t.role >= from && !flags.Has(local.NoWait|local.Directory|local.Truncate|local.Exclusive)
}

// neverAwaits is apart from waits, since it is needed only for absent names.
func (p *program) neverAwaits(name string) bool {
	return matchesAny(neverAwaited, name) || matchesAny(p.NoWait, name)
}

// streams reports whether a name is to be read as it is written.
func (p *program) streams(name string) bool {
	return matchesAny(p.Stream, name) && !p.neverAwaits(name)
}

// matchesAny reports whether a pattern matches the name, or a component of it.
func matchesAny(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matches := func(text string) bool {
			ok, _ := path.Match(pattern, text)
			return ok
		}
		for part := range strings.SplitSeq(name, "/") {
			if matches(part) {
				return true
			}
		}
		return matches(name)
	})
}
