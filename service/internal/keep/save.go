package keep

// This file writes published files to a rule's destination.

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"dyad/client/fetch"
	"dyad/internal/checksum"
	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/ledger"
	"dyad/internal/mirror"
	"dyad/internal/request"
	"dyad/internal/text"
	"dyad/internal/trace"
	"dyad/service/internal/store"
)

const (
	// flushEvery has the disk write while the copy goes on.
	flushEvery = 8 << 20
	// maxFormerNames bounds the search for a file that was renamed after it was saved.
	maxFormerNames = 16
)

var buffers = sync.Pool{New: func() any { return new([checksum.Block]byte) }}

func (j *job) save(t *task, from string) error {
	if err := cmp.Or(j.follow(from), j.follow(t.name)); err != nil {
		return err
	}
	// A former owner must have heard, or it could put its version in the place of this one.
	if len(j.space.Concerned()) > 0 {
		if err := j.space.Commit(j.ctx, false); err != nil {
			return passing{err}
		}
	}
	e, duty, err := j.current(t.name)
	if err != nil {
		return err
	} else if !duty {
		return j.passOn(t, e)
	}
	d, err := j.destination(e.Owner)
	if err != nil {
		return err
	} else if e.Kind == mirror.Dir {
		return d.failure(d.makeDir(d.dirPath(e.Name)), d.dirPath(e.Name))
	}
	path := d.filePath(e.Name)
	if e.Owner != j.space.Node {
		// Should the owner come back, it then has nothing to put in place.
		_ = disk.Remove(stagePath(path, e.Owner))
	}
	switch there := d.inspect(path); {
	case there.version == e.Version:
		return nil
	case there.hasBytesOf(e):
		return d.failure(d.retouch(path, there, e), path)
	}
	return d.failure(j.write(t, d, path, e), path)
}

// write makes the file under a hidden name, and gives it its own once it is whole, checked and flushed.
func (j *job) write(t *task, d *destination, path string, e mirror.Entry) error {
	s, stage, began := j.keeper.Store, stagePath(path, j.space.Node), time.Now()
	if err := cmp.Or(d.makeDir(filepath.Dir(path)), s.NoteStaged(stage, true)); err != nil {
		return err
	}
	defer func() { _ = s.NoteStaged(stage, false) }()
	_ = disk.Remove(stage)
	var err error
	if e.Kind == mirror.Link {
		err = d.stageLink(stage, path, e)
	} else {
		err = d.stageFile(stage, e, func(fd int) error { return j.fill(t, fd, e) })
	}
	if err == nil {
		err = j.place(d, stage, path, e)
	}
	if err != nil {
		_ = d.remove(stage, d.inspect(stage))
		return err
	}
	s.Metrics.FilesSaved.Add(1)
	s.Trace.Add(trace.Event{Kind: trace.Save, Name: e.Name, Version: e.Version, Size: e.Size}, began)
	// Another node may have taken the name over, and saved its own version, just before.
	if now, duty, err := j.current(e.Name); err != nil || !duty {
		return cmp.Or(err, j.handOver(now))
	}
	return nil
}

// place goes ahead with a version that this node has replaced meanwhile, or a file that is rewritten often would never arrive.
func (j *job) place(d *destination, stage, path string, e mirror.Entry) error {
	if e.Owner != j.space.Node {
		if err := j.space.Refresh(j.ctx); err != nil {
			return passing{err}
		}
	}
	there := d.inspect(path)
	if now, duty, err := j.current(e.Name); err != nil || j.ctx.Err() != nil {
		return cmp.Or(err, j.ctx.Err())
	} else if !duty || now.Kind == mirror.Dir || now.Version != e.Version && there.version > e.Version {
		return failure.ErrOutdated
	}
	return d.replace(stage, path, there)
}

// fill writes a version's bytes to a file.
func (j *job) fill(t *task, fd int, e mirror.Entry) error {
	s, flushed := j.keeper.Store, int64(0)
	wrote := func(bytes int64) {
		s.Metrics.BytesSaved.Add(bytes)
		if moved := t.moved.Add(bytes); moved-flushed >= flushEvery {
			// The fsync at the end reports any error.
			flushed, _ = moved, unix.SyncFileRange(fd, 0, 0, unix.SYNC_FILE_RANGE_WRITE)
		}
	}
	for _, d := range j.space.DirsWith(e.Name) {
		f := d.File(e.Name)
		if r := f.Record(); r.Owned() && r.Version == e.Version {
			return j.copyOwn(f, r, fd, wrote)
		} else if r.Owned() && r.Version > e.Version || j.space.Withdraws(r, e) {
			return cmp.Or(j.space.AwaitChanges(j.ctx), failure.ErrOutdated)
		}
	}
	file := j.fetch(e, new(request.Progress))
	_, err := file.Sums(j.ctx)
	if err == nil {
		_, err = file.Into(j.ctx, fetch.Target{FD: fd, OnArrival: wrote})
	}
	return fetchFailure(err, e)
}

