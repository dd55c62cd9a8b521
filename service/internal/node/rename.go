package node

// A rename of what is published is one entry in the log, and moves no bytes.
// Any other the program makes itself, and its entries then go together.

import (
	"cmp"
	"context"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/local"
	"dyad/internal/mirror"
	"dyad/internal/request"
	"dyad/internal/settings"
	"dyad/service/internal/store"
)

// endsForLog returns the two ends of a rename or link, if each node can repeat it on its own disk.
func (c *Caller) endsForLog(fromPath, toPath string) (from, to target, ok bool) {
	from, fromManaged := c.target(fromPath)
	to, toManaged := c.target(toPath)
	ok = fromManaged && toManaged && from.Dir == to.Dir && from.Publishes && to.Publishes && from.Name != "" && to.Name != "" &&
		!c.PublishAtExit && !c.sharesStorage() && !from.Dir.SharedWithService() && !c.atOrigin(from.Name).Exists()
	return from, to, ok
}

// Move handles a rename. local.Exclusive is RENAME_NOREPLACE, and local.Directory
// says that a path ended in a slash.
func (c *Caller) Move(ctx context.Context, fromPath, toPath string, flags local.Flags, token uint64) (local.Outcome, error) {
	from, to, ok := c.endsForLog(fromPath, toPath)
	if !ok {
		return local.Declined, nil
	}
	err := c.atOneMoment(ctx, from, to, func() error { return c.prepareMove(ctx, from, to, flags) })
	if err == nil && from.Name != to.Name {
		e := mirror.Entry{Name: from.Name, Text: to.Name, Item: mirror.Item{Kind: mirror.Move}}
		if flags.Has(local.Exclusive) {
			e.Flags = mirror.Exclusive
		} else if flags.Has(local.Exchange) {
			e.Flags = mirror.Exchange
		}
		err = c.request(ctx, e, token, from, to)
	}
	return c.conclude(err, token)
}

func (c *Caller) prepareMove(ctx context.Context, from, to target, flags local.Flags) error {
	source, err := c.look(ctx, from)
	if err != nil {
		return err
	}
	target, err := c.look(ctx, to)
	if err != nil {
		return err
	}
	exchange := flags.Has(local.Exchange)
	if err := checkMove(from, to, &source, &target, flags); err != nil || from.Name == to.Name {
		return err
	} else if source.onlyHere || exchange && (target.onlyHere || c.atOrigin(to.Name).Exists()) ||
		c.changesLinks(from, to) || exchange && c.changesLinks(to, from) {
		return errDeclined
	}
	err = cmp.Or(mayChange(from), mayChange(to))
	switch {
	case err != nil:
	case exchange:
		err = c.publishAll(ctx, to, &target)
	case target.isDir:
		err = c.checkVacant(ctx, to)
	case !target.exists:
		err = c.clearForCreate(to, target.found)
	}
	if flags.Has(local.Exclusive) && err == nil {
		err = c.space.SeeAllDrafts(ctx)
	}
	if err != nil {
		return err
	}
	return c.publishAll(ctx, from, &source)
}

// checkMove gives the errors that depend only on what the two names are, in the kernel's order.
func checkMove(from, to target, source, target *sight, flags local.Flags) error {
	rest, intoItself := mirror.Below(from.Name, to.Name)
	_, ontoAncestor := mirror.Below(to.Name, from.Name)
	exchange := flags.Has(local.Exchange)
	var errno unix.Errno
	switch {
	case !source.exists, exchange && !target.exists:
		errno = unix.ENOENT
	case target.exists && flags.Has(local.Exclusive):
		errno = unix.EEXIST
	case flags.Has(local.Directory) && !source.isDir:
		errno = unix.ENOTDIR
	case intoItself && rest == "":
		return nil
	case intoItself, ontoAncestor && exchange:
		errno = unix.EINVAL
	case ontoAncestor:
		errno = unix.ENOTEMPTY
	case exchange || !target.exists || source.isDir == target.isDir:
		return nil
	case source.isDir:
		errno = unix.ENOTDIR
	default:
		errno = unix.EISDIR
	}
	return failure.Plain(errno)
}

