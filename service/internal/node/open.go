package node

import (
	"context"
	"strings"

	"golang.org/x/sys/unix"

	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/local"
	"dyad/internal/mirror"
	"dyad/service/internal/store"
)

// Open readies a path for the program's own open: it waits, fetches and makes
// directories as needed.
func (c *Caller) Open(ctx context.Context, path string, flags local.Flags) (local.Outcome, error) {
	t, managed := c.target(path)
	if !managed {
		return 0, nil
	}
	creates := flags.Has(local.Create)
	if creates && flags.Has(local.Truncate) && !flags.Has(local.Exclusive) && !c.meetsPublished(t) {
		// Nothing of an earlier version matters, so the catalog is not asked.
		return c.beginWriting(ctx, t, flags, false)
	}
	c.pinned.Set(t.File, c.Capacity)
	f, err := c.resolve(ctx, t, openQuery(t, flags))
	switch {
	case err != nil:
		return 0, err
	case f.linked:
		return local.Again, nil
	case f.remote && flags.Has(local.Directory):
		return 0, failure.ErrNotDir
	case f.remote && flags.Has(local.Exclusive):
		return 0, failure.Plain(unix.EEXIST)
	case f.absent && !creates:
		return 0, failure.ErrAbsent
	case f.absent || f.remote:
		if err := c.clearForCreate(t, f); err != nil {
			return 0, err
		}
	case f.Presence == store.Special, f.Stamp.Exists() && creates && flags.Has(local.Exclusive):
		return 0, nil
	}
	if f.published && f.entry.Version != 0 {
		c.readAhead(ctx, t, f.entry)
	}
	if !flags.Has(local.Write|local.Truncate) || flags.Has(local.Directory) {
		return f.outcome(), nil
	}
	tracked, err := c.beginWriting(ctx, t, flags, false)
	return f.outcome() | tracked, err
}

func openQuery(t target, flags local.Flags) query {
	creates := flags.Has(local.Create)
	q := query{need: needBytes}
	switch {
	case flags.Has(local.Exclusive) && creates, flags.Has(local.Directory):
		q.need = needEntry
	case creates:
		q.waits = t.waits(roleInput, flags)
	case flags.Has(local.Write):
		q.waits = t.waits(roleConsumer, flags)
	default:
		q.waits = t.waits(roleBoth, flags)
	}
	if creates && flags.Has(local.Truncate) {
		q.need = needEntry
	}
	return q
}

// meetsPublished reports whether a file that is to be created anew needs the
// catalog all the same: it may lie in or behind something that is not here yet.
func (c *Caller) meetsPublished(t target) bool {
	if e, ok := c.space.Lookup(t.Name); ok && e.Kind == mirror.Link || t.Name == "" || c.space.IsDir(t.Name) {
		return true
	}
	if !strings.Contains(t.Name, "/") {
		return false
	}
	stamp, _ := disk.Lstat(t.Parent().Path)
	return !stamp.IsDir()
}

// clearForCreate readies the path of a name that the program is to create.
func (c *Caller) clearForCreate(t target, f found) error {
	c.makeParents(t)
	if f.absent && f.Presence == store.Copied {
		return t.SetAsideCopy(c.reader())
	}
	return nil
}

// makeParents makes the directories above a name that exist elsewhere. If that
// fails, so does the program's own call.
func (c *Caller) makeParents(t target) {
	for dir := t.Parent(); dir.Name != ""; dir = dir.Parent() {
		if c.space.IsDir(dir.Name) || c.atOrigin(dir.Name).IsDir() {
			_ = dir.MakeDir()
			return
		}
	}
}
