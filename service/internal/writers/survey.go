package writers

// This file finds what a task that has exited 0 has left unpublished.

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/ledger"
	"dyad/internal/local"
	"dyad/internal/mirror"
	"dyad/internal/request"
	"dyad/internal/settings"
	"dyad/service/internal/draft"
	"dyad/service/internal/store"
)

const sweepWorkers = 8

// survey is one look at a task's files.
type survey struct {
	*finale
	outputs []output
	waiting []local.Pending
	// refreshed says that the mirror has been brought up to date.
	refreshed bool

	// unseen are the files that were written without DYAD, and abandoned the
	// unfinished ones that count as complete. Both are to be published.
	unseen, abandoned []store.File
	// busy are still being written, and skipped may be what another's failure left.
	busy, skipped []store.File
	// err says why the task has failed.
	err error
}

func (x *finale) survey(ctx context.Context) *survey {
	s := &survey{finale: x, waiting: x.Waiting()}
	for _, dir := range x.Outputs {
		s.outputs = append(s.outputs, output{File: dir, shared: isShared(dir, x.SharesStorage)})
	}
	if slices.ContainsFunc(s.outputs, func(o output) bool { return o.shared }) {
		s.shareWithNodes(ctx)
	}
	s.shareHere()
	// The drafts come second, so that a file that gets one meanwhile is not missed.
	for i := range s.outputs {
		s.walk(ctx, &s.outputs[i])
	}
	s.judgeDrafts(ctx)
	return s
}

func (s *survey) judgeDrafts(ctx context.Context) {
	drafts := map[store.File]struct{}{}
	for _, dir := range s.Outputs {
		for _, name := range dir.Dir.DraftNames() {
			if inside(dir.Name, name) {
				drafts[dir.Dir.File(name)] = struct{}{}
			}
		}
	}
	if s.PublishAtExit {
		for _, t := range s.drafts() {
			drafts[*t.file.Load()] = struct{}{}
		}
	}
	for _, f := range s.busy {
		delete(drafts, f)
	}
	for f := range drafts {
		s.judgeDraft(f)
		request.Advance(ctx)
	}
}

func (s *survey) fail(err error) { s.err = cmp.Or(s.err, err) }

func (s *survey) refresh(ctx context.Context) {
	if !s.refreshed {
		s.refreshed = true
		s.fail(s.k.space.Refresh(ctx))
	}
}

// outputOf returns the innermost output that holds a file, or nil.
func (s *survey) outputOf(f store.File) (best *output) {
	for i := range s.outputs {
		if o := &s.outputs[i]; o.Dir == f.Dir && inside(o.Name, f.Name) && (best == nil || len(o.Name) > len(best.Name)) {
			best = o
		}
	}
	return best
}

// walk visits all that is in an output directory, and is not left to another task.
func (s *survey) walk(ctx context.Context, o *output) {
	others := slices.DeleteFunc(s.w.store.Dirs(), func(d *store.Dir) bool {
		return d == o.Dir || !inside(d.Root, o.Path) && !inside(o.Path, d.Root)
	})
	_ = filepath.WalkDir(o.Path, func(path string, entry fs.DirEntry, err error) error {
		request.Advance(ctx)
		name, _ := settings.Below(o.Dir.Root, path)
		f := o.Dir.File(name)
		switch {
		case ctx.Err() != nil:
			s.fail(failure.Interrupted(ctx, "the task's files are not all published yet"))
		case failure.IsAbsent(err):
		case err != nil:
			s.fail(failure.At(path, failure.Disk("read it to publish it", err)))
		case name != "" && !mirror.ValidName(name) || s.outputOf(f) != o || o.leaves(f):
			if entry.IsDir() {
				return filepath.SkipDir
			}
		case entry.IsDir():
			s.fail(f.PublishEmptyDir())
		case entry.Type().IsRegular() || entry.Type() == fs.ModeSymlink:
			s.judgeFile(ctx, o, f, others)
		}
		if s.err != nil {
			return filepath.SkipAll
		}
		return nil
	})
}

