package node

import (
	"context"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/ledger"
	"dyad/internal/local"
	"dyad/internal/mirror"
	"dyad/service/internal/store"
)

// Open readies a path for the program's own open: it waits, fetches and makes
// directories as needed. With local.Stream, the program reads the file instead,
// which is the caller's to close.
func (c *Caller) Open(ctx context.Context, path string, flags local.Flags) (local.Outcome, *os.File, error) {
	t, managed := c.target(path)
	if c.Opened = 0; !managed {
		return 0, nil, nil
	} else if q := openQuery(t, flags); q.waits && flags.Has(local.TakesStream) && !flags.Has(local.Write) && c.streams(t.Name) {
		return c.openStream(ctx, t, q)
	}
	outcome, err := c.open(ctx, t, flags)
	return outcome, nil, err
}

func (c *Caller) open(ctx context.Context, t target, flags local.Flags) (local.Outcome, error) {
	if flags.Has(local.Create) && flags.Has(local.Truncate) && !flags.Has(local.Exclusive) {
		if plain, err := c.isPlainCreate(ctx, t); err != nil {
			return 0, err
		} else if plain {
			return c.beginCreating(ctx, t, flags)
		}
	}
	c.pinned.Set(t.File, c.Capacity)
	c.fetch.Prefix = intentOf(flags) == store.Appends && t.Publishes
	f, err := c.resolve(ctx, t, openQuery(t, flags))
	c.fetch.Prefix = false
	if err != nil {
		return 0, err
	}
	return c.openFound(ctx, t, flags, &f)
}

// openFound goes on once the name is resolved.
func (c *Caller) openFound(ctx context.Context, t target, flags local.Flags, f *found) (local.Outcome, error) {
	creates := flags.Has(local.Create)
	if c.Opened = idOf(&f.entry); f.mayBeDir() {
		t.ShowActivity()
	}
	switch {
	case f.linked:
		return local.Again, nil
	case f.remote && flags.Has(local.Directory):
		return 0, failure.ErrNotDir
	case f.remote && flags.Has(local.Exclusive):
		return 0, failure.Plain(unix.EEXIST)
	case f.absent && !creates:
		return 0, failure.ErrAbsent
	case f.remote && c.posix() && f.entry.Mode&0o200 == 0 && os.Geteuid() != 0:
		return 0, failure.Plain(unix.EACCES)
	case f.absent || f.remote:
		if err := c.clearForCreate(t, *f); err != nil {
			return 0, err
		}
	case f.mayBeDir():
		return c.dirOutcome(t), nil
	case f.Presence == store.Special, f.Obstructed, f.Stamp.Exists() && creates && flags.Has(local.Exclusive):
		return 0, nil
	}
	if c.readAhead(ctx, t, f); flags.Has(local.Unseen) {
		t.UseByPath(f.entry)
	}
	if !flags.Has(local.Write|local.Truncate) || flags.Has(local.Directory) {
		if f.outcome() == 0 && f.Stamp.IsRegular() && t.waits(roleBoth, flags) {
			// A file that is removed before the program opens it is to be waited for, published or not.
			return local.PublishedDir, nil
		}
		return f.outcome(), nil
	}
	if f.absent {
		return c.beginCreating(ctx, t, flags)
	}
	tracked, err := c.beginWriting(ctx, t, flags, false)
	if tracked != 0 && f.remote && c.posix() && f.Presence != store.Untracked && f.Presence != store.Unfinished {
		t.GiveMode(f.entry)
	}
	return f.outcome() | tracked, err
}

// dirOutcome has a program ask again if it then finds the directory gone from the disk.
func (c *Caller) dirOutcome(t target) local.Outcome {
	if t.Name != "" && c.space.IsDir(t.Name) {
		return local.PublishedDir
	}
	return 0
}

// isPlainCreate reports whether nothing that is published bears on a file that
// is to be created anew. Mostly the mirror can tell that as it is.
func (c *Caller) isPlainCreate(ctx context.Context, t target) (bool, error) {
	r := t.Record()
	switch {
	case c.meetsPublished(t):
		return false, nil
	case !t.Publishes:
		return true, nil
	case r.Owned():
		return c.space.Trusted(), nil
	case r.Version != 0 && r.State != ledger.Withdrawn:
		// The copy may belong under another name by now.
		return false, nil
	case !c.posix() && !strings.Contains(t.Name, "/"):
		return true, nil
	}
	if !c.space.MayCreateUnasked() {
		if err := c.space.Refresh(ctx); err != nil || c.meetsPublished(t) {
			return false, err
		}
	}
	if !c.posix() {
		return true, nil
	}
	_, published := c.space.Lookup(t.Name)
	return !published, nil
}

// beginCreating is beginWriting for a name that may be new, which under --posix
// the group hears of.
func (c *Caller) beginCreating(ctx context.Context, t target, flags local.Flags) (local.Outcome, error) {
	if c.posix() && t.Publishes && flags.Has(local.Exclusive) {
		return c.beginClaimed(ctx, t, flags)
	}
	tracked, err := c.beginWriting(ctx, t, flags, false)
	if tracked == 0 || !c.posix() {
		return tracked, err
	}
	if err := t.Announce(ctx); err != nil {
		_ = c.node.writers.OpenFailed(ctx, t.File, c.writer())
		return 0, err
	}
	return tracked, nil
}

// beginClaimed claims the name first, since a draft may be announced at any time.
func (c *Caller) beginClaimed(ctx context.Context, t target, flags local.Flags) (local.Outcome, error) {
	if parent, _ := disk.Lstat(t.Parent().Path); parent.IsDir() {
		if err := c.reserve(ctx, t); err != nil {
			return 0, err
		}
	}
	reservation := t.Reservation()
	tracked, err := c.beginWriting(ctx, t, flags, false)
	if tracked == 0 {
		t.EndReservation(reservation)
		c.space.Send()
	}
	return tracked, err
}

func intentOf(flags local.Flags) store.Intent {
	switch {
	case flags.Has(local.Truncate):
		return store.Replaces
	case flags.Has(local.Append) && flags.Has(local.Write):
		return store.Appends
	}
	return store.ChangesInPlace
}

func openQuery(t target, flags local.Flags) query {
	creates := flags.Has(local.Create)
	q := query{need: needBytes, writes: flags.Has(local.Write|local.Truncate) && t.Publishes}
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
	} else if at := c.atOrigin(t.Name); at.IsDir() || at.IsLink() {
		return true
	}
	if !strings.Contains(t.Name, "/") {
		return false
	}
	stamp, _ := disk.Lstat(t.Parent().Path)
	return !stamp.IsDir() || c.space.IsBehindFile(t.Name)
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
		if c.space.IsDir(dir.Name) {
			_ = dir.MakePublishedDir()
			return
		} else if c.atOrigin(dir.Name).IsDir() {
			_ = dir.MakeDir()
			return
		}
	}
}
