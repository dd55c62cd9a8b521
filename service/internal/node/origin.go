package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"dyad/client/fetch"
	"dyad/internal/checksum"
	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/mirror"
	"dyad/internal/peer"
	"dyad/internal/request"
	"dyad/internal/trace"
	"dyad/service/internal/origin"
	"dyad/service/internal/store"
)

func (p *program) originPath(name string) string { return p.Origin + "/" + name }

// atOrigin returns the zero Entry for a name that is not there, or with no origin.
// A listing that fails is left for decideAtOrigin to report.
func (p *program) atOrigin(name string) origin.Entry {
	if p.Origin != "" {
		if e, reached, _ := p.node.origins.Lookup(p.node.store.Background.Context(), p.Origin, name); reached == name {
			return e
		}
	}
	return origin.Entry{}
}

func originItem(size, mtime int64, mode uint32) mirror.Item {
	return mirror.Item{Kind: mirror.File, Flags: mirror.FromOrigin, Size: size, Mtime: mtime, Mode: uint16(mode & 0o777)}
}

// decideAtOrigin is for a name that nobody has published.
func (c *Caller) decideAtOrigin(ctx context.Context, t target, q query, here *store.Local) (f found, there bool, err error) {
	if c.Origin == "" {
		return f, false, nil
	}
	at, reached, err := c.node.origins.Lookup(ctx, c.Origin, t.Name)
	switch {
	case err != nil || !at.Exists():
		return f, err != nil, err
	case at.IsLink():
		return c.decideOriginLink(ctx, t, t.Dir.File(reached), at)
	case at.IsDir():
		return f, true, t.MakeDir()
	}
	f = found{entry: mirror.Entry{Item: originItem(at.Size, at.Mtime, at.Mode), Name: t.Name}, remote: true}
	switch {
	case q.need == needEntry || q.need == needVersion:
		return f, true, nil
	case q.need == needBytes || at.Size <= checksum.Block:
		if err = c.loadFromOrigin(ctx, t, 0); q.need == needBytes || !isOutOfRoom(err) {
			return found{}, true, err
		}
	}
	// A program that finds a file at the path takes it for the one to read.
	return f, true, t.RemoveCopy(c.reader(), here.Stamp)
}

// decideOriginLink makes a link of the origin's, at the target or on the way to it. Each node makes its own.
func (c *Caller) decideOriginLink(ctx context.Context, t target, link store.File, at origin.Entry) (f found, there bool, err error) {
	f.entry = mirror.Entry{Item: mirror.Item{Kind: mirror.Link, Flags: mirror.FromOrigin}, Name: link.Name, Text: at.Link}
	_, shadowed := c.space.Lookup(link.Name)
	here := link.Inspect(c.reader())
	text, _ := disk.Readlink(link.Path)
	switch {
	case text == at.Link:
		f.linked = link != t.File
	case shadowed || c.space.IsDir(link.Name) || here.Presence != store.Absent && here.Presence != store.Copied:
		return found{}, false, nil
	default:
		f.linked, err = true, link.InstallLink(ctx, c.reader(), f.entry)
	}
	return f, true, err
}

// originBlock fills buffer with a block of a file that is not published, which the group reads there once.
// A node that other nodes have served so far does not go there for a block that is only read ahead.
func (c *Caller) originBlock(ctx context.Context, p *store.Partial, offset int64, buffer []byte, ahead bool) error {
	named := p.Entry
	named.Version = p.ID
	key := checksum.BlockSum{Index: offset, Hash: xxh3.HashStringSeed(c.fetch.Namespace+"\x00"+c.originPath(p.Name), p.ID)}.Share()
	if err := c.fetch.OriginBlock(ctx, named, key, offset, buffer, ahead && !p.AtOrigin.Load(), &p.Progress); !errors.Is(err, fetch.ErrLost) {
		return err
	}
	p.AtOrigin.Store(true)
	return c.readAtOrigin(p.Entry, buffer, offset)
}

// readAtOrigin fills buffer from the file that an entry describes.
func (c *Caller) readAtOrigin(e mirror.Entry, buffer []byte, offset int64) error {
	defer c.record(trace.Event{Kind: trace.Origin, Name: e.Name, Size: int64(len(buffer))}, time.Now())
	file, stamp, err := c.openAtOrigin(e.Name)
	if err != nil {
		return err
	}
	defer file.Close()
	if stamp.Size == e.Size {
		_, err = file.ReadAt(buffer, offset)
	}
	if stamp, _ = disk.Fstat(int(file.Fd())); stamp.Size != e.Size || stamp.Mtime != e.Mtime {
		c.node.origins.Forget(c.Origin, e.Name)
		return failure.New(unix.ESTALE, "it has changed at the origin, which must stay as it is while the group runs: run `dyad stop` and `dyad start`")
	} else if err != nil {
		return failure.Disk("read it at the origin", err)
	}
	c.node.store.Metrics.BytesFromOrigin.Add(int64(len(buffer)))
	return nil
}

