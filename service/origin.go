package service

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"dyad/internal/checksum"
	"dyad/internal/disk"
	"dyad/internal/ledger"
	"dyad/internal/mirror"
	"dyad/internal/peer"
)

func (p *program) originPath(name string) string { return p.Origin + "/" + name }

func (p *program) originHasDir(name string) bool {
	if p.Origin == "" {
		return false
	}
	stamp, _ := disk.Stat(p.originPath(name))
	return stamp.IsDir()
}

func originItem(stamp disk.Stamp) mirror.Item {
	return mirror.Item{Kind: mirror.File, Flags: mirror.FromOrigin, Size: stamp.Size, Mtime: stamp.Mtime, Mode: stamp.Permissions()}
}

// resolveAtOrigin is for a name that nobody has published. Links at the
// origin are followed: it is the user's own, and no peer can name a path in it.
func (c call) resolveAtOrigin(t target, q query) (f found, there bool, err error) {
	stamp, err := disk.Stat(c.originPath(t.name))
	switch {
	case err != nil && !isAbsent(err):
		return f, true, diskFailure("look for it at the origin "+c.Origin, err)
	case stamp.IsDir():
		return f, true, c.makeDir(t)
	case !stamp.IsRegular():
		return f, false, nil
	case q.need == needEntry:
		return found{entry: mirror.Entry{Item: originItem(stamp), Name: t.name}, remote: true}, true, nil
	}
	return f, true, c.loadFromOrigin(t, 0)
}

// loadFromOrigin has one node of the group read a name from the origin: the
// first whose claim is in the log. lost is a version that nobody has any more.
func (c call) loadFromOrigin(t target, lost uint64) error {
	version := c.svc.nextVersion(lost)
	return c.fly(t, version, func(f *flight) error {
		if e, _ := c.space.Lookup(t.name); e.Version != lost {
			return errMovedOn
		}
		if claim, claimed := c.space.Claimed(t.name); claimed {
			if c.isLoading(claim) {
				return &blocked{reason: fmt.Sprintf("node %s is reading it from the origin", claim.Owner), polled: true, certain: true}
			}
			lost = claim.Version
		}
		c.space.Queue(mirror.Entry{Item: mirror.Item{Kind: mirror.Claim, Version: version}, Name: t.name, Ref: lost})
		if err := c.commitAndSync(); err != nil {
			return err
		}
		if claim, _ := c.space.Claimed(t.name); claim.Version != version {
			return errMovedOn
		}
		err := c.load(t, f)
		if err != nil {
			c.space.Queue(mirror.Entry{Item: mirror.Item{Kind: mirror.Withdraw, Version: c.svc.nextVersion(0)}, Name: t.name, Ref: version})
		}
		return cmp.Or(c.commitAndSync(), err, errMovedOn)
	})
}

func (c call) commitAndSync() error {
	if err := c.space.commit(false); err != nil {
		return err
	}
	return c.sync()
}

// isLoading reports whether a claim's node still stands by it. One that is
// merely slow to answer does, since reading twice is what claims are to avoid.
func (c call) isLoading(claim mirror.Entry) bool {
	req := c.request(peer.Check, claim)
	answer, err := c.svc.router.Control(c.svc.ctx, claim.Owner, &req)
	return err == nil && (answer.Status == peer.Busy || answer.Status == peer.OK)
}

func (c call) load(t target, f *flight) error {
	file, err := os.Open(c.originPath(t.name))
	if isAbsent(err) {
		return errMovedOn
	} else if err != nil {
		return diskFailure("read it at the origin", err)
	}
	defer file.Close()
	stamp, err := disk.Fstat(int(file.Fd()))
	if err != nil {
		return diskFailure("read it at the origin", err)
	}
	e := mirror.Entry{Item: originItem(stamp), Name: t.name}
	e.Version, e.Flags = f.version, e.Flags|mirror.Summed
	return c.withRoom(t, e.Size, func() error {
		stage, err := c.newStage(t, e)
		if err != nil {
			return err
		}
		defer stage.close()
		if stage.entry.Sum, err = c.copyFromOrigin(file, stamp, stage.FD, f); err != nil {
			return err
		}
		if err := stage.install(ledger.Loaded); err != nil {
			return err
		}
		c.svc.metrics.filesFromOrigin.Add(1)
		c.space.Queue(stage.entry)
		return nil
	})
}

func (c call) copyFromOrigin(file *os.File, stamp disk.Stamp, fd int, f *flight) (uint64, error) {
	// Parallel file systems reward large reads.
	buffer := make([]byte, min(stamp.Size, 4*checksum.Block))
	sum := checksum.NewStream(0, stamp.Size)
	for at := int64(0); at < stamp.Size; at += int64(len(buffer)) {
		piece := buffer[:min(int64(len(buffer)), stamp.Size-at)]
		if _, err := file.ReadAt(piece, at); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return 0, diskFailure("read it at the origin", err)
		}
		if err := cmp.Or(c.svc.ctx.Err(), disk.WriteAt(fd, piece, at)); err != nil {
			return 0, diskFailure("store it", err)
		}
		sum.Add(piece)
		f.arrived.Add(int64(len(piece)))
		c.svc.metrics.bytesFromOrigin.Add(int64(len(piece)))
	}
	if after, _ := disk.Fstat(int(file.Fd())); sum.Done != stamp.Size || !after.SameBytes(stamp) {
		return 0, fail(unix.EBUSY, "it changed at the origin while it was read: try again once it is complete")
	}
	return sum.Sum, nil
}
