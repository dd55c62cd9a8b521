package node

import (
	"cmp"
	"context"
	"errors"

	"golang.org/x/sys/unix"

	"dyad/internal/checksum"
	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/local"
	"dyad/service/internal/store"
)

// Stat readies a path for the program's own stat, and moves no bytes. For a
// file that is not here it returns a Placeholder to describe instead.
func (c *Caller) Stat(ctx context.Context, path string, flags local.Flags) (local.Outcome, *store.Placeholder, error) {
	t, managed := c.target(path)
	for managed {
		f, err := c.resolve(ctx, t, query{waits: t.waits(roleInput, flags)})
		switch {
		case err != nil:
			return 0, nil, err
		case f.Presence == store.Copied && (f.absent && c.space.IsDir(t.Name) || (f.absent || f.remote) && f.Stamp.IsLink()):
			// This outdated copy would mislead the program's own resolution of a path.
			return local.Again, nil, t.RemoveCopy(c.reader(), f.Stamp)
		case f.absent:
			c.makeParents(t)
			return 0, nil, failure.ErrAbsent
		case f.mayBeDir():
			t.ShowActivity()
			return c.dirOutcome(t), nil, nil
		case !f.remote:
			return f.outcome(), nil, nil
		}
		if p, err := c.placeholder(ctx, t, f); !errors.Is(err, failure.ErrOutdated) {
			return 0, p, err
		}
	}
	return 0, nil, nil
}

func (c *Caller) placeholder(ctx context.Context, t target, f found) (*store.Placeholder, error) {
	p, err := t.Placeholder(f.entry)
	if err != nil {
		return nil, err
	}
	if p.Inode == 0 || c.TakesInode {
		return &p, nil
	}
	// The program would be told another inode than it will open.
	unix.Close(p.FD)
	if transfer := t.Transfer(); transfer != nil {
		return nil, c.join(ctx, transfer, 0)
	}
	return nil, failure.ErrOutdated
}

// Locate describes a file without fetching it. With local.Again there is no Location.
func (c *Caller) Locate(ctx context.Context, path string, flags local.Flags) (local.Outcome, local.Location, error) {
	t, err := c.mustManage(path)
	if err != nil {
		return 0, local.Location{}, err
	}
	f, err := c.resolve(ctx, t, query{waits: flags.Has(local.Wait), insists: true})
	e := f.entry
	where := local.Location{Owner: c.node.store.Node}
	switch {
	case err != nil:
		return 0, where, err
	case f.absent:
		return 0, where, failure.ErrAbsent
	case f.remote:
		where = local.Location{Version: e.Version, Size: e.Size, Mtime: e.Mtime, Mode: unix.S_IFREG | uint32(e.Mode), Owner: cmp.Or(e.Owner, where.Owner)}
		if e.Version == 0 && e.Size > checksum.Block {
			// It is read in blocks, and so never gets a version.
			where.Version = idOf(&e)
		}
	case f.linked && e.Name != t.Name:
		return local.Again, where, nil
	default:
		if f.mayBeDir() {
			t.ShowActivity()
		}
		stamp, err := disk.Lstat(t.Path)
		if err != nil {
			return 0, where, failure.Plain(err)
		}
		where.Size, where.Mtime, where.Mode = stamp.Size, stamp.Mtime, stamp.Mode
		if f.published {
			where.Version, where.Owner = f.version(), cmp.Or(e.Owner, where.Owner)
		}
	}
	where.Rank = rankOf(where.Owner)
	return f.outcome() &^ local.Again, where, nil
}
