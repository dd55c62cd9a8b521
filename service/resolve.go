package service

import (
	"cmp"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"dyad/internal/disk"
	"dyad/internal/ledger"
	"dyad/internal/mirror"
)

// need is how much of a file a request wants.
type need uint8

const (
	needEntry need = iota
	needBytes
	// needSource leaves the bytes with their owner, for a ranged read.
	needSource
)

// query is what a request asks of a name.
type query struct {
	need  need
	waits bool
	// synced says that the mirror has been brought up to date for the request.
	synced bool
}

// found is what a name turned out to be. Unless it is absent or remote, the
// program's own call on the path gives the right answer.
type found struct {
	localFile
	// entry is the published version, if the answer is that. One without a
	// Version describes a file at the origin.
	entry     mirror.Entry
	published bool
	absent    bool
	remote    bool
	// linked says that a link has been put on the path.
	linked bool
}

// blocked is an attempt's way of saying that the request must wait.
type blocked struct {
	reason string
	// polled says that no entry need announce the end of the wait.
	polled bool
	// certain says that the name exists, so that even a call that does not
	// wait for absent names waits.
	certain bool
}

func (b *blocked) Error() string { return b.reason }

// attempt works out a name as far as it can without waiting.
func (c call) attempt(t target, q query) (found, error) {
	if t.name == "" {
		return found{}, disk.MakeDir(t.path)
	}
	for {
		l := c.inspect(t)
		e, published := c.space.Lookup(t.name)
		if l.presence == vacant && l.record.Owned() {
			t.store.recheck(t.name)
			if t.store.Get(t.name).State == ledger.Withdrawn {
				if err := c.space.commit(false); err != nil {
					return found{}, err
				}
				q.synced = false
			}
		}
		if l.record.State == ledger.Withdrawn && l.record.Version > e.Version {
			published = false
		}
		var f found
		var err error
		switch {
		case l.presence == foreign && l.stamp.IsDir() && published && disk.RemoveDir(t.path) == nil:
			continue
		case l.presence == foreign && l.stamp.IsDir() && q.need != needEntry && !q.synced:
			err = errUnconfirmed
		case l.presence == foreign || l.presence == mine:
			f.published = l.record.State == ledger.Original && l.record.Matches(l.stamp) && t.store.draft(t.name) == nil
		case l.presence == writing && !l.record.Owned() && l.record.Matches(l.stamp):
			// Its writer is about to replace a copy, which may be outdated.
			err = &blocked{reason: l.reason, polled: true}
		case l.presence == writing, l.presence == unfinished && q.synced && (!published || e.Version <= l.record.Version):
			err = c.awaitWriter(t, q, l.reason)
		case l.presence == unfinished && !q.synced, l.obstructed && !q.synced:
			err = errUnconfirmed
		case published:
			f, err = c.resolvePublished(t, q, l, e)
		default:
			f, err = c.resolveUnpublished(t, q, l)
		}
		switch {
		case errors.Is(err, errUnconfirmed):
			if err := c.sync(); err != nil {
				return found{}, err
			}
			q.synced = true
		case errors.Is(err, errMovedOn) && c.svc.ctx.Err() == nil:
		default:
			f.localFile = l
			return f, err
		}
	}
}

// errUnconfirmed means that the answer rests on a mirror that may lag.
var errUnconfirmed = errors.New("the mirror must be brought up to date")

func (c call) willWait(t target, q query) bool { return q.waits && !c.neverAwaits(t.name) }

// awaitWriter is for a local file that is not published. A program that does
// not wait gets it as it is, as in an ordinary directory.
func (c call) awaitWriter(t target, q query, reason string) error {
	if !c.willWait(t, q) {
		return nil
	}
	return c.blockUnlessClosed(t, q, reason)
}

func (c call) blockUnlessClosed(t target, q query, reason string) error {
	switch gate := c.space.Gate(t.name); {
	case gate.Closed() && !q.synced:
		return errUnconfirmed
	case gate.Failure != "":
		return taskFailure(gate)
	case gate.Sealed && !t.store.isBeingChanged(t.name):
		return errAbsent
	}
	return &blocked{reason: reason}
}

func (st *store) isBeingChanged(name string) bool {
	st.lock(name)
	defer st.unlock(name)
	return st.beingChanged(name)
}

