package store

import (
	"context"
	"errors"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"dyad/internal/checksum"
	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/ledger"
	"dyad/internal/mirror"
	"dyad/internal/request"
	"dyad/internal/settings"
	"dyad/internal/trace"
)

// QuickSum is the most that may be summed under a name's lock.
const QuickSum = 128 << 10

// Content is an open file on its way to being published.
type Content struct {
	FD    int
	Stamp disk.Stamp
	// Unverified says that the bytes could change and leave the Stamp as it is.
	Unverified bool
	// Flush has the file written to its disk first.
	Flush bool
	// Rewritten makes this node the owner even if the bytes are those of its copy.
	Rewritten bool
	// Appended is the version that the file has only been added to since, if any.
	Appended ledger.Record
	// By is the program that has written it.
	By trace.Process

	began  time.Time
	sum    uint64
	summed bool
}

// Reuse takes the checksum from the file's record under a former name or mode,
// if the file is still the same.
func (c *Content) Reuse(earlier ledger.Record) {
	if earlier.Flags&(ledger.Summed|ledger.Unverified) == ledger.Summed && c.Stamp.SameBytes(earlier.Stamp()) {
		c.sum, c.summed = earlier.Sum, true
	}
}

// IsQuick reports whether Prepare may run under a name's lock.
func (s *Store) IsQuick(c *Content) bool {
	return !c.Flush && (c.summed || s.NoChecksum || c.Stamp.Size <= QuickSum)
}

// Prepare flushes and sums a file, and marks progress meanwhile. It returns
// failure.ErrOutdated if the file changes.
func (s *Store) Prepare(ctx context.Context, c *Content, progress *request.Progress) error {
	c.began = time.Now()
	if c.Flush {
		if err := unix.Fsync(c.FD); err != nil {
			return failure.Disk("sync it", err)
		}
		progress.Mark()
		s.Metrics.FilesFlushed.Add(1)
	}
	if c.summed || s.NoChecksum {
		return nil
	}
	list, err := s.listContent(ctx, c, progress)
	switch now, _ := disk.Fstat(c.FD); {
	case now != c.Stamp:
		return failure.ErrOutdated
	case err != nil && ctx.Err() != nil:
		return failure.Interrupted(ctx, "reading it to publish it makes no progress")
	case err != nil:
		return failure.Disk("read it to publish it", err)
	}
	c.sum, c.summed = list.Sum(), true
	s.keepSums(c.sum, list)
	return nil
}

func (s *Store) listContent(ctx context.Context, c *Content, progress *request.Progress) (checksum.List, error) {
	reader := s.Reader(c.FD, progress)
	known, ok := s.sumsOfRecord(c.Appended)
	if !ok || c.Appended.Inode != c.Stamp.Inode || c.Appended.Flags&ledger.Edited != 0 {
		return reader.List(ctx, c.Stamp.Size)
	}
	// A program without DYAD may have changed what is not read.
	c.Unverified = true
	return reader.Extend(ctx, known, c.Stamp.Size)
}

// Publish makes a file that has been prepared the name's newest version, unless
// it is that already. The caller commits the Space.
func (l Locked) Publish(c *Content) error {
	r := ledger.Record{State: ledger.Original}
	r.SetStamp(c.Stamp)
	if c.summed {
		r.Sum, r.Flags = c.sum, ledger.Summed
	}
	if c.Unverified {
		r.Flags |= ledger.Unverified
	}
	old := l.Record()
	same := old.State != ledger.Unpublished && old.Matches(c.Stamp) && r.Flags&old.Flags&ledger.Summed != 0 && r.Sum == old.Sum
	if same && (old.State == ledger.Original || !c.Rewritten) {
		if old.Flags&ledger.Unverified != 0 && !c.Unverified {
			old.Flags &^= ledger.Unverified
			l.putOrLog(old)
		}
		return nil
	}
	err := l.addVersion(r)
	l.Dir.store.Metrics.PublishTime.Observe(time.Since(c.began).Seconds())
	if tracer := l.Dir.store.Trace; tracer != nil && err == nil {
		tracer.Add(trace.Event{Kind: trace.Publish, Process: c.By, Name: l.Name, Version: l.Record().Version, Size: r.Size}, c.began)
	}
	return err
}

