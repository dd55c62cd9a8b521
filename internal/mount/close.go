package mount

// A file must be published before its last close returns, and not at an earlier one.
// The kernel reports each close as it happens, but which was the last only later,
// with the release. So at each close the processes that may have the file are looked at.
//
// The service counts processes, as for the preload, and watches how they end. It is told
// of the one that opened the file, and when that lets go, of one that has inherited it.

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"dyad/internal/local"
	"dyad/internal/proc"
)

const (
	// No signal ends a close that is part of an exit. These bound its wait, for a process that has failed and one that has not.
	failedExitTime, cleanExitTime = time.Second, 2 * local.RestartPatience
	// searchRounds bounds the looks at processes that have started during the last.
	searchRounds = 3
)

// writing is an inode that is open for writing.
type writing struct {
	// since is from before any process could inherit it.
	since proc.Moment
	// closing is held while a close is dealt with. It comes before mu.
	closing sync.Mutex

	mu      sync.Mutex
	handles []*handle
	// writers are the processes that the service counts.
	writers map[int]*program
}

func (w *writing) add(h *handle, tracked bool) {
	w.mu.Lock()
	w.handles = append(w.handles, h)
	w.mu.Unlock()
	if tracked {
		w.count(h.program)
	}
}

func (w *writing) count(p *program) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.writers[p.pid] == nil {
		w.writers[p.pid] = p.retain()
	}
}

func (w *writing) counts(pid int) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.writers[pid] != nil
}

// take returns the program of a writer, or nil, and leaves it to the caller to tell the service and release it.
func (w *writing) take(pid int) *program {
	w.mu.Lock()
	defer w.mu.Unlock()
	defer delete(w.writers, pid)
	return w.writers[pid]
}

// state returns the handles that have their file open, and the writers.
func (w *writing) state() (open []*handle, writers []int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(w.handles), func(h *handle) bool { return h.writer.file.Load() == nil }), slices.Collect(maps.Keys(w.writers))
}

func (w *writing) anyFile() *os.File {
	if open, _ := w.state(); len(open) > 0 {
		return open[0].writer.file.Load()
	}
	return nil
}

func (x *inodes) isWrittenBy(disk uint64, pid int) bool {
	var w *writing
	x.mu.Lock()
	if n := x.byDisk[disk]; n != nil {
		w = n.writing
	}
	x.mu.Unlock()
	return w != nil && w.counts(pid)
}

// closeFile reports whether the disk has taken all that was written.
func (w *writer) closeFile() error {
	if file := w.file.Swap(nil); file != nil {
		return file.Close()
	}
	return nil
}

// Flush is a close by one process, or part of its exec or exit.
func (fs *fileSystem) Flush(cancel <-chan struct{}, in *fuse.FlushIn) fuse.Status {
	h := fs.handles.get(in.Fh)
	if h.writer == nil || h.writer.file.Load() == nil {
		return fuse.OK
	}
	h.writer.flushed.Store(true)
	closer := proc.Inspect(int(in.Pid))
	if closer.ID == 0 {
		return fuse.OK
	}
	var ending proc.Ending
	var limit <-chan time.Time
	if closer.Exiting {
		if ending, limit = closer.Ending(), time.After(cleanExitTime); !ending.Clean() {
			limit = time.After(failedExitTime)
		}
	}
	// What has begun is finished, whatever becomes of the process.
	p, done := h.program.heir(closer.Process), make(chan fuse.Status, 1)
	go func() {
		defer p.release()
		done <- p.status(fs.closed(h, p, closer, ending))
	}()
	if closer.Execing {
		// It cannot be looked at until this is answered.
		return fuse.OK
	}
	ctx, stop := untilSignalled(cancel, closer.ID, untilKilled)
	defer stop()
	select {
	case status := <-done:
		return status
	case <-ctx.Done():
	case <-limit:
	}
	return fuse.EINTR
}