func taskFailure(gate mirror.Gate) error {
	return fail(unix.EIO, "it will not come, since the task that produces it %s: run that task again", gate.Failure)
}

func (c call) resolveUnpublished(t target, q query, l localFile) (found, error) {
	// A program that is going to wait hears of the entry anyway.
	waits := c.willWait(t, q)
	if !q.synced && (!waits || l.presence != vacant || c.Origin != "") {
		return found{}, errUnconfirmed
	}
	if c.space.IsDir(t.name) && l.presence == vacant && !l.obstructed {
		return found{}, c.makeDir(t)
	}
	if f, err := c.resolveAbove(t, q); f.linked || err != nil {
		return f, err
	}
	if l.obstructed || l.presence == edited || l.presence == stranger && !c.mayBeOthersDraft(t, l) {
		return found{}, nil
	}
	if c.Origin != "" {
		if f, ok, err := c.resolveAtOrigin(t, q); ok {
			return f, err
		}
	}
	if waits {
		if q.need == needBytes && l.presence == vacant {
			if e, ok := c.expect(t); ok {
				return found{entry: e, published: true}, nil
			}
		}
		err := c.blockUnlessClosed(t, q, "nobody has published it")
		if !errors.Is(err, errAbsent) {
			return found{}, err
		}
	}
	// Where others write the same directory, not waiting means taking what is there.
	return found{absent: l.presence != stranger || waits}, nil
}

func (c call) makeDir(t target) error {
	if err := disk.MakeDir(t.path); err != nil {
		return diskFailure("make the directory", err)
	}
	return nil
}

// resolveAbove looks at what is published on the way to an absent name.
func (c call) resolveAbove(t target, q query) (found, error) {
	for dir, _ := mirror.Split(t.name); dir != ""; dir, _ = mirror.Split(dir) {
		above := t
		above.name, above.path = dir, t.store.path(dir)
		e, published := c.space.Lookup(dir)
		if c.space.IsDir(dir) && !published {
			break
		}
		if stamp, _ := disk.Lstat(above.path); !published || stamp.IsDir() {
			continue
		}
		if !q.synced {
			return found{}, errUnconfirmed
		}
		if e.Kind != mirror.Link {
			return found{}, errNotDir
		}
		_, err := c.attempt(above, query{synced: true})
		return found{linked: err == nil}, err
	}
	return found{}, nil
}

// makeParents makes the directories above a name that exist elsewhere.
func (c call) makeParents(t target) {
	for dir, _ := mirror.Split(t.name); dir != ""; dir, _ = mirror.Split(dir) {
		if c.space.IsDir(dir) || c.originHasDir(dir) {
			_ = disk.MakeDir(t.store.path(dir))
			return
		}
	}
}

func (c call) resolvePublished(t target, q query, l localFile, e mirror.Entry) (found, error) {
	f := found{entry: e, published: true}
	here := l.record.Version == e.Version && (l.presence == copied || l.presence == edited)
	if !here && c.sharesStorageWith(e.Owner) && e.Flags&mirror.FromOrigin == 0 {
		return f, c.resolveShared(t, q, l, e)
	}
	if !here && l.presence == stranger && isTwin(t, l, e) {
		return f, cmp.Or(c.recordTwin(t, l.stamp, e), errMovedOn)
	}
	if here || q.need == needEntry || e.Kind == mirror.Link {
		if !q.synced && (!here || !c.Immutable && !c.svc.leased.holds(e.Version)) && c.askOwner(e) == doubted {
			return f, errUnconfirmed
		}
	}
	switch {
	case here:
		f.published = l.presence == copied
		c.svc.cache.touch(t.store, t.name, l.record)
		if q.need != needEntry {
			c.svc.metrics.hits.Add(1)
		}
	case e.Kind == mirror.Link:
		f.linked = true
		return f, c.installLink(t, e)
	case q.need != needBytes:
		f.remote = true
	default:
		return f, c.explain(t, e, c.fetch(t, e))
	}
	return f, nil
}

// explain turns an owner's "being changed" into a wait.
func (c call) explain(t target, e mirror.Entry, err error) error {
	if !errors.Is(err, errChanging) {
		return err
	}
	if gate := c.space.Gate(t.name); gate.Failure != "" {
		return taskFailure(gate)
	}
	return &blocked{reason: fmt.Sprintf("it is being changed on node %s, or its writer there failed", e.Owner), polled: true}
}
