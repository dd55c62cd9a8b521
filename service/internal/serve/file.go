package serve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"dyad/client/fetch"
	"dyad/dtl"
	"dyad/internal/checksum"
	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/ledger"
	"dyad/internal/peer"
	"dyad/internal/text"
	"dyad/service/internal/store"
)

// recheckTime is how long a peer waits for a look at a file that has changed.
const recheckTime = 200 * time.Millisecond

var rangeBuffers = sync.Pool{New: func() any { return new([peer.MaxRange]byte) }}

// file answers Check, Get, Range and Sums.
func (s *Server) file(ctx context.Context, req *peer.Request, reply *dtl.Reply) answer {
	sp := s.store.Find(req.Namespace)
	if sp == nil {
		return missing
	} else if req.Flags&peer.Saved != 0 {
		return s.saved(ctx, sp, req, reply)
	} else if req.Flags&peer.Yields != 0 {
		s.control.Yield(ctx)
	} else if req.Op == peer.Get || req.Op == peer.Range {
		s.store.Metrics.Requests.Add(1)
	}
	if req.Flags&peer.AsOwner == 0 && req.From != s.store.Node {
		if p := sp.FindPartial(req.Name, req.Version); p != nil {
			if a := s.partial(p, req, reply); a != missing {
				return a
			}
		}
		if t := sp.TransferOf(req.Name, req.Version); t != nil {
			if a := s.relay(t, req, reply); a != notYet {
				return a
			}
		}
	}
	a := missing
	for _, d := range sp.DirsWith(req.Name) {
		f := d.File(req.Name)
		if found := s.recheckedFile(ctx, f, req, reply); found != missing {
			return found
		} else if req.Op == peer.Check && d.HoldsReplicas() && f.Inspect(store.Reader{}).Presence == store.Copied {
			a.text = fmt.Sprintf("an older version is kept on node %s, at %s", s.store.Node, text.Name(f.Path))
		}
	}
	return a
}

// saved answers this node's own fetches from the destination of `dyad keep`.
func (s *Server) saved(ctx context.Context, sp *store.Space, req *peer.Request, reply *dtl.Reply) answer {
	if req.From != s.store.Node {
		return missing
	}
	f, r, older := s.control.Saved(sp, req.Name, req.Version)
	if r.Version == 0 {
		return answer{peer.Missing, older}
	}
	return s.fileAs(ctx, f, r, req, reply)
}

// recheckedFile is recordedFile, with a second look at a file that has changed
// though no program has said so.
func (s *Server) recheckedFile(ctx context.Context, f store.File, req *peer.Request, reply *dtl.Reply) answer {
	a := s.recordedFile(ctx, f, req, reply)
	if a.status != peer.Changing {
		return a
	} else if r := f.Record(); r.HasDraft() {
		return a
	}
	checked := make(chan struct{})
	s.store.Background.Go(func() {
		defer close(checked)
		ctx := s.store.Background.Context()
		f.Recheck(ctx)
		_ = f.Dir.Space.Commit(ctx, false)
	})
	select {
	case <-checked:
		return s.recordedFile(ctx, f, req, reply)
	case <-time.After(recheckTime):
		return a
	}
}

func (s *Server) recordedFile(ctx context.Context, f store.File, req *peer.Request, reply *dtl.Reply) answer {
	return s.fileAs(ctx, f, f.Record(), req, reply)
}

func (s *Server) fileAs(ctx context.Context, f store.File, r ledger.Record, req *peer.Request, reply *dtl.Reply) answer {
	// A caller that checks each block can go on with a file that has grown since it began.
	outgrown := req.Op == peer.Get && req.Flags&peer.Checked != 0 && r.Owned() && r.Version > req.Version && r.Size >= req.Offset+req.Length
	if r.Version != req.Version && !outgrown || r.State == ledger.Unpublished || r.State == ledger.Withdrawn || r.IsDir() ||
		req.Flags&peer.AsOwner != 0 && (!r.Owned() || replacedFromAnotherDir(f, r.Version)) {
		return missing
	}
	parent, err := s.parentOf(req, r.Version, r.Size), error(nil)
	if req.Op == peer.Check || parent != "" {
		if stamp, _ := disk.Lstat(f.Path); !isIntact(f, r, req, stamp) {
			err = failure.ErrChanging
		}
	} else {
		err = s.sendIfUnchanged(ctx, f, r, req, reply)
	}
	switch {
	case err == nil && parent != "":
		return answer{peer.Redirect, parent}
	case err == nil && req.Op == peer.Check:
		return ok
	case err == nil:
		return sent
	case errors.Is(err, store.ErrListing):
		return answer{status: peer.Working}
	case errors.Is(err, peer.ErrDamaged):
		return answer{status: peer.Damaged}
	case !errors.Is(err, failure.ErrChanging) && !failure.IsAbsent(err) && !errors.Is(err, unix.ELOOP):
		return failed(failure.Disk("read it there", err))
	case r.Owned() && s.store.Posix && f.IsUnreadable():
		// A file system would refuse, and nothing says that a chmod is to come.
		return answer{status: peer.Denied}
	case r.Owned():
		return answer{status: peer.Changing}
	}
	return missing
}

