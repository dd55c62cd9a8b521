package service

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"dyad/internal/disk"
	"dyad/internal/local"
	"dyad/internal/mirror"
	"dyad/internal/settings"
)

func (f found) outcome() (o local.Outcome) {
	if f.linked {
		return local.Again
	}
	if f.published && !f.remote {
		o |= local.Published
	}
	return o
}

func (c call) open(t target, flags local.Flags, res *result) error {
	creates := flags.Has(local.Create)
	q := query{need: needBytes}
	switch {
	case creates && flags.Has(local.Truncate) && !flags.Has(local.Exclusive) && !c.meetsPublished(t):
		// Nothing of an earlier version matters, so the catalog is not asked.
		return c.holdIfWriting(t, flags, res)
	case flags.Has(local.Exclusive) && creates, flags.Has(local.Directory):
		q.need = needEntry
	case creates:
		q.waits = c.waits(t, roleInput, flags)
	case flags.Has(local.Write):
		q.waits = c.waits(t, roleConsumer, flags)
	default:
		q.waits = c.waits(t, roleBoth, flags)
	}
	if creates && flags.Has(local.Truncate) {
		q.need = needEntry
	}
	c.svc.cache.pin(&c.session.pinned, t)
	f, err := c.resolve(t, q)
	switch {
	case err != nil:
		return err
	case f.linked:
		res.Outcome = local.Again
		return nil
	case f.remote && flags.Has(local.Directory):
		return errNotDir
	case f.remote && flags.Has(local.Exclusive):
		return &local.Error{Errno: unix.EEXIST}
	case f.absent && !creates:
		return errAbsent
	case f.absent || f.remote:
		if err := c.clearForCreate(t, f); err != nil {
			return err
		}
	case f.presence == foreign, f.stamp.Exists() && creates && flags.Has(local.Exclusive):
		return nil
	}
	if f.published && f.entry.Version != 0 {
		c.readAhead(t, f.entry)
	}
	res.Outcome = f.outcome()
	return c.holdIfWriting(t, flags, res)
}

// meetsPublished reports whether a file that is to be created anew needs the
// catalog all the same: it may lie in or behind something that is not here yet.
func (c call) meetsPublished(t target) bool {
	if e, ok := c.space.Lookup(t.name); ok && e.Kind == mirror.Link || t.name == "" || c.space.IsDir(t.name) {
		return true
	}
	dir, _ := mirror.Split(t.name)
	stamp, _ := disk.Lstat(t.store.path(dir))
	return !stamp.IsDir()
}

// clearForCreate readies the path of a name that the program is to create.
func (c call) clearForCreate(t target, f found) error {
	c.makeParents(t)
	if f.absent && f.presence == copied {
		if err := t.store.setAside(t.name); err != nil {
			return diskFailure("set an outdated copy aside", err)
		}
	}
	return nil
}

func (c call) holdIfWriting(t target, flags local.Flags, res *result) error {
	if !flags.Has(local.Write|local.Truncate) || flags.Has(local.Directory) {
		return nil
	}
	return c.hold(t, flags, true, res)
}

func (c call) stat(t target, flags local.Flags, res *result) error {
	f, err := c.resolve(t, query{waits: c.waits(t, roleInput, flags)})
	res.Outcome = f.outcome()
	switch {
	case err != nil:
		return err
	case f.presence == copied && (f.absent && c.space.IsDir(t.name) || (f.absent || f.remote) && f.stamp.IsLink()):
		res.Outcome = local.Again
		return c.dropObstacle(t, f.stamp)
	case f.absent:
		c.makeParents(t)
		return errAbsent
	case f.remote:
		if res.ghost, err = c.ghostOf(t, f.entry.Item); res.ghost == nil && err == nil {
			return c.stat(t, flags, res)
		}
	}
	return err
}

// dropObstacle removes an outdated copy that would lead a program's own
// resolution of a path astray.
func (c call) dropObstacle(t target, seen disk.Stamp) error {
	t.store.lock(t.name)
	defer t.store.unlock(t.name)
	if l := c.inspectLocked(t); l.presence != copied || l.stamp != seen {
		return nil
	}
	if err := disk.Remove(t.path); err != nil {
		return diskFailure("remove an outdated copy", err)
	}
	return t.store.forget(t.name, false)
}

// follow resolves a target for a program that leaves links to the service.
func (c call) follow(t target, q query) (target, found, error) {
	const maxLinks = 40
	for range maxLinks {
		f, err := c.resolve(t, q)
		if err != nil || !f.linked && (!f.stamp.IsLink() || f.remote || f.absent) {
			return t, f, err
		}
		next, ok := c.target(followOnce(t.path))
		if !ok {
			return t, found{}, nil
		}
		t = next
	}
	return t, found{}, &local.Error{Errno: unix.ELOOP}
}

// followOnce resolves the links above a path, or failing that the path itself.
func followOnce(path string) string {
	dir, base := filepath.Split(path)
	if resolved, _ := settings.RealPath(dir); filepath.Join(resolved, base) != path {
		return filepath.Join(resolved, base)
	}
	target, err := os.Readlink(path)
	if err != nil {
		return path
	}
	if !filepath.IsAbs(target) {
		target = dir + target
	}
	dir, base = filepath.Split(strings.TrimRight(target, "/"))
	dir, _ = settings.RealPath(dir)
	return filepath.Join(dir, base)
}

func (c call) locate(t target, flags local.Flags, res *result) error {
	f, err := c.resolve(t, query{waits: flags.Has(local.Wait)})
	if err != nil {
		return err
	}
	if f.absent {
		return errAbsent
	}
	where := local.Location{Owner: c.svc.Node}
	if e := f.entry; f.remote {
		where = local.Location{Version: e.Version, Size: e.Size, Mtime: e.Mtime, Mode: unix.S_IFREG | uint32(e.Mode), Owner: cmp.Or(e.Owner, c.svc.Node)}
	} else if f.linked && f.entry.Name != t.name {
		res.Outcome = local.Again
		return nil
	} else if stamp, err := disk.Lstat(t.path); err != nil {
		return plain(err)
	} else if where.Size, where.Mtime, where.Mode = stamp.Size, stamp.Mtime, stamp.Mode; f.published {
		where.Version, where.Owner = cmp.Or(f.entry.Version, f.record.Version), cmp.Or(f.entry.Owner, c.svc.Node)
	}
	where.Rank = rankOf(where.Owner)
	res.Outcome, res.Payload = f.outcome()&^local.Again, where.Append(nil)
	return nil
}

// plain passes on an errno that the program's own call would have given.
func plain(err error) error {
	errno := unix.EIO
	errors.As(err, &errno)
	return &local.Error{Errno: errno}
}
