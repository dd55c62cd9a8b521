package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"dyad/internal/checksum"
	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/mirror"
	"dyad/internal/peer"
	"dyad/internal/request"
	"dyad/service/internal/store"
)

func (p *program) originPath(name string) string { return p.Origin + "/" + name }

// atOrigin returns the zero Stamp for a name that is not there, or with no origin.
func (p *program) atOrigin(name string) (stamp disk.Stamp) {
	if p.Origin != "" {
		stamp, _ = disk.Stat(p.originPath(name))
	}
	return stamp
}

func originItem(stamp disk.Stamp) mirror.Item {
	return mirror.Item{Kind: mirror.File, Flags: mirror.FromOrigin, Size: stamp.Size, Mtime: stamp.Mtime, Mode: stamp.Permissions()}
}

// decideAtOrigin is for a name that nobody has published. Links at the
// origin are followed: it is the user's own, and no peer can name a path in it.
func (c *Caller) decideAtOrigin(ctx context.Context, t target, q query) (f found, there bool, err error) {
	if c.Origin == "" {
		return f, false, nil
	}
	stamp, err := disk.Stat(c.originPath(t.Name))
	switch {
	case err != nil && !failure.IsAbsent(err):
		return f, true, failure.Disk("look for it at the origin "+c.Origin, err)
	case stamp.IsDir():
		return f, true, t.MakeDir()
	case !stamp.IsRegular():
		return f, false, nil
	case q.need == needEntry:
		return found{entry: mirror.Entry{Item: originItem(stamp), Name: t.Name}, remote: true}, true, nil
	}
	return f, true, c.loadFromOrigin(ctx, t, 0)
}

// loadFromOrigin has one node of the group read a name from the origin: the
// first whose claim is in the log. lost is a version that nobody has any more.
// If all goes well, the caller is told to look again.
func (c *Caller) loadFromOrigin(ctx context.Context, t target, lost uint64) error {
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
	file, err := os.Open(c.originPath(transfer.Name))
	if failure.IsAbsent(err) {
		return failure.ErrOutdated
	} else if err != nil {
		return failure.Disk("read it at the origin", err)
	}
	defer file.Close()
	stamp, err := disk.Fstat(int(file.Fd()))
	if err != nil {
		return failure.Disk("read it at the origin", err)
	}
	e := mirror.Entry{Item: originItem(stamp), Name: transfer.Name}
	e.Version, e.Flags = transfer.Version, e.Flags|mirror.Summed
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
	sum, holes := checksum.Stream{}, checksum.Reader{FD: int(file.Fd())}
	for sum.At = holes.SkipHole(0, stamp.Size); sum.At < stamp.Size; sum.At = holes.SkipHole(sum.At, stamp.Size) {
		at := sum.At
		piece := buffer[:min(int64(len(buffer)), stamp.Size-at)]
		if _, err := file.ReadAt(piece, at); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return 0, failure.Disk("read it at the origin", err)
		}
		if ctx.Err() != nil {
			return 0, failure.Interrupted(ctx, "the origin does not answer")
		}
		if err := stage.WriteAt(piece, at); err != nil {
			return 0, err
		}
		sum.Add(piece)
		c.node.store.Metrics.BytesFromOrigin.Add(int64(len(piece)))
	}
	if after, _ := disk.Fstat(int(file.Fd())); sum.At != stamp.Size || !after.SameBytes(stamp) {
		return 0, failure.New(unix.EBUSY, "it changed at the origin while it was read: try again once it is complete")
	}
	return stage.Complete(sum.End())
}
