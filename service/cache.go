package service

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"dyad/internal/disk"
	"dyad/internal/ledger"
)

// cache bounds the copies on this node, evicting the least recently used.
type cache struct {
	svc      *Service
	capacity atomic.Int64

	mu sync.Mutex
	// reserved is the size of the fetches under way.
	reserved int64
	// victims are the oldest copies at the last look, oldest last. Keeping a
	// list of all copies in order would cost memory for each.
	victims []victim

	pinning sync.Mutex
	pins    map[place]int
}

type victim struct {
	place
	used uint64
}

// pin keeps a file from eviction while a program is about to open it.
type pin = place

func (c *cache) init(s *Service) {
	c.svc, c.pins = s, map[place]int{}
	c.capacity.Store(s.Capacity)
}

func (c *cache) pin(holder **pin, t target) {
	if c.capacity.Load() == 0 || *holder != nil {
		return
	}
	*holder = &pin{t.store, t.name}
	c.pinning.Lock()
	defer c.pinning.Unlock()
	c.pins[**holder]++
}

func (c *cache) unpin(holder **pin) {
	if *holder == nil {
		return
	}
	c.pinning.Lock()
	if c.pins[**holder]--; c.pins[**holder] == 0 {
		delete(c.pins, **holder)
	}
	c.pinning.Unlock()
	*holder = nil
	// Pinned copies may have kept the cache over its capacity.
	if c.svc.ledger.CachedBytes() > c.capacity.Load() {
		c.reserve(0)
	}
}

func (c *cache) touch(st *store, name string, r ledger.Record) {
	if r.Cached() {
		st.Amend(name, func(r *ledger.Record) {
			if r.Flags&(ledger.Begun|ledger.Held) == 0 {
				r.Holder = uint64(time.Now().UnixNano())
			}
		})
	}
}

// reserve makes room for size more bytes, or gives it back if size is negative.
func (c *cache) reserve(size int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.reserved += size; size >= 0 {
		c.evict(c.svc.ledger.CachedBytes()+c.reserved-c.capacity.Load(), nil)
	}
}

// evict removes copies until it has freed enough, from stores that pass.
func (c *cache) evict(enough int64, from func(*store) bool) (freed int64) {
	if from != nil {
		c.victims = nil
		defer func() { c.victims = nil }()
	}
	for looked := false; freed < enough; {
		if len(c.victims) == 0 {
			if looked {
				break
			}
			c.victims, looked = c.oldest(from), true
			continue
		}
		next := c.victims[len(c.victims)-1]
		c.victims = c.victims[:len(c.victims)-1]
		freed += c.remove(next)
	}
	return freed
}

func (c *cache) oldest(from func(*store) bool) (victims []victim) {
	for _, st := range c.svc.allStores() {
		if from == nil || from(st) {
			st.Select(func(name string, r *ledger.Record) bool {
				if r.Cached() && r.Size > 0 {
					victims = append(victims, victim{place{st, name}, r.Holder})
				}
				return false
			})
		}
	}
	slices.SortFunc(victims, func(a, b victim) int { return cmp.Compare(b.used, a.used) })
	return victims
}

func (c *cache) remove(v victim) int64 {
	v.lock(v.name)
	defer v.unlock(v.name)
	c.pinning.Lock()
	pinned := c.pins[v.place] > 0
	c.pinning.Unlock()
	r := v.Get(v.name)
	if pinned || !r.Cached() || r.Holder != v.used || v.draft(v.name) != nil {
		return 0
	}
	path := v.path(v.name)
	if stamp, _ := disk.Lstat(path); !stamp.Exists() && r.State == ledger.Copy {
		// A program may be about to report its rename, which withdraws the version.
		v.put(v.name, ledger.Record{State: r.State, Version: r.Version})
		return r.Size
	} else if !r.Matches(stamp) {
		// It has become the user's own.
		v.put(v.name, ledger.Record{Version: r.Version, Flags: r.Flags & ledger.Edited})
		return r.Size
	}
	if r.Flags&ledger.Edited != 0 && disk.HasWriter(path) || disk.Remove(path) != nil {
		return 0
	}
	v.put(v.name, ledger.Record{})
	c.svc.metrics.evictions.Add(1)
	return r.Size
}

// withRoom runs store, which brings size bytes here, within the capacity. If
// the disk fills, it evicts and tries again.
func (c call) withRoom(t target, size int64, store func() error) error {
	cache := &c.svc.cache
	if capacity := cache.capacity.Load(); capacity > 0 {
		if size > capacity {
			return fail(unix.ENOSPC, "its %d bytes exceed the capacity of %d: raise --capacity, or read it in ranges", size, capacity)
		}
		cache.reserve(size)
		defer cache.reserve(-size)
	}
	for {
		err := store()
		if !errors.Is(err, unix.ENOSPC) && !errors.Is(err, unix.EDQUOT) || !cache.freeDisk(t.store, size) {
			return err
		}
	}
}

// freeDisk evicts from the file system of a store, if that can make room.
func (c *cache) freeDisk(st *store, size int64) bool {
	var here unix.Statfs_t
	var root unix.Stat_t
	if unix.Statfs(st.Root, &here) != nil || unix.Stat(st.Root, &root) != nil {
		return false
	}
	short := size - int64(here.Bavail)*here.Bsize
	c.mu.Lock()
	defer c.mu.Unlock()
	if short > c.svc.ledger.CachedBytes() {
		return false
	}
	// Other writers, or a quota, may be what left too little.
	if short <= 0 {
		short = size
	}
	return c.evict(max(short, 1), func(other *store) bool {
		var st unix.Stat_t
		return unix.Stat(other.Root, &st) == nil && st.Dev == root.Dev
	}) > 0
}
