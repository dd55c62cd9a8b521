package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"dyad/client/fetch"
	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/ledger"
	"dyad/internal/mirror"
	"dyad/service/internal/store"
)

// decide weighs what is here against what the mirror has.
func (c *Caller) decide(ctx context.Context, t target, q query, here *store.Local) (found, error) {
	e, published := c.space.Lookup(t.Name)
	published = published && !c.space.Withdraws(here.Record, e)
	r, isDir := &here.Record, here.Stamp.IsDir()
	switch {
	case isDir && published && t.RemoveEmptyDir():
		return found{}, failure.ErrOutdated
	case isDir && !q.refreshed:
		return found{}, errUnconfirmed
	case isDir && c.isStale(t) && t.ClearStaleDir():
		return found{}, failure.ErrOutdated
	case isDir && !c.space.IsDir(t.Name), here.Presence == store.Special && !isDir:
		// A link may have come onto the path since the program resolved it.
		return c.decideAbove(ctx, t, q)
	case here.Presence == store.Special || here.Presence == store.Own && here.HasDraft:
		return found{}, nil
	case here.Presence == store.Own:
		return c.decideOwn(t, q, here)
	case here.Presence == store.Writing && !r.Owned() && r.Matches(here.Stamp):
		// Its writer is about to replace a copy, which may be outdated.
		return found{}, &blocked{reason: here.Reason, polled: true, vague: true}
	case here.Presence == store.Writing,
		here.Presence == store.Unfinished && q.refreshed && (!published || isNoNewer(e, r)):
		if !c.willWait(t, q) || !c.awaitsAbsent(t, q) && (!published && r.Version == 0 || t.IsUnreadable()) {
			// The program gets the file as it is, as in an ordinary directory.
			return found{}, nil
		}
		return found{}, c.blockUnlessFinal(t, q, here.Reason)
	case (here.Presence == store.Unfinished || here.Obstructed) && !q.refreshed:
		return found{}, errUnconfirmed
	case published:
		return c.decidePublished(ctx, t, q, here, e)
	}
	return c.decideUnpublished(ctx, t, q, here)
}

// isStale reports whether a directory that the service made may be removed, if the catalog lacks it.
func (c *Caller) isStale(t target) bool { return c.posix() && !c.atOrigin(t.Name).IsDir() }

// decideOwn needs no word from the catalog, since a node that takes the file
// from this one sees to it that the mirror here has heard.
func (c *Caller) decideOwn(t target, q query, here *store.Local) (found, error) {
	r := &here.Record
	switch {
	case (here.Undecided || c.posix() && r.Flags&ledger.Logged == 0) && !q.committed:
		return found{}, errUncommitted
	case here.Undecided:
		return found{}, &blocked{reason: "it is being joined with another node's change", polled: true, certain: true}
	case !q.refreshed && !c.space.Trusted():
		return found{}, errUnconfirmed
	case q.writes && c.space.IsOthersTurn(t.Name):
		return found{}, &blocked{reason: "another node is changing it", polled: true, certain: true}
	}
	return found{published: r.State == ledger.Original && r.Matches(here.Stamp)}, nil
}

// isNoNewer reports whether e is no newer than a local record: it is the
// same version, or the one that this node's own entry is about to replace.
func isNoNewer(e mirror.Entry, r *ledger.Record) bool {
	return e.Version == r.Version || r.Owned() && r.Flags&ledger.Logged == 0
}

func (c *Caller) willWait(t target, q query) bool { return q.waits && !c.neverAwaits(t.Name) }

// awaitsAbsent reports whether a call that waits does so for a name that nobody is writing.
func (c *Caller) awaitsAbsent(t target, q query) bool {
	return !c.posix() || q.insists || t.role == roleInput
}

// blockUnlessFinal waits for a name, unless its directory is sealed or has failed.
func (c *Caller) blockUnlessFinal(t target, q query, reason string) error {
	switch outcome := c.space.Outcome(t.Name); {
	case outcome.Final() && !q.refreshed:
		return errUnconfirmed
	case outcome.Failure != "":
		return taskFailure(outcome)
	case outcome.Sealed && !t.BeingWritten():
		return failure.ErrAbsent
	}
	return &blocked{reason: reason, vague: true}
}

func taskFailure(outcome mirror.Outcome) error {
	return failure.New(unix.EIO, "it will not come, since the task that produces it %s: run that task again", outcome.Failure)
}

