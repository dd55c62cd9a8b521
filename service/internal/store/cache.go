package store

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/ledger"
)

// cache bounds the copies on this node, and evicts the least recently used.
//
// The service's capacity covers every copy. A program's own capacity covers
// only the copies that programs with that same capacity have fetched, so that
// it costs no other program anything.
type cache struct {
	store *Store
	// uses numbers the uses of copies, to order them.
	uses atomic.Uint64
	// charged is the length of charges.
	charged atomic.Int64

	// evicting guards whole, and the reserved and victims of every budget.
	evicting sync.Mutex
	whole    budget

	mu      sync.Mutex
	budgets map[int64]*budget // by capacity
	charges map[File]charge
	pins    map[File]int
}

// budget is a set of copies that share a capacity.
type budget struct {
	capacity int64
	// reserved is the size of the fetches under way.
	reserved int64
	// victims are the oldest copies at the last look, oldest last. Keeping a
	// list of all copies in order would cost memory for each.
	victims []victim

	// These two are for a program's budget, under cache.mu.
	bytes int64
	users int
}

type charge struct {
	budget  *budget
	version uint64
	size    int64
}

// victim is a whole copy, or a block of a partial one.
type victim struct {
	dir     *Dir
	name    string
	used    uint64
	partial *Partial
	block   int64
}

func (c *cache) init(s *Store) {
	c.store, c.whole.capacity = s, s.Capacity
	c.budgets, c.charges, c.pins = map[int64]*budget{}, map[File]charge{}, map[File]int{}
}

