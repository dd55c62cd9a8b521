package node

// This file has the calls that report what a program does to its files.

import (
	"cmp"
	"context"

	"dyad/internal/disk"
	"dyad/internal/local"
	"dyad/internal/proc"
	"dyad/service/internal/draft"
	"dyad/service/internal/store"
)

// commit returns once the catalog has what this node has queued, or at once
// for a program that publishes asynchronously.
func (c *Caller) commit(ctx context.Context) error { return c.space.Commit(ctx, c.Async) }

// Inherit makes the program a writer of a file that it did not open itself, or takes its word that it local.Rewrites one.
func (c *Caller) Inherit(ctx context.Context, path string, flags local.Flags) (local.Outcome, error) {
	t, managed := c.target(path)
	if managed && flags.Has(local.Rewrites) {
		c.node.writers.Rewrites(t.File, c.writer())
	} else if managed {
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
	how := draft.How{Inherited: inherited, Truncates: flags.Has(local.Truncate), Maps: flags.Has(local.Mapped), Guarded: flags.Has(local.Guarded)}
	intent := intentOf(flags)
	if inherited && intent != store.Appends {
		// Whoever opened it did so without DYAD, and mostly to truncate it.
		intent = store.Replaces
	}
	if tracked, err := c.node.writers.Opened(ctx, t.File, c.writer(), how, intent); !tracked {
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
		if reservation := t.Reservation(); reservation != 0 {
			err := c.node.writers.OpenFailed(ctx, t.File, c.writer())
			t.EndReservation(reservation)
			return cmp.Or(err, c.commit(ctx))
		}
		return c.node.writers.OpenFailed(ctx, t.File, c.writer())
	case flags.Has(local.Abandon):
		c.node.writers.GaveUp(t.File, c.writer())
		return nil
	}
	verdict, err := c.node.writers.Closed(ctx, t.File, c.writer())
	if err != nil {
		return err
	}
	if c.storageUnchecked && t.IsGone() {
		return c.otherStorage(t.Dir.Root)
	}
	if err := c.commit(ctx); err != nil {
		return err
	}
	if c.notice(verdict.Notice()); c.posix() || verdict != nil {
		return c.node.writers.Refusal(t.File)
	}
	return nil
}

// Exit handles the program's word, or its mount's, on how it is ending.
func (c *Caller) Exit(ctx context.Context, ending proc.Ending) error {
	return c.node.writers.Exited(ctx, c.pid, ending, c.Async)
}

// Changed handles a new link or directory, or a change of mode or time.
func (c *Caller) Changed(ctx context.Context, path string) error {
	t, managed := c.target(path)
	switch stamp, _ := disk.Lstat(path); {
	case !managed || t.Name == "":
		return nil
	case stamp.IsDir() && t.Publishes && c.ReportsDirs && (!c.PublishAtExit || c.posix()):
		return cmp.Or(t.DirChanged(), c.commit(ctx))
	case stamp.IsDir():
		return nil
	case !t.Publishes:
		return c.markEdited(ctx, t)
	}
	if err := c.node.writers.Changed(ctx, t.File, c.writer()); err != nil {
		return err
	}
	return c.commit(ctx)
}
