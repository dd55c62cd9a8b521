package store

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"dyad/internal/failure"
)

// This file makes room for a file that is arriving.

// room is what a file that is arriving takes of the service's capacity and a program's own.
type room struct {
	cache *cache
	own   *budget
	size  int64
	// exempt is for a replica, which no capacity covers.
	exempt bool
}

func (f File) newRoom(capacity int64) room {
	c := &f.Dir.store.cache
	return room{cache: c, own: c.useBudget(capacity), exempt: f.Dir.HoldsReplicas()}
}

func (r *room) budgets(yield func(*budget) bool) {
	for _, b := range [...]*budget{r.own, &r.cache.whole} {
		if b != nil && b.capacity > 0 && !r.exempt && !yield(b) {
			return
		}
	}
}

// grow evicts to make room for more bytes.
func (r *room) grow(more int64) error {
	for b := range r.budgets {
		if r.size+more > b.capacity {
			return failure.New(unix.ENOSPC, "its %d bytes exceed the capacity of %d: raise --capacity or DYAD_CACHE_CAPACITY, or read it in ranges",
				r.size+more, b.capacity)
		}
	}
	r.size += more
	for b := range r.budgets {
		r.cache.reserve(b, more)
	}
	return nil
}

// release does nothing the second time, or to the zero room.
func (r *room) release() {
	if r.cache == nil {
		return
	}
	for b := range r.budgets {
		r.cache.reserve(b, -r.size)
	}
	if r.own != nil {
		r.cache.doneWith(r.own)
	}
	*r = room{}
}

// WithRoom runs bring, which puts size bytes under the name, within the
// service's capacity and a program's own. If the disk fills, it evicts and tries again.
func (f File) WithRoom(size, capacity int64, bring func() error) error {
	r := f.newRoom(capacity)
	defer r.release()
	if err := r.grow(size); err != nil {
		return err
	}
	err := bring()
	for (errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT)) && r.cache.freeDisk(f.Dir, size) {
		err = bring()
	}
	if err == nil && r.own != nil {
		r.cache.charge(f, r.own)
	}
	return err
}

// freeDisk evicts from the file system of a directory, if that can make room.
func (c *cache) freeDisk(d *Dir, size int64) bool {
	var root unix.Stat_t
	free, err := d.FreeBytes()
	if err != nil || unix.Stat(d.Root, &root) != nil {
		return false
	}
	short := size - free
	c.evicting.Lock()
	defer c.evicting.Unlock()
	if short > c.store.CachedBytes() {
		return false
	}
	// Other writers, or a quota, may be what left too little.
	if short <= 0 {
		short = size
	}
	return c.evict(max(short, 1), new([]victim), func() []victim {
		return c.copiesOf(slices.DeleteFunc(c.store.Dirs(), func(other *Dir) bool {
			var st unix.Stat_t
			return unix.Stat(other.Root, &st) != nil || st.Dev != root.Dev
		}))
	}) > 0
}

// FreeBytes is the room on the directory's file system.
func (d *Dir) FreeBytes() (int64, error) {
	var fs unix.Statfs_t
	err := unix.Statfs(d.Root, &fs)
	return int64(fs.Bavail) * fs.Bsize, err
}
