package service

import (
	"cmp"
	"errors"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"dyad/internal/disk"
	"dyad/internal/local"
	"dyad/internal/mirror"
)

const (
	treeWorkers       = 8
	backgroundFetches = 8
	progressEvery     = 100 * time.Millisecond
	maxTreeDepth      = 256
)

// sized is a file of a tree, by its path relative to the top.
type sized struct {
	relative string
	size     int64
}

// workThrough runs do for each file, several at once, and tells the program
// how far it has come. It stops at the first failure.
func (c call) workThrough(top target, files []sized, do func(call, target) error) error {
	var mu sync.Mutex
	progress := local.Progress{AllFiles: int64(len(files))}
	for _, file := range files {
		progress.AllBytes += file.size
	}
	var active [treeWorkers]string
	var failed bool
	var workers errgroup.Group
	next := 0
	for worker := range min(treeWorkers, len(files)) {
		workers.Go(func() error {
			for {
				mu.Lock()
				if failed || next == len(files) {
					mu.Unlock()
					return nil
				}
				file := files[next]
				t := top.below(file.relative)
				next, active[worker] = next+1, t.name
				mu.Unlock()
				err := cmp.Or(c.svc.ctx.Err(), do(call{program: c.program}, t))
				mu.Lock()
				progress.Files, progress.Bytes, active[worker] = progress.Files+1, progress.Bytes+file.size, ""
				failed = failed || err != nil
				mu.Unlock()
				if err != nil {
					return describe(file.relative, err)
				}
			}
		})
	}
	done := make(chan error, 1)
	go func() { done <- workers.Wait() }()
	for {
		var err error
		over := false
		select {
		case err = <-done:
			over = true
		case <-time.After(progressEvery):
		}
		mu.Lock()
		now := progress
		for _, name := range active {
			if f := top.store.flight(name); f != nil {
				now.Bytes = min(now.Bytes+f.arrived.Load(), now.AllBytes)
			}
		}
		mu.Unlock()
		if c.session.sendData(now.Append(nil)) != nil {
			mu.Lock()
			failed = true
			mu.Unlock()
		}
		if over {
			return err
		}
	}
}

func (c call) publishTree(top target) error {
	var files []sized
	err := walkFiles(top.path, func(path string) {
		stamp, _ := disk.Lstat(path)
		files = append(files, sized{path[len(top.path)+1:], stamp.Size})
	})
	if err != nil {
		return diskFailure("read the tree", err)
	}
	return c.workThrough(top, files, func(c call, t target) error {
		if !mirror.ValidName(t.name) {
			return nil
		}
		if err := c.publishNow(t); err != nil {
			return err
		}
		return c.space.commit(true)
	})
}

func (c call) fetchByHand(t target, flags local.Flags) error {
	q := query{need: needBytes, waits: c.waits(t, roleBoth, flags)}
	if !flags.Has(local.Tree) {
		_, _, err := c.bring(t, q)
		return err
	}
	// A rename's source is not followed; a user's argument is.
	var f found
	var err error
	if q.need = needEntry; flags.Has(local.NoWait) {
		f, err = c.resolve(t, q)
	} else {
		t, f, err = c.follow(t, q)
	}
	if err != nil || f.absent {
		return cmp.Or(err, error(errAbsent))
	}
	files := []sized{{"", f.entry.Size}}
	if stamp, _ := disk.Lstat(t.path); stamp.IsDir() && !f.remote {
		if err := c.awaitListing(t, flags); err != nil {
			return err
		}
		files = c.treeBelow(t, "", nil, 0)
	} else if !f.remote {
		return nil
	} else {
		c.svc.cache.pin(&c.session.pinned, t)
	}
	return c.workThrough(t, files, func(c call, file target) error {
		f, err := c.resolve(file, query{need: needBytes, synced: true})
		if err == nil && f.absent && file.name == t.name {
			return errAbsent
		}
		return err
	})
}

// bring fetches one file, following links, and keeps it from eviction.
func (c call) bring(t target, q query) (target, found, error) {
	c.svc.cache.pin(&c.session.pinned, t)
	t, f, err := c.follow(t, q)
	if err == nil && f.absent {
		return t, f, errAbsent
	}
	if err == nil && !f.remote {
		if _, err := disk.Stat(t.path); err != nil {
			return t, f, plain(err)
		}
	}
	return t, f, err
}

func (c call) treeBelow(top target, relative string, files []sized, depth int) []sized {
	prefix := strings.TrimPrefix(relative+"/", "/")
	var subdirs []string
	c.eachChild(top.below(relative), func(base string, kind byte, size int64) {
		if kind == unix.DT_DIR {
			subdirs = append(subdirs, prefix+base)
		} else {
			files = append(files, sized{prefix + base, size})
		}
	})
	// Links at the origin can make a tree endless.
	for _, subdir := range subdirs {
		if depth < maxTreeDepth {
			files = c.treeBelow(top, subdir, files, depth+1)
		}
	}
	return files
}

// prefetch fetches those of the paths that exist.
func (c call) prefetch(paths []string, wait bool) error {
	targets := make([]target, len(paths))
	for i, path := range paths {
		var ok bool
		if targets[i], ok = c.target(path); !ok {
			return describe(path, c.unmanaged(path))
		}
	}
	fetchAll := func() error {
		var workers errgroup.Group
		for _, t := range targets {
			select {
			case c.svc.background <- struct{}{}:
			case <-c.svc.ctx.Done():
				return errors.Join(workers.Wait(), errStopped)
			}
			workers.Go(func() error {
				defer func() { <-c.svc.background }()
				if _, _, err := (call{program: c.program}).follow(t, query{need: needBytes}); err != nil {
					return describe(t.path, err)
				}
				return nil
			})
		}
		return workers.Wait()
	}
	if wait {
		return fetchAll()
	}
	c.svc.spawn(func() {
		if err := fetchAll(); err != nil && c.svc.ctx.Err() == nil {
			c.svc.Log.Warn().Err(err).Msg("a prefetch failed")
		}
	})
	return nil
}
