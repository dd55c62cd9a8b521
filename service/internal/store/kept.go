package store

// This file has the files of `dyad keep`. Replicas are copies in a Dir of their
// own, which no program uses and nothing is evicted from. So renames, removals,
// restarts and peers treat them as any other.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/zeebo/xxh3"

	"dyad/client/fetch"
	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/ledger"
	"dyad/internal/local"
	"dyad/internal/mirror"
	"dyad/internal/request"
	"dyad/internal/text"
)

const (
	replicasDir = "/" + local.PrivateDir + "/replicas/"
	diskPrefix  = "disk\x00"
	stagedKey   = "staged\x00"
)

// replicasIn is where, in a managed directory, each node that uses it has the namespace's replicas.
func (sp *Space) replicasIn(root string) string {
	return fmt.Sprintf("%s%s%016x", root, replicasDir, xxh3.HashString(sp.Namespace))
}

// HoldsReplicas reports whether it is such a Dir, and no managed one.
func (d *Dir) HoldsReplicas() bool { return strings.Contains(d.Root, replicasDir) }

// ManagedDirs returns the others.
func (sp *Space) ManagedDirs() []*Dir { return slices.DeleteFunc(sp.allDirs(), (*Dir).HoldsReplicas) }

// Replicas returns the Dir of this node's replicas, if it is open, or nil.
func (sp *Space) Replicas() *Dir {
	for _, d := range sp.allDirs() {
		if d.HoldsReplicas() {
			return d
		}
	}
	return nil
}

// UseReplicas is Use for that Dir. A new one lies in root, or else in any directory that programs have used.
func (sp *Space) UseReplicas(root string) *Dir {
	if d := sp.Replicas(); d != nil {
		return sp.Use(d.Root)
	}
	for _, d := range sp.allDirs() {
		root = cmp.Or(root, d.Root)
	}
	root = cmp.Or(root, filepath.Dir(sp.store.LedgerPath))
	return sp.Use(fmt.Sprintf("%s/%016x", sp.replicasIn(root), xxh3.HashString(sp.Node)))
}

// Beside returns the directory that a Dir of replicas lies in.
func (d *Dir) Beside() string {
	root, _, _ := strings.Cut(d.Root, replicasDir)
	return root
}

// Inherit moves a replica to this name, and publishes it as this node's own. The caller commits the Space.
func (f File) Inherit(replica File, e mirror.Entry) error {
	held := replica.Inspect(Reader{})
	if !held.Has(e) {
		return errors.New("its replica has gone")
	} else if err := f.Parent().MakeDir(); err != nil {
		return err
	}
	l := f.Lock()
	defer l.Unlock()
	switch now, _ := f.Dir.Space.Lookup(f.Name); {
	case now.Version != e.Version:
		return nil
	case l.Draft() != nil, !slices.Contains([]Presence{Absent, Copied}, l.inspect(Reader{}).Presence):
		return fmt.Errorf("another file is in the way at %s", text.Name(f.Path))
	}
	if err := disk.Rename(replica.Path, f.Path); err != nil {
		return err
	}
	stamp, err := disk.Lstat(f.Path)
	if err != nil {
		return err
	}
	return l.Publish(&Content{Stamp: stamp, Rewritten: true, began: time.Now(), sum: e.Sum, summed: e.Flags&mirror.Summed != 0})
}

// Replicated returns the names of a Dir's replicas.
func (d *Dir) Replicated() []string {
	return d.table.Select(func(_ string, r *ledger.Record) bool { return r.Version != 0 && !r.IsDir() })
}

// ReplicaBytes is the size of this node's replicas.
func (s *Store) ReplicaBytes() (bytes int64) {
	for _, d := range s.Dirs() {
		if d.HoldsReplicas() {
			bytes += d.table.CachedBytes()
		}
	}
	return bytes
}