// judgeFile is for a file that may have been written without DYAD. others are
// the managed directories that may hold it too.
func (s *survey) judgeFile(ctx context.Context, o *output, f store.File, others []*store.Dir) {
	reader := store.Reader{SharesStorage: s.SharesStorage}
	here := f.Inspect(reader)
	switch {
	case here.HasDraft || !s.isNew(ctx, o, f, &here) || isCopyIn(others, f.Path, here.Stamp):
	case o.doubtful, o.shared && !here.Stamp.ChangedSince(o.since) && f.MayBeOthersDraft(reader, here.Stamp):
		s.skipped = append(s.skipped, f)
	case disk.HasWriter(f.Path):
		s.busy = append(s.busy, f)
	default:
		s.unseen = append(s.unseen, f)
	}
}

// isNew reports whether a file without a draft is one that the catalog should have, and has not.
func (s *survey) isNew(ctx context.Context, o *output, f store.File, here *store.Local) bool {
	r, stamp := &here.Record, here.Stamp
	recent := stamp.ChangedSince(o.since)
	switch {
	case here.Presence == store.Own:
		return !r.Matches(stamp)
	case here.Presence != store.Untracked && (here.Presence != store.Edited || !recent):
		return false
	case r.State != ledger.Original && stamp.SameBytes(r.Stamp()) && stamp.Mode == r.Mode:
		// It is another node's version, and has only got another link.
		return false
	case recent && !o.shared:
		return true
	}
	s.refresh(ctx)
	e, published := f.Dir.Space.Lookup(f.Name)
	switch {
	case !published:
		return recent || r.State == ledger.Unpublished || r.State == ledger.Withdrawn
	case stamp.IsLink():
		target, _, _ := f.LinkTarget()
		return recent && target != e.Text
	case stamp.Size == e.Size && stamp.Mtime == e.Mtime:
		return false
	}
	// One that is dated earlier is a copy that another service has fetched.
	return recent && (stamp.Mtime >= e.Mtime || stamp.Mtime >= o.since.UnixNano())
}

func isCopyIn(dirs []*store.Dir, path string, stamp disk.Stamp) bool {
	return slices.ContainsFunc(dirs, func(d *store.Dir) bool {
		name, below := settings.Below(d.Root, path)
		r := d.File(name).Record()
		return below && r.State != ledger.Original && r.Matches(stamp)
	})
}

// judgeDraft reports false if the file has none.
func (s *survey) judgeDraft(f store.File) bool {
	l := f.Lock()
	defer l.Unlock()
	t := find(l)
	if t == nil {
		return false
	}
	o, file := s.outputOf(f), describe(f)
	switch {
	case s.isPartners(t, f), t.Held() && t.Task().ID == s.k.ID:
	case !t.InProgress() && t.OpenWriters() == 0:
		s.judgeUnfinished(t, o, f, file)
	case o == nil:
	case file.Matches && !t.CountsAsChanged() && !t.Mapped():
		// It is open, but what is published is all there is so far.
	case !s.waitsForSeal(t, o):
		s.busy = append(s.busy, f)
	}
	return true
}

func (s *survey) judgeUnfinished(t *tracked, o *output, f store.File, file draft.File) {
	s.w.mu.Lock()
	since, own := s.k.since, slices.Contains(t.tasks, s.k)
	terminated := t.OnlyTerminated(func(pid int) bool { return s.k.terminated[pid] })
	s.w.mu.Unlock()
	stamp, _ := disk.Lstat(f.Path)
	recent := stamp.ChangedSince(since)
	earlier := !recent || t.failedAt.Before(since)
	switch {
	case o == nil && earlier, o != nil && !own && o.leaves(f):
	case file.Type == draft.Absent || file.Type == draft.Special:
		s.abandoned = append(s.abandoned, f)
	case o != nil && !own && o.doubtful:
		s.skipped = append(s.skipped, f)
	case earlier && (!recent || t.IsLeftAs(file)):
		s.skipped = append(s.skipped, f)
	case (earlier || terminated) && o != nil && disk.HasWriter(f.Path):
		s.busy = append(s.busy, f)
	case earlier || terminated:
		// A program that DYAD cannot see has written it again, or the task has dismissed its writers.
		s.abandoned = append(s.abandoned, f)
	default:
		s.fail(failure.At(f.Path, failure.New(unix.EIO, "the task has failed, since this file is unfinished: %s: run the task again", t.Reason())))
	}
}