func (c *Caller) decideUnpublished(ctx context.Context, t target, q query, here *store.Local) (found, error) {
	// A program that is going to wait hears of the entry anyway.
	waits, absent := c.willWait(t, q), here.Presence == store.Absent
	if !q.refreshed && (!waits || !absent || c.Origin != "" || !c.awaitsAbsent(t, q)) {
		return found{}, errUnconfirmed
	}
	if absent && !here.Obstructed && c.space.IsDir(t.Name) {
		return found{}, t.MakePublishedDir()
	}
	if f, err := c.decideAbove(ctx, t, q); f.linked || err != nil {
		return f, err
	}
	untracked := here.Presence == store.Untracked
	if here.Obstructed || here.Presence == store.Edited || untracked && !t.MayBeOthersDraft(c.reader(), here.Stamp) {
		return found{}, nil
	}
	if f, there, err := c.decideAtOrigin(ctx, t, q, here); there {
		return f, err
	}
	if !waits {
		// Where others write the same directory, not waiting means taking what is there.
		return found{absent: !untracked}, nil
	}
	if !c.awaitsAbsent(t, q) {
		if node, writing := c.space.Writer(t.Name); writing {
			return found{}, &blocked{reason: "node " + node + " is writing it", vague: true}
		} else if !q.seesDrafts {
			return found{}, errDraftUnseen
		}
		return found{absent: !untracked}, nil
	}
	if err := c.blockUnlessFinal(t, q, "nobody has published it"); !errors.Is(err, failure.ErrAbsent) {
		return found{}, err
	}
	return found{absent: true}, nil
}

// decideAbove looks at what is published on the way to an absent name.
func (c *Caller) decideAbove(ctx context.Context, t target, q query) (found, error) {
	for dir, _ := mirror.Split(t.Name); dir != ""; dir, _ = mirror.Split(dir) {
		e, published := c.space.Lookup(dir)
		if !published && c.space.IsDir(dir) {
			break
		} else if !published {
			continue
		}
		above := t
		above.File = t.Dir.File(dir)
		switch stamp, _ := disk.Lstat(above.Path); {
		case stamp.IsDir():
			continue
		case !q.refreshed:
			return found{}, errUnconfirmed
		case e.Kind != mirror.Link:
			return found{}, failure.ErrNotDir
		}
		_, err := c.attempt(ctx, above, query{refreshed: true})
		return found{linked: err == nil}, err
	}
	return found{}, nil
}

func (c *Caller) decidePublished(ctx context.Context, t target, q query, here *store.Local, e mirror.Entry) (found, error) {
	f, have := found{entry: e, published: true}, here.Has(e)
	if !have && c.sharesStorageWith(e.Owner) && e.Flags&mirror.FromOrigin == 0 {
		return f, c.decideShared(ctx, t, q, here, e)
	}
	if !have && here.Presence == store.Untracked {
		if identical, err := t.IsIdentical(ctx, here.Stamp, e); err != nil {
			return f, err
		} else if identical {
			return f, cmp.Or(t.RecordIdentical(here.Stamp, e), failure.ErrOutdated)
		}
	}
	if !have && here.HasBytesOf(e) {
		return f, cmp.Or(t.Adopt(c.reader(), here, e), failure.ErrOutdated)
	}
	if !have && here.Presence == store.Copied && here.InUse && (q.need == needBytes || q.need == needVersion || e.Kind == mirror.Link) {
		// The writer here keeps the version that it opened, and its close settles the rest.
		if q.writes || t.WrittenBy(c.reader()) {
			return found{}, nil
		}
		return f, &blocked{reason: "a program on this node has an earlier version open for writing", polled: true, vague: true}
	}
	// A fetch needs no confirming: the owner serves only its newest version.
	fetches := !have && q.need != needEntry && q.need != needVersion && e.Kind != mirror.Link
	if fetches && q.need == needSource && t.Partial(idOf(&e)) != nil {
		fetches, f.partial = false, true
	}
	trusted := q.refreshed || have && (c.Immutable || q.leased || c.node.store.HasLease(e.Name, e.Version))
	// Bytes that are to be read later must still be with their owner.
	later := !have && q.need == needVersion && e.Kind == mirror.File && e.Flags&mirror.FromOrigin == 0
	if later || !fetches && !trusted {
		if verdict := c.fetch.AskOwner(ctx, e); verdict == fetch.Unconfirmed && !trusted {
			return f, errUnconfirmed
		} else if verdict == fetch.Changing && later {
			return f, c.waitIfChanging(t, e, failure.ErrChanging)
		}
	}
	switch {
	case have:
		f.published = here.Presence == store.Copied
		f.hit = q.need != needEntry
		t.Touch()
	case e.Kind == mirror.Link:
		f.linked = true
		return f, c.waitIfChanging(t, e, t.InstallLink(ctx, c.reader(), e))
	case q.need != needBytes:
		f.remote = true
	default:
		f.fetched = true
		return f, c.waitIfChanging(t, e, c.fetchFile(ctx, t, e))
	}
	return f, nil
}

// waitIfChanging turns an owner's "being changed" into a wait.
func (c *Caller) waitIfChanging(t target, e mirror.Entry, err error) error {
	if !errors.Is(err, failure.ErrChanging) {
		return err
	}
	if outcome := c.space.Outcome(t.Name); outcome.Failure != "" {
		return taskFailure(outcome)
	}
	return &blocked{reason: fmt.Sprintf("it is being changed on node %s, or its writer there failed", e.Owner), polled: true, vague: true}
}
