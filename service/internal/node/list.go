package node

import (
	"context"
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/local"
	"dyad/internal/mirror"
	"dyad/service/internal/origin"
	"dyad/service/internal/store"
)

var errUnsealed = &blocked{reason: "it is not sealed, which takes the end of its `dyad run --out` task, or `dyad seal`", vague: true}

// List visits what a directory holds besides what is on this node's disk, by
// its DT_ type, and as local.Hidden what on the disk must not show. visit must
// not block. It returns the directory's inode, by which the program can tell
// that a rename has not put another in its place.
func (c *Caller) List(ctx context.Context, path string, flags local.Flags, visit func(kind byte, base string)) (inode uint64, err error) {
	t, managed := c.target(path)
	if !managed {
		return 0, nil
	}
	if err := c.awaitListing(ctx, t, flags); err != nil {
		return 0, err
	}
	for {
		if inode, err = c.listPublished(ctx, t, visit); err == nil {
			break
		} else if !errors.Is(err, failure.ErrOutdated) {
			return 0, err
		} else if ctx.Err() != nil {
			return 0, failure.Interrupted(ctx, "it keeps changing")
		}
	}
	c.eachHidden(t, func(base string) { visit(local.Hidden, base) })
	if t.Name == "" {
		visit(local.Hidden, local.PrivateDir)
	}
	return inode, nil
}

// listPublished gives failure.ErrOutdated, and has visited nothing, if the name has just changed.
func (c *Caller) listPublished(ctx context.Context, t target, visit func(kind byte, base string)) (inode uint64, err error) {
	atOrigin, err := c.listOrigin(ctx, t)
	if err != nil {
		return 0, err
	}
	before := c.space.Glance(t.Name)
	f, err := c.resolve(ctx, t, query{refreshed: true})
	switch {
	case err != nil:
		return 0, err
	case f.absent:
		return 0, failure.ErrAbsent
	case f.remote:
		return 0, failure.ErrNotDir
	}
	// The lock keeps renames off the directory.
	l := t.Lock()
	defer l.Unlock()
	if c.space.ChangedSince(before) {
		return 0, failure.ErrOutdated
	}
	if stamp, _ := disk.Lstat(t.Path); stamp.IsDir() {
		inode = stamp.Inode
	}
	c.eachChild(t, atOrigin, func(base string, kind byte, _ int64) { visit(kind, base) })
	return inode, nil
}

// awaitListing brings the mirror up to date, in an --in directory once it is sealed.
func (c *Caller) awaitListing(ctx context.Context, t target, flags local.Flags) error {
	waits := t.role == roleInput && !flags.Has(local.NoWait) && !c.neverAwaits(t.Name)
	return c.await(ctx, t, true, func() error {
		if waits && !c.space.Outcome(t.Name).Final() && !c.atOrigin(t.Name).IsDir() {
			return errUnsealed
		}
		if err := c.space.Refresh(ctx); err != nil || !waits {
			return err
		}
		switch outcome := c.space.Outcome(t.Name); {
		case outcome.Failure != "":
			return taskFailure(outcome)
		case !outcome.Sealed && !c.atOrigin(t.Name).IsDir():
			return errUnsealed
		}
		return nil
	})
}

// eachChild visits what is published in a directory, by name, and then what only the origin has.
func (c *Caller) eachChild(t target, atOrigin []origin.Entry, visit func(base string, kind byte, size int64)) {
	type child struct {
		base string
		kind byte
		size int64
	}
	children := make([]child, 0, c.space.CountFiles(t.Name))
	c.space.Children(t.Name, func(base string, item mirror.Item) {
		children = append(children, child{base, [...]byte{0: unix.DT_DIR, mirror.File: unix.DT_REG, mirror.Link: unix.DT_LNK}[item.Kind], item.Size})
	})
	// A program that opens them as they are listed can then be read ahead of.
	slices.SortFunc(children, func(a, b child) int { return strings.Compare(a.base, b.base) })
	for _, child := range children {
		visit(child.base, child.kind, child.size)
	}
	for _, e := range atOrigin {
		name := t.below(e.Base).Name
		if _, published := c.space.Lookup(name); !published && !c.space.IsDir(name) {
			visit(e.Base, e.Type(), e.Size)
		}
	}
}

func (c *Caller) listOrigin(ctx context.Context, t target) ([]origin.Entry, error) {
	if c.Origin == "" {
		return nil, nil
	}
	return c.node.origins.List(ctx, c.Origin, t.Name)
}

// eachHidden visits the files on disk that do not exist for the program: copies
// of names that are not published, and for a consumer, other programs' drafts.
func (c *Caller) eachHidden(t target, visit func(base string)) {
	names, consumes := t.Dir.Orphans(), t.role >= roleConsumer
	if consumes {
		names = append(names, t.Dir.DraftNames()...)
	}
	for _, name := range names {
		dir, base := mirror.Split(name)
		if _, published := c.space.Lookup(name); published || dir != t.Name || c.atOrigin(name).Exists() {
			continue
		}
		if c.posix() && t.below(base).ClearStaleDir() {
			continue
		}
		if p := t.below(base).Inspect(c.reader()).Presence; p == store.Copied || consumes && (p == store.Writing || p == store.Unfinished) {
			visit(base)
		}
	}
}
