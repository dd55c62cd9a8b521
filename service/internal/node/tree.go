package node

// This file has the calls that publish and fetch by hand, also whole trees.

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/local"
	"dyad/internal/mirror"
	"dyad/internal/request"
	"dyad/service/internal/store"
)

const (
	treeWorkers   = 8
	progressEvery = 100 * time.Millisecond
	// maxTreeDepth ends a tree that links at the origin make endless.
	maxTreeDepth = 256
)

// Report tells the program how far a tree has come. An error stops the work.
type Report func(local.Progress) error

// Publish publishes a file as it is or, with local.Tree, all that is in a directory.
func (c *Caller) Publish(ctx context.Context, path string, flags local.Flags, report Report) error {
	t, err := c.mustManage(path)
	if err != nil {
		return err
	}
	ctx, stop := c.whileWanted(ctx, new(request.Progress))
	defer stop()
	stamp, err := disk.Lstat(t.Path)
	switch {
	case !t.Publishes:
		return failure.New(unix.EINVAL, "only a producer directory publishes: set DYAD_PATH_PRODUCER to one that holds it")
	case failure.IsAbsent(err):
		return failure.ErrAbsent
	case err != nil:
		return failure.Disk("publish it", err)
	case stamp.IsDir() && flags.Has(local.Tree):
		err = c.publishTree(ctx, t, report)
	case stamp.IsDir():
		return failure.New(unix.EISDIR, "it is a directory: publish the files in it")
	case !stamp.IsRegular() && !stamp.IsLink():
		return failure.New(unix.EINVAL, "only files and links can be published")
	case stamp.IsLink() && !c.posix() && !staysInside(t.File):
		return failure.New(unix.EINVAL, "the link leads out of the managed directory: copy the file in instead, or start with --posix")
	default:
		err = c.node.writers.PublishByHand(ctx, t.File, c.writer())
	}
	if err != nil {
		return err
	}
	return c.commit(ctx)
}

func staysInside(link store.File) bool {
	_, inside, _ := link.LinkTarget()
	return inside
}

func (c *Caller) publishTree(ctx context.Context, top target, report Report) error {
	var files []treeFile
	var outward []string
	err := walkTree(top.Path, func(relative string, isDir bool) error {
		request.Advance(ctx)
		t := top.below(relative)
		if isDir {
			return t.PublishEmptyDir()
		}
		stamp, _ := disk.Lstat(t.Path)
		if stamp.IsLink() && !c.posix() && !staysInside(t.File) {
			outward = append(outward, t.Path)
		}
		files = append(files, treeFile{relative, stamp.Size})
		return nil
	})
	if err != nil {
		return err
	} else if len(outward) > 0 {
		c.notice(fmt.Sprintf("%s: this link leads out of the managed directory, and stays on this node (%d such in all): copy the files in, or start with --posix",
			outward[0], len(outward)))
	}
	return c.workThrough(ctx, top, files, report, func(worker *Caller, t target) error {
		if !mirror.ValidName(t.Name) {
			return nil
		}
		if err := c.node.writers.PublishByHand(ctx, t.File, c.writer()); err != nil {
			return err
		}
		return c.space.Commit(ctx, true)
	})
}

// Fetch is Open for reading, but fails if there is then no file. With
// local.Tree it fetches all that is in a directory.
func (c *Caller) Fetch(ctx context.Context, path string, flags local.Flags, report Report) error {
	t, err := c.mustManage(path)
	if err != nil {
		return err
	}
	q := query{need: needBytes, waits: t.waits(roleBoth, flags)}
	if !flags.Has(local.Tree) {
		t, f, err := c.bring(ctx, t, q)
		t.UseByPath(f.entry)
		return err
	}
	// A rename's source is not followed; a user's argument is.
	var f found
	q.need, q.fetches = needEntry, true
	c.pinned.Set(t.File, c.Capacity)
	if flags.Has(local.NoWait) {
		f, err = c.resolve(ctx, t, q)
	} else {
		t, f, err = c.follow(ctx, t, q)
	}
	if err != nil || f.absent {
		return cmp.Or(err, failure.ErrAbsent)
	}
	t.UseByPath(f.entry)
	files := []treeFile{{"", f.entry.Size}}
	switch stamp, _ := disk.Lstat(t.Path); {
	case f.remote:
	case !stamp.IsDir():
		return nil
	default:
		if err := c.awaitListing(ctx, t, flags); err != nil {
			return err
		}
		if files, err = c.treeBelow(ctx, t, "", nil); err != nil {
			return err
		}
	}
	return c.workThrough(ctx, t, files, report, func(worker *Caller, file target) error {
		f, err := worker.resolve(ctx, file, query{need: needBytes, refreshed: true})
		file.UseByPath(f.entry)
		if err == nil && f.absent && file.Name == t.Name {
			return failure.ErrAbsent
		}
		return err
	})
}

