package node

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"dyad/client/fetch"
	"dyad/internal/failure"
	"dyad/internal/local"
	"dyad/internal/mirror"
	"dyad/internal/settings"
	"dyad/service/internal/store"
)

// need is how much of a file a call wants.
type need uint8

const (
	needEntry need = iota
	needBytes
	// needSource leaves the bytes with their owner, for a ranged read.
	needSource
	// needVersion is for an open whose reads will ask for the bytes of that very version.
	needVersion
)

// query is what a call asks of a name.
type query struct {
	need  need
	waits bool
	// insists makes it wait for an absent name under --posix too.
	insists bool
	// writes says that the file is about to be changed.
	writes bool
	// streams takes a draft in place of a wait, and fetches says that a later query needs the bytes.
	streams, fetches bool
	// leased says that no other node can change the directory unheard.
	leased bool
	// refreshed says that the mirror has been brought up to date for the call,
	// committed that it has this node's entries, and seesDrafts that it has
	// other nodes' Begin entries.
	refreshed, committed, seesDrafts bool
}

// found is what a name turned out to be. Unless it is absent or remote, the
// program's own call on the path gives the right answer.
type found struct {
	store.Local
	// entry is the published version, if the answer is that. One without a
	// Version describes a file at the origin.
	entry     mirror.Entry
	published bool
	absent    bool
	remote    bool
	// partial says that a remote version has been confirmed as the newest, so that its partial copy may be read.
	partial bool
	// linked says that a link has been put on the path.
	linked bool
	// fetched says that the call has just done that, and awaited that it had to wait.
	fetched, awaited bool
	// hit says that the call has found a copy here.
	hit bool
	// draft is set if the file is being written, and is to be read as a stream.
	draft *fetch.Draft
}

func (f *found) version() uint64 { return cmp.Or(f.entry.Version, f.Record.Version) }

// mayBeDir reports whether the name is neither absent nor a file.
func (f *found) mayBeDir() bool {
	return !f.absent && !f.remote && !f.published && !f.linked && !f.Obstructed && (f.Stamp.IsDir() || !f.Stamp.Exists())
}

func (f *found) outcome() local.Outcome {
	switch {
	case f.linked:
		return local.Again
	case f.published && !f.remote:
		return local.Published
	}
	return 0
}

// These mean that the answer rests on a mirror that may lack something.
var (
	errUnconfirmed = errors.New("the mirror must be brought up to date")
	errUncommitted = errors.New("the catalog must have this node's entries")
	errDraftUnseen = errors.New("the mirror must show what other nodes are writing")
)

// resolve works out a name, waiting if the query says so.
func (c *Caller) resolve(ctx context.Context, t target, q query) (f found, err error) {
	awaited := false
	c.wentToOrigin = false
	err = c.await(ctx, t, q.waits, func() error {
		f, err = c.attempt(ctx, t, q)
		if why, isBlocked := errors.AsType[*blocked](err); isBlocked && q.streams {
			f.draft, err = c.attachOrWait(ctx, t, why)
		} else if isBlocked {
			why.needsBytes = q.need == needBytes || q.fetches
		}
		awaited = awaited || err != nil
		return err
	})
	if f.awaited = awaited; err == nil {
		c.countOpen(q, &f)
	}
	if awaited && err == nil && f.published && f.draft == nil && q.need == needBytes {
		c.node.store.Metrics.FilesHandedOver.Add(1)
	}
	// The program saw no link there, so another node's rename has just brought it.
	f.linked = f.linked || c.Follows && f.Stamp.IsLink()
	return f, err
}

// countOpen counts a call that wants another node's file, or the origin's, as a hit or a miss.
// A mount's reads are not counted, since its open has been.
func (c *Caller) countOpen(q query, f *found) {
	switch counts := c.node.store.Metrics; {
	case q.need == needEntry:
	case c.wentToOrigin, f.fetched, f.remote && !f.partial && (q.need == needVersion || c.door == 0):
		counts.Misses.Add(1)
	case f.hit:
		counts.Hits.Add(1)
	}
}

// follow is resolve for a program that leaves links to the service.
func (c *Caller) follow(ctx context.Context, t target, q query) (target, found, error) {
	for range settings.MaxLinks {
		f, err := c.resolve(ctx, t, q)
		if err != nil || f.draft != nil || !f.linked && (!f.Stamp.IsLink() || f.remote || f.absent) {
			return t, f, err
		}
		path, err := followOnce(t.Path)
		if err != nil {
			return t, f, failure.Plain(err)
		}
		next, managed := c.target(path)
		if !managed {
			return t, found{}, nil
		}
		t = next
	}
	return t, found{}, failure.Plain(unix.ELOOP)
}

// followOnce resolves the links above a path, or failing that the path itself,
// by one step only, since each link that it leads to may be outdated.
func followOnce(path string) (string, error) {
	if resolved, err := settings.FollowLinks(path, true); err != nil || resolved != path {
		return resolved, err
	}
	next, err := os.Readlink(path)
	if err != nil {
		return path, nil
	}
	if !filepath.IsAbs(next) {
		next = filepath.Dir(path) + "/" + next
	}
	return settings.FollowLinks(cmp.Or(strings.TrimRight(next, "/"), "/"), true)
}

// attempt works out a name as far as it can without waiting.
func (c *Caller) attempt(ctx context.Context, t target, q query) (found, error) {
	if t.Name == "" {
		if !q.refreshed {
			if err := c.space.Refresh(ctx); err != nil {
				return found{}, err
			}
		}
		return found{}, t.MakeDir()
	}
	dir, _ := mirror.Split(t.Name)
	for q.leased = c.space.ListingLeft(dir) > 0; ; {
		here := t.Inspect(c.reader())
		if here.Presence == store.Absent && here.Record.Owned() && !here.HasDraft {
			if err := cmp.Or(t.ForgetIfGone(), c.space.Commit(ctx, false)); err != nil {
				return found{}, err
			}
			here, q.refreshed = t.Inspect(c.reader()), false
		}
		f, err := c.decide(ctx, t, q, &here)
		switch {
		case errors.Is(err, errUnconfirmed):
			if err := c.space.Refresh(ctx); err != nil {
				return found{}, err
			}
			q.refreshed = true
		case errors.Is(err, errUncommitted):
			if err := c.space.Commit(ctx, false); err != nil {
				return found{}, err
			}
			q.committed = true
		case errors.Is(err, errDraftUnseen):
			if err := c.space.SeeAllDrafts(ctx); err != nil {
				return found{}, err
			}
			q.seesDrafts = true
		case !errors.Is(err, failure.ErrOutdated):
			f.Local = here
			return f, err
		case ctx.Err() != nil:
			return found{}, failure.Interrupted(ctx, "it keeps changing")
		}
	}
}

// PassOn goes before every answer about a path, so that no node gives an older one later.
func (c *Caller) PassOn(ctx context.Context, path string) {
	if c.space == nil || path == "" || c.space.AllHeard() {
		return
	} else if t, managed := c.target(path); managed {
		c.space.PassOn(ctx, t.Name)
	}
}