// addVersion gives a record its version, and queues its entry once the ledger has it.
func (l Locked) addVersion(r ledger.Record) error {
	s, sp, old := l.Dir.store, l.Dir.Space, l.Record().Version
	r.Version = s.NewVersion(max(old, sp.Newest(l.Name)))
	e, err := l.Entry(r)
	if err == nil && s.Posix {
		e.Flags |= mirror.Strict
		err = l.Parent().PublishDir()
	}
	var together *Together
	if x := l.edit(); err == nil && x != nil {
		together = x.together
		x.followCopy(l.Record(), r)
		err = l.propose(x, &e)
	}
	if err == nil {
		err = l.put(r)
	}
	if err != nil {
		return failure.Disk("publish it", err)
	}
	l.retire(old)
	together.queue(l.File, e)
	if s.Posix {
		sp.endInherited(l.Name)
	}
	s.Metrics.FilesPublished.Add(1)
	l.forgetModification()
	return nil
}

// Entry is what the catalog is told of a record that this node owns.
func (f File) Entry(r ledger.Record) (e mirror.Entry, err error) {
	stamp := r.Stamp()
	e = mirror.Entry{Name: f.Name, Owner: f.Dir.store.Node,
		Item: mirror.Item{Kind: mirror.File, Version: r.Version, Size: r.Size, Mtime: r.Mtime, Sum: r.Sum, Mode: stamp.Permissions()}}
	if r.Flags&ledger.Summed != 0 {
		e.Flags |= mirror.Summed
	}
	if r.State == ledger.Loaded {
		e.Flags |= mirror.FromOrigin
	}
	if r.Flags&ledger.Linked != 0 {
		e.Flags |= mirror.Linked
	}
	if stamp.IsDir() {
		e.Kind = mirror.Dir
	} else if stamp.IsLink() {
		err = f.describeLink(&e)
	}
	return e, err
}

func (f File) describeLink(e *mirror.Entry) (err error) {
	e.Kind = mirror.Link
	inside := false
	if !f.Dir.store.Posix {
		e.Text, inside, err = f.LinkTarget()
	} else if e.Text, err = disk.Readlink(f.Path); strings.HasPrefix(e.Text+"/", f.Dir.Root+"/") {
		e.Text, e.Flags = e.Text[len(f.Dir.Root):], e.Flags|mirror.Rooted
	}
	if !inside {
		e.Flags |= mirror.Outside
	}
	return err
}

// linkText is what a published link says in this directory.
func (f File) linkText(e mirror.Entry) string {
	if e.Flags&mirror.Rooted != 0 {
		return f.Dir.Root + e.Text
	}
	return e.Text
}

// LinkTarget reads a link, and makes an absolute target in this directory
// relative, since other nodes have the directory elsewhere.
func (f File) LinkTarget() (target string, inside bool, err error) {
	if target, err = disk.Readlink(f.Path); err != nil {
		return "", false, err
	}
	if filepath.IsAbs(target) {
		// A target that cannot be followed is not known to stay inside.
		resolved, _ := settings.FollowLinks(target, true)
		if _, ok := settings.Below(f.Dir.Root, resolved); ok {
			target, err = filepath.Rel(filepath.Dir(f.Path), resolved)
		}
	}
	return target, mirror.LinkStaysInside(f.Name, target), err
}

// PublishLink publishes a link. Without posix, one that leads out of the
// directory stays local, and what the name was before is withdrawn.
func (l Locked) PublishLink(posix bool) error {
	stamp, err := disk.Lstat(l.Path)
	if r := l.Record(); r.State != ledger.Unpublished && r.Matches(stamp) {
		return l.Mark(0, 0)
	}
	inside := false
	if err == nil {
		_, inside, err = l.LinkTarget()
	}
	switch {
	case failure.IsAbsent(err), errors.Is(err, unix.EINVAL):
		// Whoever has removed or replaced it reports that.
		return nil
	case err != nil:
		return failure.Disk("read the link to publish it", err)
	case !inside && !posix:
		return l.Forget(false)
	}
	r := ledger.Record{State: ledger.Original}
	r.SetStamp(stamp)
	return l.addVersion(r)
}