// openAtOrigin follows links: the origin is the user's own, and no peer can name a path in it.
func (c *Caller) openAtOrigin(name string) (file *os.File, stamp disk.Stamp, err error) {
	if file, err = os.Open(c.originPath(name)); failure.IsAbsent(err) {
		c.node.origins.Forget(c.Origin, name)
		return nil, stamp, failure.New(unix.ENOENT, "it has gone from the origin, which must stay as it is while the group runs")
	} else if err != nil {
		return nil, stamp, failure.Disk("read it at the origin", err)
	} else if stamp, err = disk.Fstat(int(file.Fd())); err != nil {
		file.Close()
		return nil, stamp, failure.Disk("read it at the origin", err)
	}
	return file, stamp, nil
}

// loadFromOrigin has one node of the group read a name from the origin: the
// first whose claim is in the log. lost is a version that nobody has any more.
// If all goes well, the caller is told to look again.
func (c *Caller) loadFromOrigin(ctx context.Context, t target, lost uint64) error {
	c.wentToOrigin = true
	version := c.node.store.NewVersion(max(lost, c.space.Newest(t.Name)))
	transfer, begun := t.BeginTransfer(version)
	if !begun {
		return c.join(ctx, transfer, version)
	}
	defer transfer.End(nil)
	if e, _ := c.space.Lookup(t.Name); e.Version != lost {
		return failure.ErrOutdated
	}
	if claim, claimed := c.space.Claimed(t.Name); claimed {
		if c.isLoading(ctx, claim) {
			return &blocked{reason: fmt.Sprintf("node %s is reading it from the origin", claim.Owner), polled: true, certain: true}
		}
		lost = claim.Version
	}
	c.space.Claim(t.Name, version, lost)
	if err := c.commitAndRefresh(ctx); err != nil {
		return err
	}
	if claim, _ := c.space.Claimed(t.Name); claim.Version != version || claim.Owner != c.node.store.Node {
		return failure.ErrOutdated
	}
	err := c.load(ctx, transfer)
	if err != nil {
		c.space.Unclaim(t.Name, version)
	}
	committed := c.commitAndRefresh(ctx)
	if errors.Is(err, failure.ErrOutdated) {
		err = nil
	}
	return cmp.Or(err, committed, failure.ErrOutdated)
}

func (c *Caller) commitAndRefresh(ctx context.Context) error {
	if err := c.space.Commit(ctx, false); err != nil {
		return err
	}
	return c.space.Refresh(ctx)
}

// isLoading reports whether a claim's node still stands by it. A call that has
// run out of time does not know, and so leaves the claim alone.
func (c *Caller) isLoading(ctx context.Context, claim mirror.Entry) bool {
	req := c.fetch.Request(ctx, peer.Check, claim)
	answer, err := c.fetch.Router.Control(ctx, claim.Owner, &req)
	return ctx.Err() != nil || err == nil && (answer.Status == peer.Busy || answer.Status == peer.OK)
}

func (c *Caller) load(ctx context.Context, transfer *store.Transfer) error {
	file, stamp, err := c.openAtOrigin(transfer.Name)
	if err != nil {
		return err
	}
	defer file.Close()
	e := mirror.Entry{Item: originItem(stamp.Size, stamp.Mtime, stamp.Mode), Name: transfer.Name}
	e.Version, e.Flags = transfer.Version, e.Flags|mirror.Summed
	defer c.record(trace.Event{Kind: trace.Origin, Name: e.Name, Version: e.Version, Size: e.Size}, time.Now())
	defer request.Follow(ctx, &transfer.Progress)()
	ctx, stop := c.whileWanted(ctx, &transfer.Wanted)
	defer stop()
	return transfer.WithRoom(e.Size, c.Capacity, func() error {
		stage, err := transfer.Stage(ctx, e)
		if err != nil {
			return err
		}
		defer stage.Close()
		if stage.Entry.Sum, err = c.copyFromOrigin(ctx, file, stamp, stage); err != nil {
			return err
		}
		if err := stage.InstallLoaded(ctx, c.reader()); err != nil {
			return err
		}
		c.node.store.Metrics.FilesFromOrigin.Add(1)
		return nil
	})
}

func (c *Caller) copyFromOrigin(ctx context.Context, file *os.File, stamp disk.Stamp, stage *store.Stage) (uint64, error) {
	// Parallel file systems reward large reads.
	buffer := make([]byte, min(stamp.Size, 4*checksum.Block))
	reader := checksum.Reader{FD: int(file.Fd()), Moved: func(bytes int64) { c.node.store.Metrics.BytesFromOrigin.Add(bytes) }}
	list, err := reader.Copy(ctx, stamp.Size, buffer, stage.WriteAt)
	switch after, _ := disk.Fstat(reader.FD); {
	case errors.As(err, new(*failure.Error)):
		return 0, err
	case err != nil && ctx.Err() != nil:
		return 0, failure.Interrupted(ctx, "the origin does not answer")
	case errors.Is(err, io.ErrUnexpectedEOF) || !after.SameBytes(stamp):
		return 0, failure.New(unix.EBUSY, "it changed at the origin while it was read: try again once it is complete")
	case err != nil:
		return 0, failure.Disk("read it at the origin", err)
	}
	return stage.Complete(list)
}
