package service

import (
	"io/fs"
	"maps"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"dyad/internal/disk"
	"dyad/internal/local"
	"dyad/internal/mirror"
)

// list sends what a directory holds besides what is on this node's disk, and
// which of that must not show.
func (c call) list(t target, flags local.Flags) error {
	if err := c.awaitListing(t, flags); err != nil {
		return err
	}
	f, err := c.resolve(t, query{synced: true})
	switch {
	case err != nil:
		return err
	case f.absent:
		return errAbsent
	case f.remote:
		return errNotDir
	}
	var frames [][]byte
	add := func(kind byte, base string) {
		if n := len(frames); n == 0 || len(frames[n-1]) > 60<<10 {
			frames = append(frames, nil)
		}
		last := &frames[len(frames)-1]
		*last = append(append(append(*last, kind), base...), 0)
	}
	c.eachChild(t, func(base string, kind byte, _ int64) { add(kind, base) })
	for _, base := range c.hidden(t) {
		add(local.Hidden, base)
	}
	for _, frame := range frames {
		if err := c.session.sendData(frame); err != nil {
			return err
		}
	}
	return nil
}

// awaitListing brings the mirror up to date, in an --in directory once it is sealed.
func (c call) awaitListing(t target, flags local.Flags) error {
	waits := t.role == roleInput && !flags.Has(local.NoWait) && !c.neverAwaits(t.name)
	return c.await(t, true, func() error {
		if waits && !c.space.Gate(t.name).Closed() && !c.originHasDir(t.name) {
			return errUnsealed
		}
		if err := c.sync(); err != nil || !waits {
			return err
		}
		switch gate := c.space.Gate(t.name); {
		case gate.Failure != "":
			return taskFailure(gate)
		case !gate.Sealed && !c.originHasDir(t.name):
			return errUnsealed
		}
		return nil
	})
}

var errUnsealed = &blocked{reason: "it is not sealed, which takes the end of its `dyad run --out` task, or `dyad seal`"}

// eachChild visits what is published in a directory, then what only the origin has.
func (c call) eachChild(t target, visit func(base string, kind byte, size int64)) {
	c.space.Children(t.name, func(base string, item mirror.Item) {
		visit(base, [...]byte{0: unix.DT_DIR, mirror.File: unix.DT_REG, mirror.Link: unix.DT_LNK}[item.Kind], item.Size)
	})
	if c.Origin == "" {
		return
	}
	entries, _ := os.ReadDir(c.originPath(t.name))
	for _, entry := range entries {
		name := t.below(entry.Name()).name
		if _, published := c.space.Lookup(name); published || c.space.IsDir(name) || !mirror.ValidName(name) {
			continue
		}
		kind := entry.Type()
		if kind == fs.ModeSymlink {
			if info, err := os.Stat(c.originPath(name)); err == nil {
				kind = info.Mode().Type()
			}
		}
		if kind.IsDir() {
			visit(entry.Name(), unix.DT_DIR, 0)
		} else if kind.IsRegular() {
			visit(entry.Name(), unix.DT_REG, 0)
		}
	}
}

// hidden lists the files on disk that do not exist for the program: copies
// of names that are not published, and for a consumer, other programs' drafts.
func (c call) hidden(t target) (bases []string) {
	st := t.store
	st.mu.Lock()
	names := slices.Collect(maps.Keys(st.orphans))
	if t.role >= roleConsumer {
		names = slices.AppendSeq(names, maps.Keys(st.drafts))
	}
	st.mu.Unlock()
	for _, name := range names {
		_, published := c.space.Lookup(name)
		if dir, base := mirror.Split(name); published {
			st.mu.Lock()
			delete(st.orphans, name)
			st.mu.Unlock()
		} else if dir == t.name && !c.atOrigin(name) {
			if p := c.inspect(t.below(base)).presence; p == copied || (p == writing || p == unfinished) && t.role >= roleConsumer {
				bases = append(bases, base)
			}
		}
	}
	return bases
}

func (p *program) atOrigin(name string) bool {
	if p.Origin == "" {
		return false
	}
	stamp, _ := disk.Stat(p.originPath(name))
	return stamp.Exists()
}