// copyOwn reads a file of this node's once, and checks it on the way.
func (j *job) copyOwn(f store.File, r ledger.Record, to int, wrote func(int64)) error {
	from, stamp, err := disk.OpenToRead(f.Path)
	if err == nil {
		defer unix.Close(from)
	} else if !failure.IsAbsent(err) && !errors.Is(err, unix.ELOOP) {
		return failure.Disk("read "+text.Name(f.Path), err)
	}
	summed := r.Flags&ledger.Summed != 0
	// A file that has only grown still starts with the version.
	if intact := r.Matches(stamp) || summed && stamp.Inode == r.Inode && f.IsOnlyAppendedTo(r); !intact {
		return j.changed(f, r)
	}
	buffer, turn := buffers.Get().(*[checksum.Block]byte), turn{pacer: &j.keeper.pace}
	defer buffers.Put(buffer)
	defer turn.end()
	list, err := checksum.Reader{FD: from}.Copy(j.ctx, r.Size, buffer[:], func(piece []byte, offset int64) error {
		if err := fetch.WritePart(to, r.Size, piece, offset); err != nil {
			return err
		} else if wrote(int64(len(piece))); offset+int64(len(piece)) == r.Size {
			return nil
		} else if _, published := j.space.Lookup(f.Name); !published {
			return failure.ErrOutdated
		}
		turn.next(j.ctx)
		return nil
	})
	switch now, _ := disk.Fstat(from); {
	case errors.Is(err, io.ErrUnexpectedEOF), err == nil && !summed && !now.SameBytes(stamp), err == nil && summed && !list.HasSum(r.Sum):
		if now == stamp && r.Matches(now) && !f.BeingWritten() {
			return errors.New("it was changed without DYAD, and fails its checksum: `dyad publish` publishes it as it is now")
		}
		return j.changed(f, r)
	case err != nil:
		return err
	}
	return unix.Ftruncate(to, r.Size)
}

// changed is for a file of this node's that is no longer its record's version.
func (j *job) changed(f store.File, r ledger.Record) error {
	f.Recheck(j.ctx)
	switch here := f.Inspect(store.Reader{}); {
	case here.Record.Version != r.Version || here.Record.Matches(here.Stamp) && !here.HasDraft:
		return cmp.Or(j.space.AwaitChanges(j.ctx), failure.ErrOutdated)
	case here.InUse:
		return passing{errors.New("it is being written again, and will be kept once it is closed")}
	case here.HasDraft:
		return errors.New(here.Reason)
	}
	// Its program may be about to tell of a rename.
	return passing{errors.New("it was changed without DYAD: `dyad publish` publishes it as it is now")}
}

func (j *job) fetch(e mirror.Entry, progress *request.Progress) *fetch.File {
	consumer := fetch.Consumer{Fetcher: j.keeper.Fetcher, Namespace: j.Namespace, Catalog: j.space, Prefix: true, Yield: j.keeper.pace.yield}
	return consumer.File(e, progress)
}

func fetchFailure(err error, e mirror.Entry) error {
	if errors.Is(err, failure.ErrChanging) {
		return passing{fmt.Errorf("it is being changed on node %s, or its writer there failed: see `dyad why`", e.Owner)}
	} else if errors.Is(err, fetch.ErrNoCopy) {
		return passing{err}
	}
	return err
}

