package writers

// Nobody knows which task wrote a file without DYAD, so it is left to the last
// of those that could have. This file finds out which that is.

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"dyad/internal/disk"
	"dyad/internal/local"
	"dyad/internal/mirror"
	"dyad/service/internal/store"
)

// output is a directory of a task that is ending.
type output struct {
	store.File
	// since is when the first of the tasks began that it answers for.
	since time.Time
	// theirs holds the directories at or below it that are left to other tasks.
	theirs []string
	// followed says that all of it is left to a task of this node.
	followed bool
	// shared says that other nodes write there too.
	shared bool
	// doubtful says that a task that has failed may have written there.
	doubtful bool
}

func (o *output) leaves(f store.File) bool {
	return slices.ContainsFunc(o.theirs, func(dir string) bool { return inside(dir, f.Name) })
}

// shareHere divides the outputs between the task and those that run on on this node.
func (s *survey) shareHere() {
	s.w.mu.Lock()
	defer s.w.mu.Unlock()
	for i := range s.outputs {
		o := &s.outputs[i]
		o.since, o.doubtful = s.k.since, o.doubtful || s.k.partnerFailed
		for _, other := range s.w.tasks {
			for _, name := range other.outputsIn(o.Dir) {
				if !other.ending && inside(o.Name, name) {
					o.theirs, o.followed = append(o.theirs, name), o.followed || name == o.Name
					other.answerSince(o.since)
				}
			}
		}
	}
}

// answerSince needs Writers.mu.
func (k *task) answerSince(moment time.Time) {
	if moment.Before(k.since) {
		k.since = moment
	}
}

// shareWithNodes leaves each output on shared storage to a task of another node, if one runs on.
func (s *survey) shareWithNodes(ctx context.Context) {
	w, k := s.w, s.k
	// To other nodes this one's drafts look like unseen files, so it keeps its badges while it has any.
	own := &survey{finale: s.finale, outputs: slices.Clone(s.outputs), waiting: s.waiting}
	own.shareHere()
	own.judgeDrafts(ctx)
	s.err, s.busy = own.err, own.busy
	for i := range s.outputs {
		o := &s.outputs[i]
		if !o.shared {
			continue
		} else if own.err != nil || len(own.busy) > 0 {
			o.theirs = append(o.theirs, o.Name)
			continue
		}
		handed, had := w.badgeOf(k, i, o.File).take()
		w.mu.Lock()
		if had {
			k.answerSince(handed)
		}
		since := k.since
		w.mu.Unlock()
		s.refresh(ctx)
		if slices.ContainsFunc(k.space.Producers(o.Name), func(begin mirror.Entry) bool {
			return begin.Owner != w.store.Node && badgeIn(o.File, begin.Owner, begin.Version).backdate(since)
		}) {
			o.theirs = append(o.theirs, o.Name)
		}
		// A task whose badge has just gone may have published files, or failed.
		s.refreshed = false
		s.refresh(ctx)
		o.doubtful = k.space.Outcome(o.Name).Failure != ""
	}
}

// isPartners reports whether another task will answer for a draft. It needs the name's lock.
func (s *survey) isPartners(t *tracked, f store.File) bool {
	s.w.mu.Lock()
	defer s.w.mu.Unlock()
	return !slices.Contains(t.tasks, s.k) && slices.ContainsFunc(t.tasks, func(other *task) bool {
		return s.w.tasks[other.ID] == other && other.produces(f)
	})
}

// isShared reports whether other nodes' files may appear in a directory.
func isShared(dir store.File, declared bool) bool {
	return dir.MayBeOthersDraft(store.Reader{SharesStorage: declared}, disk.Stamp{Ctime: time.Now().UnixNano()})
}

// A badge is a hidden, empty file in shared storage that says that a task is
// running, and by its time since when. The catalog cannot tell which task is the
// last, since two that end together each find the other running there. Each takes
// its own badge away before it looks for others, so at least one finds none.
type badge string

func badgeIn(dir store.File, node string, begin uint64) badge {
	return badge(fmt.Sprintf("%s/%stask-%016x-%x", dir.Dir.Root, local.TempPrefix, xxh3.HashString(node), begin))
}

func (w *Writers) badgeOf(k *task, i int, dir store.File) badge {
	return badgeIn(dir, w.store.Node, k.Begins[i])
}

// put may fail: the task is then not waited for.
func (b badge) put(since time.Time) {
	if file, err := os.OpenFile(string(b), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err == nil {
		file.Close()
		b.backdate(since)
	}
}

func (b badge) exists() bool {
	_, err := disk.Lstat(string(b))
	return err == nil
}

// backdate reports whether the task is running, and will answer for all files since a moment.
func (b badge) backdate(since time.Time) bool {
	fd, stamp, err := disk.OpenToRead(string(b))
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	at := unix.NsecToTimespec(min(stamp.Mtime, since.UnixNano()))
	return unix.UtimesNanoAt(unix.AT_FDCWD, string(b), []unix.Timespec{at, at}, unix.AT_SYMLINK_NOFOLLOW) == nil
}

// take removes the badge, and returns the last time that it had.
func (b badge) take() (since time.Time, had bool) {
	fd, _, err := disk.OpenToRead(string(b))
	_ = disk.Remove(string(b))
	if err != nil {
		return since, false
	}
	defer unix.Close(fd)
	stamp, err := disk.Fstat(fd)
	return time.Unix(0, stamp.Mtime), err == nil
}
