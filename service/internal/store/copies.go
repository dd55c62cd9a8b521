package store

// A ledger ends with its group, and a managed directory often does not. So the
// directory has a list of its copies too, lest the next job take them for a
// user's own files and serve them as they are.

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"

	"github.com/zeebo/xxh3"

	"dyad/internal/disk"
	"dyad/internal/ledger"
	"dyad/internal/local"
)

const copiesPrefix = "copies-"

// copyLists holds the list of each directory, which its namespaces share.
type copyLists struct {
	mu     sync.Mutex
	byRoot map[string]*copyList
}

// copyList is a ledger with one table. Each service writes its own, and takes
// over those that it finds.
type copyList struct {
	root, path string
	// users counts the Dirs, under copyLists.mu.
	users int

	mu     sync.RWMutex
	ledger *ledger.Ledger
	// table is nil until the directory has a copy.
	table *ledger.Table
	// found are the copies that were there before this service.
	found []string
}

func (all *copyLists) of(s *Store, root string) *copyList {
	all.mu.Lock()
	defer all.mu.Unlock()
	c := all.byRoot[root]
	if c == nil {
		c = &copyList{root: root, path: fmt.Sprintf("%s/%s/%s%016x", root, local.PrivateDir, copiesPrefix, xxh3.HashString(s.Node+"\x00"+s.LedgerPath))}
		if err := c.takeOver(!s.marks.shared(root)); err != nil {
			s.Log.Warn().Err(err).Str("path", root).Msg("cannot read or write the directory's list of copies")
		}
		if all.byRoot == nil {
			all.byRoot = map[string]*copyList{}
		}
		all.byRoot[root] = c
	}
	c.users++
	return c
}

// release forgets a list that no namespace uses any more.
func (all *copyLists) release(c *copyList) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if c.users--; c.users == 0 {
		c.close()
		delete(all.byRoot, c.root)
	}
}

func (all *copyLists) close() {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, c := range all.byRoot {
		c.close()
	}
}

func (c *copyList) dir() string { return c.root + "/" + local.PrivateDir }

// takeOver reads the lists that are there, and with alone removes the others.
func (c *copyList) takeOver(alone bool) (err error) {
	lists, _ := disk.ReadDir(c.dir())
	kept := map[string]ledger.Record{}
	var read []string
	for _, list := range lists {
		if !strings.HasPrefix(list.Name(), copiesPrefix) || !list.Type().IsRegular() {
			continue
		}
		earlier, _, failed := ledger.Read(c.dir() + "/" + list.Name())
		if err = errors.Join(err, failed); failed != nil {
			continue
		}
		read = append(read, c.dir()+"/"+list.Name())
		earlier.Table("", "").Select(func(name string, r *ledger.Record) bool {
			if stamp, _ := disk.Lstat(c.root + "/" + name); r.Matches(stamp) {
				kept[name] = *r
			}
			return false
		})
	}
	for name := range kept {
		c.found = append(c.found, name)
	}
	if failed := c.fill(kept); failed != nil {
		return errors.Join(err, failed)
	}
	for _, path := range read {
		if path != c.path && alone || path == c.path && len(kept) == 0 {
			_ = disk.Remove(path)
		}
	}
	return err
}

// fill starts the file with some records, unless there are none.
func (c *copyList) fill(records map[string]ledger.Record) (err error) {
	if len(records) == 0 {
		return nil
	}
	if err := disk.MakeDir(c.dir()); err != nil {
		return err
	}
	if c.ledger, _, err = ledger.Open(c.path); err != nil {
		return err
	}
	c.table = c.ledger.Table("", "")
	for name, r := range records {
		err = errors.Join(err, c.table.Put(name, r))
	}
	return err
}

// restore writes the list again if a user has removed it.
func (c *copyList) restore() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.table == nil {
		return
	} else if _, err := os.Lstat(c.path); !errors.Is(err, os.ErrNotExist) {
		return
	}
	kept := map[string]ledger.Record{}
	c.table.Select(func(name string, r *ledger.Record) bool {
		if stamp, _ := disk.Lstat(c.root + "/" + name); r.Matches(stamp) {
			kept[name] = *r
		}
		return false
	})
	c.ledger.Close()
	c.ledger, c.table = nil, nil
	_ = c.fill(kept)
}

// close leaves nothing in a directory that has no copies.
func (c *copyList) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.table != nil {
		if c.ledger.Close(); c.table.Empty() {
			_ = disk.Remove(c.path)
		}
		c.ledger, c.table = nil, nil
	}
	_ = disk.RemoveDir(c.dir())
}

func (c *copyList) get(name string) ledger.Record {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if c.table == nil {
		return ledger.Record{}
	}
	return c.table.Get(name)
}

func (c *copyList) has(name string) bool { return c.get(name).State == ledger.Copy }

// leftover describes a file that is a copy, though the ledger does not say so. The
// record has no Version.
func (c *copyList) leftover(name string, stamp disk.Stamp) (ledger.Record, bool) {
	r := c.get(name)
	return r, r.State == ledger.Copy && r.Matches(stamp)
}

// leftovers returns the names of the copies that were there before this service.
func (c *copyList) leftovers() map[string]struct{} {
	names := make(map[string]struct{}, len(c.found))
	for _, name := range c.found {
		names[name] = struct{}{}
	}
	return names
}

// follow is told of a file's next record.
func (c *copyList) follow(f File, r ledger.Record) error {
	listed := c.get(f.Name)
	var next ledger.Record
	switch {
	case (r.Cached() || r.State == ledger.Former) && r.Inode != 0 && !r.IsDir():
		next = ledger.Record{State: ledger.Copy, Sum: r.Sum, Flags: r.Flags & (ledger.Summed | ledger.Unverified)}
		next.SetStamp(r.Stamp())
	case listed.State != ledger.Copy:
		return nil
	case r.State == ledger.Unpublished:
		// A writer that fails to open it leaves it what it was.
		if stamp, _ := disk.Lstat(f.Path); listed.Matches(stamp) {
			return nil
		}
	}
	if next == listed {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.table == nil {
		return c.fill(map[string]ledger.Record{f.Name: next})
	}
	return c.table.Put(f.Name, next)
}

// RemoveListOfCopies lets a managed directory that is empty to its user be removed.
func (d *Dir) RemoveListOfCopies() {
	c := d.copies
	if entries, _ := disk.ReadDir(d.Root); len(entries) != 1 {
		return
	}
	c.mu.Lock()
	if c.table != nil {
		c.ledger.Close()
		c.ledger, c.table = nil, nil
		_ = disk.Remove(c.path)
	}
	c.mu.Unlock()
	c.close()
}