// follow carries out in the destination the removal or the rename of a name, if there has been one.
func (j *job) follow(name string) error {
	k, sp := j.keeper, j.space
	if !j.Delete || name == "" {
		return nil
	}
	j.following.Lock()
	defer j.following.Unlock()
	k.mu.Lock()
	departure, pending := j.departures[name]
	k.mu.Unlock()
	if !pending {
		return nil
	} else if err := sp.AwaitChanges(j.ctx); err != nil {
		return passing{err}
	}
	now, _, err := j.current(name)
	if err != nil {
		return err
	} else if now.Version != 0 && sp.IsWithdrawing(now) {
		return passing{errors.New("its removal has yet to reach the catalog")}
	}
	d, err := j.destination(departure.Owner)
	if err != nil {
		return err
	} else if err := d.failure(j.depart(d, name, now, departure), d.filePath(name)); err != nil {
		return err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if j.departures[name] == departure {
		delete(j.departures, name)
		sp.NoteDeparture(name, store.Departure{})
	}
	return nil
}

// depart takes what is published under the name now.
func (j *job) depart(d *destination, name string, now mirror.Entry, departure store.Departure) (err error) {
	path := d.filePath(name)
	there := d.inspect(path)
	renamed, _ := j.space.Lookup(j.space.RenamedSince(name, departure.Moves))
	switch {
	case there.IsDir():
		return j.prune(d, name)
	case there.version == 0 || there.version >= departure.Before || there.version == now.Version:
	case there.version == renamed.Version && there.IsRegular() && j.Covers(j.Namespace, renamed.Name):
		err = d.takeAway(path, there, func(stage string) error {
			to := d.filePath(renamed.Name)
			if err := d.makeDir(filepath.Dir(to)); err != nil {
				return err
			}
			return j.placeRenamed(d, stage, to, renamed)
		})
	case now.Version == 0 || now.Kind == mirror.Dir:
		err = d.takeAway(path, there, func(stage string) error { return d.remove(stage, there) })
	}
	dir, _ := mirror.Split(name)
	return cmp.Or(err, j.prune(d, dir))
}

// placeRenamed is place for a file that may be another node's.
func (j *job) placeRenamed(d *destination, stage, path string, e mirror.Entry) error {
	there := d.inspect(path)
	if err := j.space.Refresh(j.ctx); err != nil {
		return passing{err}
	} else if now, _ := j.space.Lookup(e.Name); now.Version != e.Version {
		return failure.ErrOutdated
	} else if err := d.replace(stage, path, there); err != nil {
		return err
	} else if err := j.space.Refresh(j.ctx); err != nil {
		return passing{err}
	}
	if now, _ := j.space.Lookup(e.Name); now.Version != e.Version {
		_, err := j.keeper.recheck(j.ctx, version{Namespace: j.Namespace, Name: text.Exact(e.Name)})
		return cmp.Or(err, j.handOver(now))
	}
	return nil
}

// prune removes the directories from one upward that this rule has made, and that are empty and no longer published.
// Whichever node is the last to act on one finds it so.
func (j *job) prune(d *destination, dir string) error {
	for ; dir != j.Name && j.Covers(j.Namespace, dir) && d.isEmptyAndOurs(d.dirPath(dir)); dir, _ = mirror.Split(dir) {
		if err := j.space.Refresh(j.ctx); err != nil {
			return passing{err}
		} else if j.space.IsDir(dir) || d.remove(d.dirPath(dir), d.inspect(d.dirPath(dir))) != nil {
			break
		}
	}
	return nil
}

// Saved finds a version in its destination, also under a name that it had before. Failing that, it tells of an older one.
func (k *Keeper) Saved(sp *store.Space, name string, version uint64) (f store.File, r ledger.Record, older string) {
	e, _ := sp.Lookup(name)
	if e.Version != version {
		return f, r, ""
	}
	for _, had := range append([]string{name}, sp.FormerNames(name, maxFormerNames)...) {
		for _, j := range k.allJobs() {
			if j.Replicates || !j.Covers(sp.Namespace, had) {
				continue
			}
			d, err := j.destination(e.Owner)
			if err != nil {
				return f, r, err.Error()
			}
			path := d.filePath(had)
			if there := d.inspect(path); there.IsRegular() && (there.version == version || there.hasBytesOf(e)) {
				f, r = k.Store.Elsewhere(path, there.Stamp, e)
				return f, r, ""
			} else if there.IsRegular() && there.version != 0 && had == name {
				older = "an older version is kept at " + text.Name(path)
			}
		}
	}
	return f, r, older
}

// removeStaged removes the hidden files that the last run has left, and flushes what it may have just renamed.
func (k *Keeper) removeStaged(paths []string) {
	for _, path := range paths {
		if err := disk.Remove(path); err == nil || failure.IsAbsent(err) {
			_ = syncDir(filepath.Dir(path))
			_ = k.Store.NoteStaged(path, false)
		}
	}
}