// waitsForSeal reports whether a file's writer waits for the directory that it
// is in, like a reader that keeps its log there. Each would wait for the other.
func (s *survey) waitsForSeal(t *tracked, o *output) bool {
	return slices.ContainsFunc(s.waiting, func(p local.Pending) bool {
		return inside(o.Path, p.Path) && t.WrittenBy(store.Reader{PID: p.PID})
	})
}

// publish carries out what the survey has found. It may find more files busy.
func (s *survey) publish(ctx context.Context) error {
	for _, o := range s.outputs {
		if o.followed {
			continue
		}
		// What this node has queued must show in the mirror.
		if s.Async {
			s.fail(s.k.space.Commit(ctx, false))
		}
		s.refresh(ctx)
		s.fail(withdrawGone(ctx, o.File))
	}
	files := slices.Concat(s.abandoned, s.unseen)
	again := make([]bool, len(files))
	workers, limited := errgroup.WithContext(ctx)
	workers.SetLimit(sweepWorkers)
	for i, f := range files {
		workers.Go(func() error {
			if limited.Err() != nil {
				return failure.Interrupted(ctx, "the task's files are not all published yet")
			}
			defer request.Advance(ctx)
			err := s.publishOne(ctx, f)
			if again[i] = errors.Is(err, unix.EBUSY) || err == nil && f.BeingWritten(); err != nil && !again[i] && !f.IsGone() {
				return failure.At(f.Path, err)
			}
			return f.Dir.Space.Commit(ctx, true)
		})
	}
	s.fail(workers.Wait())
	for i, f := range files {
		if again[i] && s.outputOf(f) != nil {
			s.busy = append(s.busy, f)
		}
	}
	return s.err
}

func (s *survey) publishOne(ctx context.Context, f store.File) error {
	l := f.Lock()
	switch t := find(l); {
	case t == nil:
		l.Unlock()
		return s.w.PublishByHand(ctx, f, Program{Fsync: s.Fsync})
	case t.InProgress():
		l.Unlock()
		return nil
	case l.IsGone():
		l.Unlock()
		return s.w.Removed(Place{File: f, Publishes: true}, false, false)
	default:
		return t.run(ctx, l, draft.Event{Kind: draft.Approved, File: describe(f)})
	}
}

// withdrawGone withdraws this node's files below a directory that were removed without DYAD.
func withdrawGone(ctx context.Context, dir store.File) (err error) {
	var own, subdirs []store.File
	dir.Dir.Space.Children(dir.Name, func(base string, item mirror.Item) {
		if f := dir.Dir.File(filepath.Join(dir.Name, base)); item.Kind == mirror.File || item.Kind == mirror.Link {
			own = append(own, f)
		} else {
			subdirs = append(subdirs, f)
		}
	})
	for _, f := range own {
		if f.Record().State != ledger.Original {
			continue
		}
		request.Advance(ctx)
		if stamp, _ := disk.Lstat(f.Path); !stamp.Exists() {
			err = cmp.Or(err, f.ForgetIfGone())
		} else if !stamp.IsRegular() && !stamp.IsLink() {
			f.Recheck(ctx)
		}
	}
	for _, subdir := range subdirs {
		err = cmp.Or(err, withdrawGone(ctx, subdir))
	}
	return err
}