// SetAttributes changes the mode, or if that is negative the time, of a version of
// this node's, and reports whether it has. The caller then publishes the change.
func (f File) SetAttributes(version uint64, mode, mtime int64) (bool, error) {
	l := f.Lock()
	defer l.Unlock()
	r := l.Record()
	if stamp, _ := disk.Lstat(f.Path); r.Version != version || r.State != ledger.Original || l.Draft() != nil || !r.Matches(stamp) || !stamp.IsRegular() {
		return false, nil
	} else if mode >= 0 {
		return true, disk.Chmod(f.Path, uint16(mode&0o777))
	}
	return true, disk.SetMtime(f.Path, mtime)
}

// Forget drops the record of a file that has gone, and withdraws the name if
// this node owns it, or if evenCopy is set. The caller commits the Space.
func (l Locked) Forget(evenCopy bool) error { return l.forget(evenCopy, nil) }

// ForgetRemoved is Forget for a file that a program has removed, which a destination may follow.
func (l Locked) ForgetRemoved(evenCopy bool) error { return l.forgetRemoved(evenCopy, nil) }

func (l Locked) forgetRemoved(evenCopy bool, together *Together) error {
	if l.withdrawsOnForget(evenCopy) {
		l.Dir.store.Keeper.Leaving(l.Dir.Space, l.Name)
	}
	return l.forget(evenCopy, together)
}

func (l Locked) withdrawsOnForget(evenCopy bool) bool {
	r := l.Record()
	return r.State == ledger.Original || evenCopy && r.Version != 0 && !r.IsDir()
}

func (l Locked) forget(evenCopy bool, together *Together) error {
	r := l.Record()
	// The catalog may have the version that a change started from, and not the change.
	withdrawn := r.Version
	if x := l.edit(); x != nil && x.refused {
		withdrawn = x.Base.Version
	}
	l.dropEdit(nil)
	next := ledger.Record{}
	if r.State == ledger.Withdrawn {
		next = ledger.Record{State: r.State, Version: r.Version, Sum: r.Sum}
	} else if l.withdrawsOnForget(evenCopy) {
		next = ledger.Record{State: ledger.Withdrawn, Version: l.Dir.store.NewVersion(r.Version), Sum: withdrawn}
	}
	if err := l.put(next); err != nil {
		return failure.Disk("withdraw it", err)
	}
	if next.Version != 0 && r.State != ledger.Withdrawn {
		l.retire(r.Version)
		together.queue(l.File, withdrawal(l.Name, next.Version, withdrawn))
	}
	l.forgetModification()
	return nil
}

// Withdraw queues the removal of one version, whoever owns it. The caller commits the Space.
func (f File) Withdraw(version uint64) {
	if e, _ := f.Dir.Space.Lookup(f.Name); e.Version == version {
		f.Dir.store.Keeper.Leaving(f.Dir.Space, f.Name)
	}
	f.Dir.Space.Queue(withdrawal(f.Name, f.Dir.store.NewVersion(version), version))
}

// ForgetRenamed is Forget for a name that was renamed to the path to, unless it
// has a file again. A copy of the moved version, which a reader may have fetched
// meanwhile, is removed.
func (l Locked) ForgetRenamed(to string, withdraw bool, together *Together) error {
	stamp, err := disk.Lstat(l.Path)
	gone := failure.IsAbsent(err)
	if r := l.Record(); withdraw && r.State == ledger.Copy && r.Matches(stamp) {
		moved, _ := disk.Lstat(to)
		gone = moved.Inode != stamp.Inode && moved.Size == stamp.Size && moved.Mtime == stamp.Mtime && disk.Remove(l.Path) == nil
	}
	if !gone || l.Draft() != nil {
		return nil
	}
	return l.forgetRemoved(withdraw, together)
}