// Replicate makes the file a verified copy of a version, which from prepares to fetch. It counts its bytes in arrived.
func (f File) Replicate(ctx context.Context, e mirror.Entry, arrived *atomic.Int64, from func(*request.Progress) *fetch.File) error {
	switch here := f.Inspect(Reader{}); {
	case here.Has(e):
		return nil
	case here.Stamp.IsDir(), here.Obstructed:
		f.clearForReplica()
	case here.HasBytesOf(e):
		return cmp.Or(f.Adopt(Reader{}, &here, e), failure.ErrOutdated)
	case here.Presence != Copied:
		// Nothing here is a user's.
		_ = disk.Remove(f.Path)
	}
	transfer, begun := f.BeginTransfer(e.Version)
	if !begun {
		return failure.ErrOutdated
	}
	defer transfer.End(nil)
	transfer.Arrived = arrived
	file := from(&transfer.Progress)
	list, err := file.Sums(ctx)
	if err != nil {
		return err
	}
	return f.WithRoom(e.Size, 0, func() error {
		stage, err := transfer.Stage(ctx, e)
		if err != nil {
			return err
		}
		defer stage.Close()
		if err := stage.Fill(ctx, Reader{}, file, list); err != nil {
			return err
		}
		return stage.Install(ctx, Reader{})
	})
}

// clearForReplica removes what an earlier file or directory has left in the way.
func (f File) clearForReplica() {
	for _, name := range f.Dir.Replicated() {
		_, above := mirror.Below(name, f.Name)
		if _, below := mirror.Below(f.Name, name); above || below {
			f.Dir.File(name).DropReplica()
		}
	}
	_ = os.RemoveAll(f.Path)
	for above := f.Parent(); above.Name != ""; above = above.Parent() {
		_ = disk.Remove(above.Path)
	}
}

// DropReplica removes a replica, and the directories that it leaves empty.
func (f File) DropReplica() {
	l := f.Lock()
	if err := disk.Remove(f.Path); err == nil || failure.IsAbsent(err) {
		l.putOrLog(ledger.Record{})
	}
	l.Unlock()
	for above := f.Parent(); above.Name != "" && above.RemoveEmptyDir(); {
		above = above.Parent()
	}
}

// RemoveReplicas removes all of the namespace's in this node's directories, also those of earlier groups.
func (sp *Space) RemoveReplicas() {
	roots := map[string]bool{}
	for _, d := range sp.allDirs() {
		root, _, isReplicas := strings.Cut(d.Root, replicasDir)
		if roots[root] = true; !isReplicas {
			continue
		}
		for _, name := range d.names() {
			l := d.File(name).Lock()
			l.putOrLog(ledger.Record{})
			l.Unlock()
		}
		d.copies.removeIfEmpty()
	}
	for root := range roots {
		// This fails if a link is on the way.
		if _, err := disk.ReadDir(sp.replicasIn(root)); err == nil {
			_ = cmp.Or(os.RemoveAll(sp.replicasIn(root)), disk.RemoveDir(filepath.Dir(sp.replicasIn(root))), disk.RemoveDir(root+"/"+local.PrivateDir))
		}
	}
}

// Elsewhere describes a file outside the managed directories that has a version's bytes, so that it can be served.
func (s *Store) Elsewhere(path string, stamp disk.Stamp, e mirror.Entry) (File, ledger.Record) {
	r := ledger.Record{State: ledger.Identical, Version: e.Version, Sum: e.Sum}
	if r.SetStamp(stamp); e.Flags&mirror.Summed != 0 {
		r.Flags = ledger.Summed
	}
	return File{Dir: s.nowhere, Path: path}, r
}

// NoteStaged keeps in the ledger the path of a temporary file in a destination, until it is told that this has gone.
func (s *Store) NoteStaged(path string, there bool) error {
	note := ""
	if there {
		note = "1"
	}
	return s.ledger.SetNote(stagedKey+path, note)
}

// Staged returns those paths.
func (s *Store) Staged() (paths []string) {
	for key := range s.ledger.Notes(stagedKey) {
		paths = append(paths, strings.TrimPrefix(key, stagedKey))
	}
	return paths
}

func (d *Dir) diskKey() string { return d.File("").noteKey(diskPrefix) }

// NoteDisk lets the next run of the service tell whether the directory has been lost meanwhile.
func (d *Dir) NoteDisk() { _ = d.store.ledger.SetNote(d.diskKey(), disk.Identity(d.Root)) }

// wasLost reports whether files that are missing went with the directory or the machine, and so were not removed.
func (d *Dir) wasLost() bool {
	before := d.store.ledger.Note(d.diskKey())
	return before != "" && before != disk.Identity(d.Root)
}