// useBudget returns the budget of a program's capacity, or nil if the service's
// own is no larger. The caller ends with doneWith.
func (c *cache) useBudget(capacity int64) *budget {
	if capacity == 0 || c.whole.capacity > 0 && c.whole.capacity <= capacity {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.budgets[capacity] == nil {
		c.budgets[capacity] = &budget{capacity: capacity}
	}
	c.budgets[capacity].users++
	return c.budgets[capacity]
}

func (c *cache) doneWith(b *budget) {
	c.mu.Lock()
	defer c.mu.Unlock()
	b.users--
	c.dropIfUnused(b)
}

func (c *cache) dropIfUnused(b *budget) {
	if b.users == 0 && b.bytes == 0 {
		delete(c.budgets, b.capacity)
	}
}

// charge counts a copy that has just arrived against a program's budget.
func (c *cache) charge(f File, b *budget) {
	l := f.Lock()
	defer l.Unlock()
	r := l.Record()
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, charged := c.charges[f]; !charged && r.Cached() && r.Size > 0 {
		c.charges[f] = charge{b, r.Version, r.Size}
		b.bytes += r.Size
		c.charged.Add(1)
	}
}

// recordChanged takes back the charge for a copy that is one no longer.
func (c *cache) recordChanged(f File, r ledger.Record) {
	if c.charged.Load() == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if old, charged := c.charges[f]; charged && (!r.Cached() || r.Version != old.version) {
		delete(c.charges, f)
		old.budget.bytes -= old.size
		c.charged.Add(-1)
		c.dropIfUnused(old.budget)
	}
}

// Pin keeps a file from eviction while a program is about to open it. The zero
// Pin keeps nothing.
type Pin struct{ file File }

// Set pins a file for a program with a capacity of its own, or zero, unless
// another is pinned already.
func (p *Pin) Set(f File, capacity int64) {
	c := &f.Dir.store.cache
	if p.file.Dir != nil || capacity == 0 && c.whole.capacity == 0 && c.charged.Load() == 0 {
		return
	}
	p.file = f
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pins[f]++
}

// Clear undoes Set, and evicts if the file had kept the cache over a capacity.
func (p *Pin) Clear() {
	f := p.file
	if f.Dir == nil {
		return
	}
	p.file = File{}
	c := &f.Dir.store.cache
	c.mu.Lock()
	c.pins[f]--
	if c.pins[f] == 0 {
		delete(c.pins, f)
	}
	own := c.charges[f].budget
	c.mu.Unlock()
	for _, b := range []*budget{own, &c.whole} {
		if b != nil && b.capacity > 0 && c.used(b) > b.capacity {
			c.reserve(b, 0)
		}
	}
}

// Touch notes that a copy has been used.
func (f File) Touch() {
	use := f.Dir.store.cache.uses.Add(1)
	f.Dir.table.Amend(f.Name, func(r *ledger.Record) {
		if r.Cached() && !r.HasDraft() {
			r.Holder = use
		}
	})
}

func (c *cache) used(b *budget) int64 {
	if b == &c.whole {
		return c.store.CachedBytes()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return b.bytes
}

// reserve makes room for size more bytes, or gives it back if size is negative.
func (c *cache) reserve(b *budget, size int64) {
	c.evicting.Lock()
	defer c.evicting.Unlock()
	b.reserved += size
	if size >= 0 {
		c.evict(c.used(b)+b.reserved-b.capacity, &b.victims, func() []victim { return c.copiesIn(b) })
	}
}

// evict removes victims until it has freed enough. When it runs out of them,
// it looks once for more.
func (c *cache) evict(enough int64, victims *[]victim, look func() []victim) (freed int64) {
	for looked := false; freed < enough && (len(*victims) > 0 || !looked); {
		if len(*victims) == 0 {
			*victims, looked = look(), true
			slices.SortFunc(*victims, func(a, b victim) int { return cmp.Compare(b.used, a.used) })
			continue
		}
		last := len(*victims) - 1
		freed += c.remove((*victims)[last])
		*victims = (*victims)[:last]
	}
	return freed
}

func (c *cache) copiesIn(b *budget) (victims []victim) {
	if b == &c.whole {
		return c.copiesOf(c.store.Dirs())
	}
	c.mu.Lock()
	for f, charge := range c.charges {
		if charge.budget == b {
			victims = append(victims, victim{dir: f.Dir, name: f.Name})
		}
	}
	c.mu.Unlock()
	for i, v := range victims {
		victims[i].used = v.dir.table.Get(v.name).Holder
	}
	return append(victims, c.blocksOf(func(_ *Partial, each *block) bool { return each.budget == b })...)
}

func (c *cache) copiesOf(dirs []*Dir) (victims []victim) {
	victims = c.blocksOf(func(p *Partial, _ *block) bool { return slices.Contains(dirs, p.Dir) })
	for _, d := range dirs {
		if d.HoldsReplicas() {
			continue
		}
		d.table.Select(func(name string, r *ledger.Record) bool {
			if r.Cached() && r.Size > 0 {
				victims = append(victims, victim{dir: d, name: name, used: r.Holder})
			}
			return false
		})
	}
	return victims
}

// remove evicts a copy, unless it has been used since it was chosen, and
// returns the room that this makes.
func (c *cache) remove(v victim) int64 {
	if v.partial != nil {
		return v.partial.evict(v.block, v.used)
	}
	l := v.dir.File(v.name).Lock()
	defer l.Unlock()
	c.mu.Lock()
	pinned := c.pins[l.File] > 0
	c.mu.Unlock()
	r := l.Record()
	if pinned || !r.Cached() || r.Holder != v.used || l.Draft() != nil {
		return 0
	}
	switch stamp, err := disk.Lstat(l.Path); {
	case err != nil && !failure.IsAbsent(err):
		return 0
	case err != nil && r.State == ledger.Copy:
		// A program may be about to report its rename, which withdraws the version.
		l.putOrLog(ledger.Record{State: r.State, Version: r.Version})
	case !r.Matches(stamp):
		// It has become the user's own.
		l.putOrLog(ledger.Record{Version: r.Version, Flags: r.Flags & ledger.Edited})
	case r.Flags&ledger.Edited != 0 && disk.HasWriter(l.Path) || disk.Remove(l.Path) != nil:
		return 0
	default:
		l.putOrLog(ledger.Record{})
		c.store.Metrics.Evictions.Add(1)
	}
	return r.Size
}
