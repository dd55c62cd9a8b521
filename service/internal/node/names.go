package node

// This file has the calls that make names. Where nodes could disagree, the log
// decides and the service acts. Otherwise the answer is local.Declined: the
// program makes its own call, and then reports it.

import (
	"cmp"
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/local"
	"dyad/internal/mirror"
	"dyad/internal/proc"
	"dyad/service/internal/store"
)

// reserveTime is how long a program has to make a name that it has reserved.
const reserveTime = 10 * time.Second

var (
	// These two are outcomes, which conclude turns them into.
	errAgain    = errors.New("the path must be resolved again")
	errDeclined = errors.New("the program is to make its own call")

	errExists = failure.Plain(unix.EEXIST)
)

// conclude turns the result of a call that changes names into its answer. One
// that is repeated after a restart may find its own work done.
func (c *Caller) conclude(err error, token uint64) (local.Outcome, error) {
	switch {
	case err != nil && token != 0 && c.space != nil && c.space.Accepted(token):
		return 0, nil
	case errors.Is(err, errAgain):
		return local.Again, nil
	case errors.Is(err, errDeclined):
		return local.Declined, nil
	}
	return 0, err
}

// sight is what a name is, whose directory exists.
type sight struct {
	found
	exists, isDir bool
	// onlyHere says that a file on this node is not the published version.
	onlyHere bool
}

// look works out a name without waiting or fetching, and follows no link at its end.
func (c *Caller) look(ctx context.Context, t target) (s sight, err error) {
	s.found, err = c.resolve(ctx, t, query{need: needEntry})
	switch {
	case err != nil:
		return s, err
	case s.linked && s.entry.Name != t.Name:
		return s, errAgain
	case s.Obstructed:
		return s, failure.ErrNotDir
	case s.absent || s.remote:
		c.makeParents(t)
		if parent, _ := disk.Lstat(t.Parent().Path); !parent.IsDir() {
			return s, failure.ErrAbsent
		}
	}
	s.exists, s.isDir = !s.absent, s.mayBeDir()
	s.onlyHere = s.exists && !s.isDir && s.Stamp.Exists() && !s.linked &&
		(s.HasDraft || s.Presence == store.Untracked || !s.published && !s.remote)
	return s, nil
}

// atOneMoment repeats a check of two names that fails while either changes, since
// its error may then describe a pair of states that never were.
func (c *Caller) atOneMoment(ctx context.Context, from, to target, check func() error) error {
	for {
		source, target := c.space.Glance(from.Name), c.space.Glance(to.Name)
		if err := check(); err == nil || ctx.Err() != nil || !c.space.ChangedSince(source) && !c.space.ChangedSince(target) {
			return err
		}
	}
}

// mayChange gives the error that the kernel would for a change of a name's directory.
func mayChange(t target) error {
	if err := unix.Access(t.Parent().Path, unix.W_OK|unix.X_OK); err != nil {
		return failure.Plain(err)
	}
	return nil
}

// makeRoom readies a name that is absent for the log to give it to this node.
func (c *Caller) makeRoom(t target, s *sight) error {
	if s.exists {
		return errExists
	}
	return cmp.Or(mayChange(t), c.clearForCreate(t, s.found))
}

// MakeDir handles a mkdir.
func (c *Caller) MakeDir(ctx context.Context, path string, mode uint32, token uint64) (local.Outcome, error) {
	t, managed := c.target(path)
	if !managed || t.Name == "" {
		return local.Declined, nil
	}
	return c.conclude(c.makeDir(ctx, t, mode, token), token)
}

