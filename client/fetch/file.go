package fetch

import (
	"cmp"
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"dyad/internal/checksum"
	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/mirror"
	"dyad/internal/peer"
	"dyad/internal/request"
)

// relayAbove is the size up to which naming another node would cost the owner
// as much as sending the file.
const relayAbove = 8 << 10

// Target is the file that a version is written to.
type Target struct {
	FD int
	// Have describes what it holds already. The rest must read as zeros.
	Have checksum.List
	// Old describes another file, from which the caller will take the blocks that it can.
	Old checksum.List
	// OnArrival hears of new bytes.
	OnArrival func(bytes int64)
}

// File is the fetch of a whole version: first Sums, then Into. Both return
// failure.ErrOutdated if the catalog has a newer one, and failure.ErrChanging
// if the owner is rewriting it.
type File struct {
	sources  *sources
	download download
	verified bool
}

// File prepares a fetch, which marks progress whenever bytes arrive.
func (c *Consumer) File(e mirror.Entry, progress *request.Progress) *File {
	f := &File{sources: c.sourcesOf(e, progress), verified: e.Flags&mirror.Summed != 0 && !c.NoChecksum}
	f.sources.mayRedirect = f.verified && e.Size > relayAbove && c.Yield == nil
	f.download.fd, f.download.progress, f.download.yield = -1, progress, c.Yield
	return f
}

// Entry is the version that is fetched.
func (f *File) Entry() mirror.Entry { return f.sources.entry }

// Source is the node that the bytes come from, or came from last.
func (f *File) Source() string { return f.sources.current }

// Sums returns the version's list. A file of one block needs none, and has none here.
func (f *File) Sums(ctx context.Context) (list checksum.List, err error) {
	if f.sources.entry.Size > checksum.Block {
		if list, err = f.sources.sums(ctx, 0); err == nil {
			f.download.setList(list)
		}
	}
	return list, err
}

// Into writes the version to a file and verifies it, but for the blocks that it
// returns, which are to be taken from the Old one.
func (f *File) Into(ctx context.Context, to Target) (reused []checksum.BlockSum, err error) {
	s, d, e := f.sources, &f.download, f.sources.entry
	if e.Flags&mirror.Summed == 0 {
		to.Old = checksum.List{}
	}
	d.get, d.accepts = s.Request(ctx, peer.Get, e), f.accepts
	d.onArrival = func(bytes int64) {
		s.received(bytes)
		to.OnArrival(bytes)
	}
	defer d.end()
	if reused, err = d.begin(e.Size, to); err != nil {
		return nil, failure.Disk("store it", err)
	}
	flags := peer.Flags(0)
	if f.verified && e.Size > checksum.Block {
		flags = peer.Checked
	}
	return reused, s.run(ctx, func() error {
		err := s.transfer(ctx, d.missing(), func(ctx context.Context, route *peer.Route) error { return d.from(ctx, route, s.flags()|flags) })
		if errors.Is(err, peer.ErrDamaged) {
			// The file may have done more than grow, which its owner is then to say.
			flags = 0
		} else if err == nil && !f.verified && e.Size > SmallFile {
			if err = s.stillUnchanged(ctx); err != nil {
				return cmp.Or(d.forget(), err)
			}
		}
		return err
	})
}

func (f *File) accepts(listed checksum.BlockSum, hash uint64) bool {
	if e := &f.sources.entry; f.verified && e.Size <= checksum.Block {
		return checksum.BlockSum{Hash: hash}.Share() == e.Sum
	}
	return !f.verified || hash == listed.Hash
}

// stillUnchanged stands in for a checksum in telling that no writer touched
// the file during the transfer.
func (s *sources) stillUnchanged(ctx context.Context) error {
	answer, err := s.check(ctx, s.current, s.entry, s.flags())
	if err == nil && answer.Status != peer.OK {
		err = peer.Refusal{Answer: answer}
	}
	return err
}

// AwaitSums is for a relay. It reports false if the list does not come in time, or before done.
func (f *File) AwaitSums(done <-chan struct{}, patience time.Duration) (list checksum.List, ok bool) {
	ok = f.download.await(done, patience, func() bool {
		list = f.download.list
		return list.Size > checksum.Block
	})
	return list, ok
}

// OpenArrived waits in the same way for the block at an offset. It returns a
// descriptor of the partial file, and where the blocks that it has from there on end; or else -1.
func (f *File) OpenArrived(done <-chan struct{}, offset int64, patience time.Duration) (fd int, end int64) {
	d, err := &f.download, error(unix.EAGAIN)
	d.await(done, patience, func() bool {
		if end = d.arrivedFrom(offset); end > offset {
			// A writable descriptor would keep the finished copy from being run.
			fd, err = disk.ReopenToRead(d.fd)
		}
		return end > offset
	})
	if err != nil {
		return -1, 0
	}
	return fd, end
}
