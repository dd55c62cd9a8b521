package node

// This file has the calls that report what a program does to its files.

import (
	"cmp"
	"context"
	"io/fs"
	"path/filepath"
	"strings"

	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/local"
	"dyad/internal/proc"
	"dyad/internal/request"
	"dyad/internal/settings"
	"dyad/service/internal/draft"
)

// commit returns once the catalog has what this node has queued, or at once
// for a program that publishes asynchronously.
func (c *Caller) commit(ctx context.Context) error { return c.space.Commit(ctx, c.Async) }

// Inherit makes the program a writer of a file that it did not open itself.
func (c *Caller) Inherit(ctx context.Context, path string, flags local.Flags) (local.Outcome, error) {
	if t, managed := c.target(path); managed {
		return c.beginWriting(ctx, t, flags, true)
	}
	return 0, nil
}

func (c *Caller) beginWriting(ctx context.Context, t target, flags local.Flags, inherited bool) (local.Outcome, error) {
	switch {
	case t.Name == "":
		return 0, nil
	case !t.Publishes:
		return 0, c.markEdited(ctx, t)
	}
	how := draft.How{Inherited: inherited, Truncates: flags.Has(local.Truncate), Maps: flags.Has(local.Mapped)}
	if tracked, err := c.node.writers.Opened(ctx, t.File, c.writer(), how); !tracked {
		return 0, err
	}
	return local.Track, nil
}

func (c *Caller) markEdited(ctx context.Context, t target) error {
	if err := c.space.Refresh(ctx); err != nil {
		return err
	}
	return t.MarkEdited()
}

// Release handles a writer that has closed a file, and publishes it if no
// writer is left.
func (c *Caller) Release(ctx context.Context, path string, flags local.Flags) error {
	t, managed := c.target(path)
	switch {
	case !managed || !t.Publishes || t.Name == "":
		return nil
	case flags.Has(local.Failed):
		defer c.space.Send()
		return c.node.writers.OpenFailed(ctx, t.File, c.writer())
	case flags.Has(local.Abandon):
		c.node.writers.GaveUp(t.File, c.writer())
		return nil
	}
	if err := c.node.writers.Closed(ctx, t.File, c.writer()); err != nil {
		return err
	}
	if c.storageUnchecked && t.IsGone() {
		return c.otherStorage(t.Dir.Root)
	}
	return c.commit(ctx)
}

// Exit handles the program's word that it is exiting with a status.
func (c *Caller) Exit(ctx context.Context, status int) error {
	return c.node.writers.Exited(ctx, c.pid, proc.Exited(status), c.Async)
}

// Changed handles a new link, or a change of mode or time.
func (c *Caller) Changed(ctx context.Context, path string) error {
	t, managed := c.target(path)
	switch {
	case !managed || t.Name == "":
		return nil
	case !t.Publishes:
		return c.markEdited(ctx, t)
	}
	if err := c.node.writers.Changed(ctx, t.File, c.writer()); err != nil {
		return err
	}
	return c.commit(ctx)
}

// Remove handles an unlink. missed says that there was no local file, which is
// an error only if the name is not published either.
func (c *Caller) Remove(ctx context.Context, path string, missed bool) error {
	t, managed := c.target(path)
	if !managed || t.Name == "" {
		return nil
	}
	if err := c.node.writers.Removed(t.Place, missed, c.sharesStorage()); err != nil {
		return err
	}
	if err := c.commit(ctx); err != nil || !missed {
		return err
	}
	f, err := c.resolve(ctx, t, query{need: needEntry})
	if err == nil && f.absent {
		return failure.ErrAbsent
	}
	return err
}

// Rename handles the rename of a file or a tree. Either end may be unmanaged.
func (c *Caller) Rename(ctx context.Context, fromPath, toPath string, exchange bool) error {
	from, to := c.renameEnd(fromPath), c.renameEnd(toPath)
	if fromPath == toPath || from.Dir == nil && to.Dir == nil {
		return nil
	}
	names, err := movedNames(fromPath, toPath, exchange)
	for _, relative := range names {
		err = cmp.Or(err, c.node.writers.Renamed(ctx, from.below(relative).Place, to.below(relative).Place, exchange, c.writer()))
		request.Advance(ctx)
	}
	return cmp.Or(err, c.commit(ctx))
}

func (c *Caller) renameEnd(path string) target {
	t, managed := c.target(path)
	if !managed {
		t = target{}
		t.Path = path
	}
	return t
}

// movedNames lists what a rename has moved, relative to either end.
func movedNames(from, to string, exchange bool) (names []string, err error) {
	names, seen := []string{""}, map[string]bool{"": true}
	ends := []string{to}
	if exchange {
		ends = append(ends, from)
	}
	for _, end := range ends {
		if stamp, _ := disk.Lstat(end); !stamp.IsDir() {
			continue
		}
		err = cmp.Or(err, walkFiles(end, func(path string) {
			if relative, _ := settings.Below(end, path); !seen[relative] {
				names, seen[relative] = append(names, relative), true
			}
		}))
	}
	return names, err
}

// walkFiles visits the files and links at or below a path. It goes on past a
// directory that it cannot read, and returns the first such failure.
func walkFiles(root string, visit func(path string)) (failed error) {
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case failure.IsAbsent(err):
		case err != nil:
			failed = cmp.Or(failed, failure.Disk("read the tree", err))
		case (entry.Type().IsRegular() || entry.Type() == fs.ModeSymlink) && !strings.HasPrefix(entry.Name(), local.TempPrefix):
			visit(path)
		}
		return nil
	})
	return failed
}
