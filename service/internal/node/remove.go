package node

// This file has the calls that remove names.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/ledger"
	"dyad/internal/local"
	"dyad/internal/mirror"
	"dyad/service/internal/store"
)

var errAtOrigin = failure.New(unix.EROFS, "it lies at the origin, which is never written: remove it there once the group has stopped")

// Unlink handles an unlink or, with local.Tree, an rmdir. local.Directory says
// that the path ended in a slash.
func (c *Caller) Unlink(ctx context.Context, path string, flags local.Flags, token uint64) (local.Outcome, error) {
	t, managed := c.target(path)
	if managed && t.Name == "" && flags.Has(local.Tree) {
		t.Dir.RemoveListOfCopies()
	}
	if !managed || t.Name == "" {
		return local.Declined, nil
	}
	s, err := c.look(ctx, t)
	switch {
	case err != nil:
	case s.exists && !s.isDir && flags.Has(local.Tree|local.Directory):
		err = failure.ErrNotDir
	case s.isDir && !flags.Has(local.Tree):
		err = failure.Plain(unix.EISDIR)
	case !c.posix() && t.Publishes && s.remote && t.IsGone() && s.entry.Flags&mirror.FromOrigin == 0 && c.space.Handled(t.Name):
		err = c.removeHandled(ctx, t, s.entry.Version, token)
	case !c.posix() || !t.Publishes:
		if err = errDeclined; s.isDir {
			t.ClearUnpublished()
		}
	case s.isDir:
		err = c.removeDir(ctx, t, token)
	case !s.exists && flags.Has(local.Tree|local.Directory):
		err = failure.ErrAbsent
	default:
		err = c.removeFile(ctx, t, &s, token)
	}
	return c.conclude(err, token)
}

// removeHandled is for another node's file that this one may remove, and has no copy
// of. Only the token could tell a repeated call from the removal of an absent name.
func (c *Caller) removeHandled(ctx context.Context, t target, version, token uint64) error {
	if err := mayChange(t); err != nil {
		return err
	}
	err := c.request(ctx, mirror.Entry{Name: t.Name, Ref: version, Item: mirror.Item{Kind: mirror.Remove}}, token, t)
	if errors.Is(err, unix.ESTALE) { // a newer version has come, as if just after the removal
		return nil
	}
	return err
}

func (c *Caller) removeFile(ctx context.Context, t target, s *sight, token uint64) error {
	// A claim can be removed like the file that it stands for.
	if _, claimed := c.space.Writer(t.Name); !s.exists && !claimed {
		return failure.ErrAbsent
	} else if err := mayChange(t); err != nil {
		return err
	} else if s.entry.Flags&mirror.FromOrigin != 0 || s.Record.State == ledger.Loaded {
		return errAtOrigin
	}
	// The log's entry takes off each disk only what DYAD has put there.
	removed := s.onlyHere || s.Record.State == ledger.Identical
	gaveUp := c.conn.GaveUp
	if removed {
		if gaveUp() {
			return failure.ErrGaveUp
		}
		gaveUp = never
		if err := disk.Remove(t.Path); err != nil && !failure.IsAbsent(err) {
			return failure.Plain(err)
		} else if err := c.node.writers.Removed(t.Place, false, false); err != nil {
			return err
		}
	}
	err := c.removeForGroup(ctx, t, token, gaveUp)
	if removed && errors.Is(err, unix.ENOENT) {
		return nil
	}
	return err
}

// never is for a removal that has begun on the disk, and is finished whatever becomes of its program.
func never() bool { return false }

func (c *Caller) removeForGroup(ctx context.Context, t target, token uint64, gaveUp func() bool) error {
	err := t.Dir.Request(ctx, mirror.Entry{Name: t.Name, Item: mirror.Item{Kind: mirror.Remove}}, token, gaveUp)
	if err == nil && c.atOrigin(t.Name).Exists() {
		c.notice(t.Path + ": the origin, which is never written, has this name too, and its file shows again")
	}
	return err
}

func (c *Caller) removeDir(ctx context.Context, t target, token uint64) error {
	if err := cmp.Or(mayChange(t), c.checkVacant(ctx, t)); err != nil {
		return err
	} else if c.atOrigin(t.Name).Exists() {
		return errAtOrigin
	}
	return cmp.Or(t.PublishUsersDir(), c.request(ctx, mirror.Entry{Name: t.Name, Item: mirror.Item{Kind: mirror.RemoveDir}}, token, t))
}

// checkVacant fails if a directory has something in it that the log may not know of.
func (c *Caller) checkVacant(ctx context.Context, t target) error {
	t.ClearUnpublished()
	entries, _ := disk.ReadDir(t.Path)
	if slices.ContainsFunc(entries, func(e os.DirEntry) bool { return !strings.HasPrefix(e.Name(), local.TempPrefix) }) {
		return failure.Plain(unix.ENOTEMPTY)
	} else if !c.posix() {
		return nil
	} else if err := c.space.SeeAllDrafts(ctx); err != nil {
		return err
	}
	if name, node, begun := c.space.BegunBelow(t.Name); begun && node != c.node.store.Node {
		return failure.New(unix.ENOTEMPTY, "node %s is writing %s: wait for that, or remove it by name", node, t.Dir.File(name).Path)
	}
	return nil
}

// Removed handles an unlink that the program has made or, with local.Tree, an
// rmdir. local.Failed says that there was no local file, which is an error only
// if the name is not published either.
func (c *Caller) Removed(ctx context.Context, path string, flags local.Flags) error {
	t, managed := c.target(path)
	if !managed || t.Name == "" {
		return nil
	}
	missed := flags.Has(local.Failed)
	if flags.Has(local.Tree) {
		t.DirGone(t.Publishes)
	} else if err := c.node.writers.Removed(t.Place, missed, c.sharesStorage()); err != nil {
		return err
	}
	if err := c.commit(ctx); err != nil {
		return err
	}
	if missed {
		if f, err := c.resolve(ctx, t, query{need: needEntry}); err != nil || f.absent {
			return cmp.Or(err, failure.ErrAbsent)
		}
	}
	e, stays := c.space.Lookup(t.Name)
	if flags.Has(local.Tree) {
		e, stays = c.space.LookupDir(t.Name)
	}
	switch {
	case !stays || !t.Publishes || e.Owner == c.node.store.Node || e.Flags&mirror.FromOrigin != 0:
	case !t.IsGone() && t.Inspect(c.reader()).Presence != store.Copied:
		// A program has made it again. A copy only means that a reader has come between.
	case c.posix() && e.Kind != mirror.Dir:
		if err := c.removeForGroup(ctx, t, 0, never); !errors.Is(err, unix.ENOENT) {
			return err
		}
	case c.space.Handled(t.Name) && e.Kind != mirror.Dir:
		t.Withdraw(e.Version)
		return c.commit(ctx)
	case !c.toldOfPosix && !c.space.Withdraws(t.Record(), e) && !c.space.Handled(t.Name):
		c.toldOfPosix = true
		c.notice(fmt.Sprintf("%s: it is node %s's, so only this node's copy is removed: to remove names for the whole group, use `dyad start --posix`", t.Path, e.Owner))
	}
	return nil
}