// isIntact reports whether a file with that stamp will do for a request.
func isIntact(f store.File, r ledger.Record, req *peer.Request, now disk.Stamp) bool {
	// A file that has only grown still starts with the version.
	return r.Matches(now) && !mayHaveChanged(f, f.Record(), req.Op) ||
		req.Flags&(peer.Prefix|peer.Checked) != 0 && now.Inode == r.Inode && now.Size >= r.Size && f.IsOnlyAppendedTo(r)
}

func (s *Server) sendIfUnchanged(ctx context.Context, f store.File, r ledger.Record, req *peer.Request, reply *dtl.Reply) error {
	fd, err := disk.Open(f.Path, disk.ReadOnly)
	if err != nil {
		return cmp.Or(checkStamp(f, r), err)
	}
	head := peer.Head{Status: peer.OK, Length: max(0, min(req.Length, r.Size-req.Offset))}
	// A file that matches its record after a read did so during it.
	unlessChanged := func(err error) error {
		if now, _ := disk.Fstat(fd); !now.IsRegular() || !isIntact(f, r, req, now) {
			return failure.ErrChanging
		}
		return err
	}
	read := func(p []byte) error {
		if req.Op == peer.Range {
			return unlessChanged(f.ReadChecked(ctx, fd, r, p, req.Offset))
		}
		return unlessChanged(disk.ReadAt(fd, p, req.Offset))
	}
	fromFile := false
	switch {
	case req.Op == peer.Sums:
		var list checksum.List
		if err = unlessChanged(nil); err == nil {
			list, err = f.Sums(ctx, fd, r, req.Flags&peer.Hashed != 0)
		}
		if err = unlessChanged(err); err == nil {
			sendSums(req, reply, list)
		}
	case req.Op == peer.Get && r.Size > fetch.SmallFile:
		// The receiver finds a later change, by the checksum or by asking again.
		fromFile, err = true, unlessChanged(nil)
	case head.Length > fetch.SmallFile:
		// Sending from the file saves a copy, and the sum shows any later change.
		fromFile = true
		head.Sum, err = sumRange(head.Length, read)
	default:
		if err = peer.AppendSummed(reply, head.Length, read); err == nil {
			s.countServed(req.From, head.Length)
		}
	}
	if err == nil && fromFile {
		s.sendFile(req, reply, fd, head)
	} else {
		unix.Close(fd)
	}
	return err
}

func sendSums(req *peer.Request, reply *dtl.Reply, list checksum.List) answer {
	blocks := list.Blocks[min(req.Offset/checksum.EncodedSize, int64(len(list.Blocks))):]
	return sendSummed(reply, checksum.Encode(nil, blocks[:min(int64(len(blocks)), min(req.Length, fetch.MaxSums)/checksum.EncodedSize)]))
}

func checkStamp(f store.File, r ledger.Record) error {
	if stamp, _ := disk.Lstat(f.Path); !r.Matches(stamp) {
		return failure.ErrChanging
	}
	return nil
}

func sumRange(length int64, fill func([]byte) error) (uint64, error) {
	buffer := rangeBuffers.Get().(*[peer.MaxRange]byte)
	defer rangeBuffers.Put(buffer)
	err := fill(buffer[:length])
	return xxh3.Hash(buffer[:length]), err
}

// replacedFromAnotherDir reports whether this node has published the name again,
// or withdrawn it, from another directory.
func replacedFromAnotherDir(f store.File, version uint64) bool {
	for _, other := range f.Dir.Space.DirsWith(f.Name) {
		if other != f.Dir {
			if r := other.File(f.Name).Record(); r.Version > version && (r.Owned() || r.State == ledger.Withdrawn) {
				return true
			}
		}
	}
	return false
}

// mayHaveChanged covers the changes that a stamp cannot show. Writes through
// a mapping are left to the checksum where there is one.
func mayHaveChanged(f store.File, r ledger.Record, op peer.Op) bool {
	if !r.HasDraft() {
		return false
	}
	l := f.Lock()
	defer l.Unlock()
	d := l.Draft()
	return d != nil && (d.CountsAsChanged() || d.Mapped() && (op != peer.Get && op != peer.Sums || r.Flags&ledger.Summed == 0))
}

// sendFile takes over fd.
func (s *Server) sendFile(req *peer.Request, reply *dtl.Reply, fd int, head peer.Head) {
	reply.Head = head.Append(reply.Head)
	s.attachFile(req, reply, fd, req.Offset, head.Length)
}

func (s *Server) attachFile(req *peer.Request, reply *dtl.Reply, fd int, offset, length int64) {
	reply.FD, reply.Offset, reply.Length = fd, offset, length
	// The reader may look at the counter before the transport has finished.
	to, awaited := req.From, int64(1)
	if s.countServed(to, length); req.Flags&peer.Yields != 0 {
		awaited = 0
	}
	s.store.Metrics.Transfers.Add(awaited)
	reply.Done = func(sent int64) {
		unix.Close(fd)
		s.store.Metrics.Transfers.Add(-awaited)
		s.countServed(to, sent-length)
	}
}

func (s *Server) countServed(to string, bytes int64) {
	if to != s.store.Node {
		s.store.Metrics.BytesServed.Add(bytes)
	}
}
