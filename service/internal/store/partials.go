package store

// This file has a node's set of partial copies.

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"dyad/internal/checksum"
	"dyad/internal/mirror"
)

// maxPartials bounds their descriptors, as does an eighth of the service's limit.
const maxPartials = 4096

type partials struct {
	// bytes is the size of all their blocks.
	bytes, count atomic.Int64

	mu sync.Mutex
	// byFile holds those of a name's last two versions, the newer last.
	byFile map[File][]*Partial
}

func (x *partials) of(f File) []*Partial {
	if x.count.Load() == 0 {
		return nil
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.byFile[f]
}

func (x *partials) all() []*Partial {
	x.mu.Lock()
	defer x.mu.Unlock()
	return slices.Concat(slices.Collect(maps.Values(x.byFile))...)
}

// remove reports whether the Partial was still in the set, and so is the caller's to end.
func (x *partials) remove(p *Partial) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	old := x.byFile[p.File]
	rest := slices.DeleteFunc(slices.Clone(old), func(other *Partial) bool { return other == p })
	if x.byFile[p.File] = rest; len(rest) == 0 {
		delete(x.byFile, p.File)
	}
	if len(rest) == len(old) {
		return false
	}
	x.count.Add(-1)
	p.Dir.Release()
	return true
}

func (x *partials) discard(some ...*Partial) {
	for _, p := range some {
		if x.remove(p) {
			p.discard()
		}
	}
}

// Partial returns the partial copy that has an ID, or nil.
func (f File) Partial(id uint64) *Partial {
	for _, p := range f.Dir.store.partials.of(f) {
		if p.ID == id {
			return p
		}
	}
	return nil
}

// BeginPartial returns the partial copy of a version, which it makes if there is
// none, or nil if the file system cannot hold one.
func (f File) BeginPartial(e mirror.Entry, id uint64, list checksum.List) *Partial {
	x := &f.Dir.store.partials
	p, err := f.newPartial(e, id, list)
	if err != nil {
		return nil
	}
	p.lastUse = f.Dir.store.cache.uses.Add(1)
	x.mu.Lock()
	earlier := x.byFile[f]
	if i := slices.IndexFunc(earlier, func(other *Partial) bool { return other.ID == id }); i >= 0 {
		x.mu.Unlock()
		p.discard()
		return earlier[i]
	} else if x.byFile == nil {
		x.byFile = map[File][]*Partial{}
	}
	x.byFile[f] = append(slices.Clip(earlier), p)
	f.Dir.Retain()
	count := x.count.Add(1)
	x.mu.Unlock()

	x.discard(earlier[:max(0, len(earlier)-1)]...)
	var files unix.Rlimit
	if _ = unix.Getrlimit(unix.RLIMIT_NOFILE, &files); count > int64(min(maxPartials, files.Cur/8)) {
		x.discard(slices.MinFunc(append(x.all(), p), func(a, b *Partial) int { return cmp.Compare(a.usedAt(), b.usedAt()) }))
	}
	return p
}

func (p *Partial) usedAt() uint64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.lastUse
}

// FindPartial returns a partial copy, in any directory, of a version that another node names.
func (sp *Space) FindPartial(name string, version uint64) *Partial {
	if sp.store.partials.count.Load() == 0 {
		return nil
	}
	for _, d := range sp.allDirs() {
		for _, p := range sp.store.partials.of(d.File(name)) {
			if p.ID == version || p.Entry.Version == version {
				return p
			}
		}
	}
	return nil
}

// dropPartials frees those of a name or, with below, of a whole tree.
func (sp *Space) dropPartials(name string, below bool) {
	x := &sp.store.partials
	if x.count.Load() == 0 {
		return
	} else if !below {
		for _, d := range sp.allDirs() {
			x.discard(x.of(d.File(name))...)
		}
		return
	}
	x.discard(slices.DeleteFunc(x.all(), func(p *Partial) bool {
		_, inside := mirror.Below(name, p.Name)
		return !inside || p.Dir.Space != sp
	})...)
}

// TakePartial has the next Stage start from the name's newest partial copy, unless
// blocks have come early. The name's others go, since a whole copy is on its way.
func (t *Transfer) TakePartial() {
	x := &t.Dir.store.partials
	all := x.of(t.File)
	if n := len(all); n > 0 && t.early < 0 && all[n-1].List.Size > 0 && all[n-1].linkable && x.remove(all[n-1]) {
		t.early, t.have = all[n-1].end()
		// This ends the loans of it, and takes off what evictions have added.
		if unix.Ftruncate(t.early, t.have.Size) != nil {
			unix.Close(t.early)
			t.early, t.have = -1, checksum.List{}
		}
	}
	x.discard(all...)
}

// countBlock adds a block's size to the budgets, or with a negative size takes it off.
func (c *cache) countBlock(b *block, size int64) {
	c.store.partials.bytes.Add(size)
	if b.budget != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		b.budget.bytes += size
		c.dropIfUnused(b.budget)
	}
}

// blocksOf returns the blocks that pass a test, as victims.
func (c *cache) blocksOf(test func(*Partial, *block) bool) (victims []victim) {
	for _, p := range c.store.partials.all() {
		p.mu.Lock()
		for index, b := range p.blocks {
			if test(p, b) {
				victims = append(victims, victim{used: b.used, partial: p, block: index})
			}
		}
		p.mu.Unlock()
	}
	return victims
}