func (c *Caller) makeDir(ctx context.Context, t target, mode uint32, token uint64) error {
	decided := c.posix() && t.Publishes
	if !decided && t.IsGone() && c.holdsNothing(t) {
		// Scripts make the same directories on each node.
		if err := c.space.Refresh(ctx); err != nil {
			return err
		} else if c.holdsNothing(t) {
			c.makeParents(t)
			return errDeclined
		}
	}
	s, err := c.look(ctx, t)
	switch {
	case err != nil:
		return err
	case s.isDir && !s.Stamp.Exists() && !decided && c.holdsNothing(t) && t.RemoveEmptyDir():
		// The look itself has heard of it, and made it.
		return errDeclined
	case s.exists:
		return errExists
	case !decided:
		return cmp.Or(c.clearForCreate(t, s.found), errDeclined)
	}
	if err := c.makeRoom(t, &s); err != nil {
		return err
	}
	e := mirror.Entry{Name: t.Name, Item: mirror.Item{Kind: mirror.Dir, Flags: mirror.Exclusive | mirror.Strict, Mode: uint16(mode &^ proc.Umask(c.pid) & 0o777)}}
	if err := c.request(ctx, e, token, t); err != nil || mode&unix.S_ISVTX == 0 {
		return err
	}
	return disk.MakeSticky(t.Path)
}

// holdsNothing reports whether a name is a directory of other nodes' with no file below it.
func (c *Caller) holdsNothing(t target) bool {
	_, nothing := c.space.LookupDir(t.Name)
	c.space.Walk(t.Name, func(e mirror.Entry) bool {
		nothing = e.Kind == mirror.Dir
		return nothing
	})
	return nothing && !c.atOrigin(t.Name).Exists()
}

// request has the log decide on a change of the names at its ends.
func (c *Caller) request(ctx context.Context, e mirror.Entry, token uint64, ends ...target) error {
	if c.posix() {
		e.Flags |= mirror.Strict
		for _, t := range ends {
			if err := t.Parent().PublishUsersDir(); err != nil {
				return err
			}
		}
	}
	return ends[0].Dir.Request(ctx, e, token, c.conn.GaveUp)
}

// AwaitChanges goes before a call that looks at or changes a path. A program that
// was killed, or has timed out, may have left a change of it with the log.
func (c *Caller) AwaitChanges(ctx context.Context, path string) error {
	if t, managed := c.target(path); managed {
		return c.space.AwaitRequests(ctx, t.Name)
	}
	return nil
}

// Reserve readies a name for a link that the program is about to make. With
// local.Track no other node can have it, and the program owes Changed, Renamed,
// or a Release that has Failed.
func (c *Caller) Reserve(ctx context.Context, path string) (local.Outcome, error) {
	t, managed := c.target(path)
	if !managed || t.Name == "" {
		return 0, nil
	}
	s, err := c.look(ctx, t)
	if err == nil {
		err = c.makeRoom(t, &s)
	}
	if err != nil || !c.posix() || !t.Publishes {
		return c.conclude(err, 0)
	} else if err := c.reserve(ctx, t); err != nil {
		return 0, err
	}
	reservation := t.Reservation()
	c.node.store.Background.After(reserveTime, func() {
		t.EndReservation(reservation)
		c.space.Send()
	})
	return local.Track, nil
}

func (c *Caller) reserve(ctx context.Context, t target) error {
	if err := cmp.Or(t.Parent().PublishUsersDir(), c.space.SeeAllDrafts(ctx)); err != nil {
		return err
	}
	return t.Reserve(ctx)
}

// Link handles a hard link. Under --posix the two names stay one file.
func (c *Caller) Link(ctx context.Context, fromPath, toPath string, token uint64) (local.Outcome, error) {
	from, to, ok := c.endsForLog(fromPath, toPath)
	if !ok || !c.posix() {
		return local.Declined, nil
	}
	err := c.atOneMoment(ctx, from, to, func() error { return c.prepareLink(ctx, from, to) })
	if err == nil {
		err = c.request(ctx, mirror.Entry{Name: from.Name, Text: to.Name, Item: mirror.Item{Kind: mirror.HardLink}}, token, from, to)
	}
	return c.conclude(err, token)
}

func (c *Caller) prepareLink(ctx context.Context, from, to target) error {
	source, err := c.look(ctx, from)
	if err != nil || !source.exists {
		return cmp.Or(err, failure.ErrAbsent)
	}
	target, err := c.look(ctx, to)
	if err == nil {
		err = c.makeRoom(to, &target)
	}
	switch {
	case err != nil:
		return err
	case source.isDir:
		return failure.Plain(unix.EPERM)
	case source.onlyHere:
		return errDeclined
	}
	return c.space.SeeAllDrafts(ctx)
}
