package node

import (
	"context"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"dyad/internal/ledger"
	"dyad/internal/local"
	"dyad/internal/mirror"
	"dyad/service/internal/store"
)

// Describe answers for many names of one directory from the mirror, where
// [Caller.Stat] would ask each one's owner. The answers hold for the lease,
// counted from the call. With local.NoWait they are a snapshot, and it is zero.
func (c *Caller) Describe(ctx context.Context, path string, flags local.Flags, bases []string) (all []local.Description, lease time.Duration, err error) {
	all = make([]local.Description, len(bases))
	dir, managed := c.target(path)
	if !managed || c.sharesStorage() {
		return all, 0, nil
	}
	if flags.Has(local.NoWait) {
		err = c.space.Refresh(ctx)
	} else if lease, err = c.space.LeaseListing(ctx, dir.Name); lease <= 0 {
		return all, 0, err
	}
	if err != nil {
		return nil, 0, err
	}
	prefix := strings.TrimSuffix(path, "/") + "/"
	for i, base := range bases {
		// A name that is the root of another managed directory is not under the lease.
		if t, managed := c.target(prefix + base); managed && t.Dir == dir.Dir && t.Name != "" && !strings.Contains(base, "/") {
			all[i] = c.describe(t)
		}
	}
	return all, lease, nil
}

// describe covers only the plain cases, and leaves the others to [Caller.decide].
func (c *Caller) describe(t target) local.Description {
	e, published := c.space.Lookup(t.Name)
	if !published || e.Kind != mirror.File || e.Flags&mirror.FromOrigin != 0 {
		return local.Description{}
	}
	remote := local.Description{Outcome: local.Placeholder, Version: e.Version, Owner: e.Owner,
		Size: e.Size, Mtime: e.Mtime, Mode: unix.S_IFREG | uint32(e.Mode)}
	if isUnknownHere(t) {
		// A look at the disk would cost more than all the rest, and the program takes its own.
		return remote
	}
	here := t.Inspect(c.reader())
	r, stamp, copied := &here.Record, here.Stamp, here.Presence == store.Copied && here.Stamp.IsRegular()
	switch {
	case here.HasDraft || here.Obstructed || c.space.Withdraws(here.Record, e):
	case copied && here.Has(e),
		here.Presence == store.Own && r.State == ledger.Original && r.Matches(stamp) && r.Version == e.Version:
		return local.Description{Outcome: local.Published, Version: e.Version, Owner: e.Owner,
			Size: stamp.Size, Mtime: stamp.Mtime, Mode: stamp.Mode}
	case (copied || here.Presence == store.Absent) && !r.Owned():
		return remote
	}
	return local.Description{}
}

func isUnknownHere(t target) bool {
	l := t.Lock()
	defer l.Unlock()
	return l.Record() == ledger.Record{} && l.Draft() == nil
}