// treeFile is a file of a tree, by its path relative to the top.
type treeFile struct {
	relative string
	size     int64
}

func (c *Caller) treeBelow(ctx context.Context, top target, relative string, files []treeFile) ([]treeFile, error) {
	prefix := strings.TrimPrefix(relative+"/", "/")
	var subdirs []string
	atOrigin, err := c.listOrigin(ctx, top.below(relative))
	c.eachChild(top.below(relative), atOrigin, func(base string, kind byte, size int64) {
		if kind != unix.DT_DIR {
			files = append(files, treeFile{prefix + base, size})
		} else if strings.Count(prefix, "/") < maxTreeDepth {
			subdirs = append(subdirs, prefix+base)
		}
	})
	request.Advance(ctx)
	for _, subdir := range subdirs {
		if err == nil {
			// It may be empty. If it cannot be made, a file in it says why.
			_ = top.below(subdir).MakeDir()
			files, err = c.treeBelow(ctx, top, subdir, files)
		}
	}
	return files, err
}

// treeWork hands out the files of a tree, and counts those that are done.
type treeWork struct {
	top target

	mu       sync.Mutex
	left     []treeFile
	active   map[store.File]struct{}
	progress local.Progress
}

// next returns false when no file is left.
func (w *treeWork) next() (file treeFile, t target, ok bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.left) == 0 {
		return file, t, false
	}
	file, w.left = w.left[0], w.left[1:]
	t = w.top.below(file.relative)
	w.active[t.File] = struct{}{}
	return file, t, true
}

func (w *treeWork) done(file treeFile, t target) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.active, t.File)
	w.progress.Files++
	w.progress.Bytes += file.size
}

func (w *treeWork) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.left = nil
}

func (w *treeWork) soFar() local.Progress {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := w.progress
	for f := range w.active {
		if transfer := f.Transfer(); transfer != nil {
			now.Bytes = min(now.Bytes+transfer.Arrived.Load(), now.AllBytes)
		}
	}
	return now
}

// workThrough runs do for each file, several at once, and stops at the first failure.
func (c *Caller) workThrough(ctx context.Context, top target, files []treeFile, report Report, do func(*Caller, target) error) error {
	work := treeWork{top: top, left: files, active: map[store.File]struct{}{}, progress: local.Progress{AllFiles: int64(len(files))}}
	for _, file := range files {
		work.progress.AllBytes += file.size
	}
	var workers errgroup.Group
	for range min(treeWorkers, len(files)) {
		workers.Go(func() error {
			worker := c.helper()
			for file, t, ok := work.next(); ok; file, t, ok = work.next() {
				if ctx.Err() != nil {
					return failure.Interrupted(ctx, "the tree is not complete")
				}
				if err := do(worker, t); err != nil {
					work.stop()
					return failure.At(file.relative, err)
				}
				work.done(file, t)
				request.Advance(ctx)
			}
			return nil
		})
	}
	done := make(chan error, 1)
	go func() { done <- workers.Wait() }()
	for {
		select {
		case err := <-done:
			return cmp.Or(err, report(work.soFar()))
		case <-time.After(progressEvery):
			if report(work.soFar()) != nil {
				work.stop()
			}
		}
	}
}