// closed deals with a close by p, whose ending counts if it is exiting.
func (fs *fileSystem) closed(h *handle, p *program, closer proc.Thread, ending proc.Ending) error {
	w := h.writer.of
	w.closing.Lock()
	defer w.closing.Unlock()
	release := fs.opens.release()
	open, writers := w.state()
	file := proc.File{Major: fs.major, Minor: fs.minor, Inode: h.inode.number}
	// A handle that has had no close has a descriptor, or is about to.
	var closable []*handle
	for _, each := range open {
		file.Mappable = file.Mappable || each.writer.flags&unix.O_ACCMODE == unix.O_RDWR
		if each.writer.flushed.Load() {
			closable = append(closable, each)
		} else if each.program.pid == p.pid && !closer.Exiting {
			return nil
		}
	}
	if !closer.Exiting {
		// A process that is being killed has no descriptors either.
		if held, err := file.IsHeldBy(closer.ID); held || err != nil || proc.Dying(p.pid) {
			return nil
		}
	}
	holder := w.findHolder(file, p.pid, open, writers)
	path, unnamed := fs.inodes.path(h.inode)
	if unnamed != nil || holder != 0 && !w.counts(p.pid) || len(closable) == 0 && !w.counts(p.pid) {
		return nil
	}
	heir := h.program.heir(cmp.Or(holder, p.pid))
	defer heir.release()
	if err := w.inherit(heir, path, h.writer.flags); err != nil {
		return err
	}
	if holder != 0 {
		closable = nil
	}
	counted := w.take(p.pid)
	if counted != nil {
		defer counted.release()
	}
	if closer.Exiting && !ending.Clean() {
		// The service must hear of it before it can find the file without writers.
		if ending.Known {
			_, _ = p.Call(context.Background(), local.Request{Op: local.OpExit, Flags: local.Failed, A: int64(ending.Status)}, nil)
		}
		_ = closeFiles(closable)
		return nil
	}
	err := p.finish(release, path, closeFiles(closable))
	if err != nil && closer.Exiting {
		p.failRuns(path)
	}
	return err
}

func closeFiles(handles []*handle) (err error) {
	for _, h := range handles {
		err = cmp.Or(err, h.writer.closeFile())
	}
	return err
}

// inherit has the service count a process as a writer, if it does not yet.
func (w *writing) inherit(p *program, path string, flags uint32) error {
	if w.counts(p.pid) {
		return nil
	}
	reply, err := p.Call(context.Background(), local.Request{Op: local.OpHold, Flags: requestFlags(flags & unix.O_APPEND), Path: path}, nil)
	if reply.Outcome&local.Track != 0 {
		w.count(p)
	}
	return err
}

// finish tells the service that a program is done with a file. closeErr is that of the file on the disk.
func (p *program) finish(release local.Request, path string, closeErr error) error {
	if release.Path = path; closeErr != nil {
		release.Flags = local.Abandon
	}
	_, err := p.Call(context.Background(), release, nil)
	if errors.Is(err, unix.ESTALE) {
		p.failRuns(path)
	}
	return cmp.Or(closeErr, err)
}

// findHolder returns a process other than closer that can write the file, or zero.
func (w *writing) findHolder(file proc.File, closer int, open []*handle, known []int) int {
	for _, h := range open {
		known = append(known, h.program.pid, int(h.writer.user.Load()))
	}
	// Only one that has inherited the file, or been seen to use it, can be found.
	search := func(ids []int, doubtCounts bool) int {
		// A second look finds a descriptor that was being moved, whose close is now held up.
		for _, id := range slices.Concat(ids, ids) {
			if id == 0 || id == closer || id == os.Getpid() {
				continue
			} else if held, err := file.IsHeldBy(id); held || err != nil && doubtCounts {
				if pid := proc.Inspect(id).Process; pid != 0 && pid != closer && pid != os.Getpid() {
					return pid
				}
			}
		}
		return 0
	}
	slices.Sort(known)
	holder, since := search(slices.Compact(known), true), w.since
	for round := 0; holder == 0 && round < searchRounds; round++ {
		now := proc.Now()
		started := since.StartedUntil(now)
		if len(started) == 0 {
			break
		}
		holder, since = search(started, false), now
	}
	return holder
}

// closeAtOnce is for a handle that no program will write through.
func (c call) closeAtOnce(h *handle) error {
	w := h.writer.of
	w.closing.Lock()
	defer w.closing.Unlock()
	release := c.opens.release()
	path, unnamed := c.inodes.path(h.inode)
	err := h.writer.closeFile()
	open, _ := w.state()
	if unnamed != nil || slices.ContainsFunc(open, func(other *handle) bool { return other.program.pid == c.pid }) {
		return err
	} else if counted := w.take(c.pid); counted != nil {
		defer counted.release()
		return counted.finish(release, path, err)
	}
	return err
}

// releaseWriter finishes what no close has: a file whose last mapping has gone, or whose holders could not be looked at.
func (fs *fileSystem) releaseWriter(h *handle) {
	w := h.writer.of
	w.closing.Lock()
	defer w.closing.Unlock()
	release := fs.opens.release()
	path, unnamed := fs.inodes.path(h.inode)
	closeErr := h.writer.closeFile()
	w.mu.Lock()
	w.handles = slices.DeleteFunc(w.handles, func(other *handle) bool { return other == h })
	w.mu.Unlock()
	open, writers := w.state()
	if len(open) > 0 {
		return
	}
	for _, pid := range writers {
		p := w.take(pid)
		// The service learns for itself how a process has ended.
		if unnamed == nil && !proc.Dying(pid) {
			p.status(p.finish(release, path, closeErr))
		}
		p.release()
	}
}