// changesLinks reports whether a rename takes a link to where its text, which
// without --posix is relative and stays inside, may mean something else.
func (c *Caller) changesLinks(from, to target) (changes bool) {
	if c.posix() || from.Parent().Name == to.Parent().Name {
		return false
	} else if e, _ := c.space.Lookup(from.Name); e.Kind == mirror.Link {
		return true
	}
	c.space.Walk(from.Name, func(e mirror.Entry) bool {
		changes = e.Kind == mirror.Link && !mirror.LinkStaysInside(e.Name[len(from.Name)+1:], e.Text)
		return !changes
	})
	return changes
}

// publishAll queues what this node has of a tree and the catalog does not, so
// that the rename takes it along.
func (c *Caller) publishAll(ctx context.Context, top target, s *sight) error {
	if !s.isDir {
		return nil
	}
	return walkTree(top.Path, func(relative string, isDir bool) error {
		request.Advance(ctx)
		t := top.below(relative)
		switch {
		case !mirror.ValidName(t.Name):
			return nil
		case isDir:
			return t.PublishUsersDir()
		}
		return c.node.writers.Hasten(ctx, t.File, c.writer())
	})
}

// Renamed handles a rename that the program has made. Either end may be unmanaged.
func (c *Caller) Renamed(ctx context.Context, fromPath, toPath string, exchange bool) error {
	from, to := c.renameEnd(fromPath), c.renameEnd(toPath)
	if fromPath == toPath || from.Dir == nil && to.Dir == nil {
		return nil
	}
	var together store.Together
	names, seen := []string{""}, map[string]bool{"": true}
	ends := []target{to}
	if exchange {
		ends = append(ends, from)
	}
	var err error
	for _, end := range ends {
		err = cmp.Or(err, walkTree(end.Path, func(relative string, isDir bool) error {
			if t := end.below(relative); isDir && t.Publishes && c.ReportsDirs && !c.PublishAtExit && mirror.ValidName(t.Name) {
				return together.PublishDir(t.File)
			} else if !isDir && !seen[relative] {
				names, seen[relative] = append(names, relative), true
			}
			return nil
		}))
	}
	for _, relative := range names {
		err = cmp.Or(err, c.node.writers.Renamed(ctx, from.below(relative).Place, to.below(relative).Place, exchange, c.writer(), &together))
		request.Advance(ctx)
	}
	c.withdrawDirs(from, &together)
	c.withdrawDirs(to, &together)
	together.End(c.space)
	if to.Dir != nil {
		to.EndReservation(to.Reservation())
	}
	return cmp.Or(err, c.commit(ctx))
}

// withdrawDirs is for the published directories that a rename has taken away from one of its ends.
func (c *Caller) withdrawDirs(end target, together *store.Together) {
	if !end.Publishes || end.Name == "" || !c.space.IsDir(end.Name) {
		return
	}
	var dirs []string
	c.space.Walk(end.Name, func(e mirror.Entry) bool {
		if e.Kind == mirror.Dir {
			dirs = append(dirs, e.Name)
		}
		return true
	})
	for _, name := range append(dirs, end.Name) {
		if stamp, _ := disk.Lstat(end.Dir.File(name).Path); !stamp.IsDir() {
			together.WithdrawDir(end.Dir.File(name))
		}
	}
}

func (c *Caller) renameEnd(path string) target {
	t, managed := c.target(path)
	if !managed {
		t = target{}
		t.Path = path
	}
	return t
}

// walkTree visits the files, links and directories at or below a path, each
// directory before its contents. It goes on past a failure, and returns the first.
func walkTree(root string, visit func(relative string, isDir bool) error) (failed error) {
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch relative, _ := settings.Below(root, path); {
		case failure.IsAbsent(err):
		case err != nil:
			failed = cmp.Or(failed, failure.Disk("read the tree", err))
		case entry.IsDir() && relative == local.PrivateDir:
			return fs.SkipDir
		case slices.Contains([]fs.FileMode{0, fs.ModeSymlink, fs.ModeDir}, entry.Type()) && !strings.HasPrefix(entry.Name(), local.TempPrefix):
			failed = cmp.Or(failed, visit(relative, entry.IsDir()))
		}
		return nil
	})
	return failed
}
