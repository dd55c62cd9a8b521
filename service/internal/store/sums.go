package store

// The ledger and the catalog have a version's checksum, and not the sums of its
// blocks. Those are kept in memory from the publish or the fetch on, and found
// again by reading the file once they are forgotten.

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"dyad/client/fetch"
	"dyad/internal/checksum"
	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/ledger"
	"dyad/internal/peer"
	"dyad/internal/request"
	"dyad/service/internal/recent"
)

const (
	// listMemory holds the sums of about a terabyte, and listCost is what a list takes beside them.
	listMemory = 16 << 20
	listCost   = 128
	// listingPatience is how long a call waits for a file to be read before it says so.
	listingPatience = 200 * time.Millisecond
)

// ErrListing means that the file is being read to find its sums. The caller asks again.
var ErrListing = errors.New("it is being read")

// listKey names a list by its checksum or, if the file has none, by its version.
type listKey struct {
	sum, version uint64
	// layout marks a list without hashes.
	layout bool
}

type lists struct {
	known *recent.Cache[listKey, checksum.List]
	// pieces is for ReadChecked.
	pieces *recent.Cache[checksum.BlockSum, []uint64]

	mu       sync.Mutex
	listings map[listKey]*listing
}

// listing is the reading of one file. It ends when nobody asks after it any more.
type listing struct {
	done            chan struct{}
	progress, asked request.Progress
	list            checksum.List
	err             error
}

func (x *lists) init() {
	x.known = recent.New[listKey](listMemory, func(l checksum.List) int { return listCost + len(l.Blocks)*checksum.EncodedSize })
	x.pieces, x.listings = recent.New[checksum.BlockSum](checkedBlocks, recent.One[[]uint64]), map[listKey]*listing{}
}

// keepSums remembers the list of a file of more than one block.
func (s *Store) keepSums(sum uint64, list checksum.List) {
	if list.Size > checksum.Block {
		s.lists.known.Put(listKey{sum: sum}, list)
	}
}

// KnownSums returns the list that has a checksum, if it is in memory.
func (s *Store) KnownSums(sum uint64) (checksum.List, bool) {
	return s.lists.known.Get(listKey{sum: sum})
}

func (s *Store) sumsOfRecord(r ledger.Record) (checksum.List, bool) {
	list, ok := s.KnownSums(r.Sum)
	return list, ok && r.Flags&ledger.Summed != 0 && list.Size == r.Size
}

// Reader sums an open file, counts that, and marks progress unless it is nil.
func (s *Store) Reader(fd int, progress *request.Progress) checksum.Reader {
	return checksum.Reader{FD: fd, Moved: func(bytes int64) {
		if s.Metrics.BytesSummed.Add(bytes); progress != nil {
			progress.Mark()
		}
	}}
}

// hasSum reports whether the start of an open file has a checksum.
func (s *Store) hasSum(ctx context.Context, fd int, size int64, sum uint64, progress *request.Progress) (bool, error) {
	list, err := s.Reader(fd, progress).List(ctx, size)
	if err != nil || !list.HasSum(sum) {
		return false, err
	}
	s.keepSums(sum, list)
	return true, nil
}

// Sums returns the list of a record's version, whose file is open. For one
// without a checksum it has hashes only if asked to. It may return ErrListing,
// or peer.ErrDamaged if the file does not have the version's checksum.
func (f File) Sums(ctx context.Context, fd int, r ledger.Record, hashed bool) (checksum.List, error) {
	s, key := f.Dir.store, listKey{sum: r.Sum}
	if r.Flags&ledger.Summed == 0 {
		key = listKey{version: r.Version, layout: !hashed}
	}
	if list, ok := s.lists.known.Get(key); ok && list.Size == r.Size {
		return list, nil
	} else if r.Size <= checksum.Block {
		return f.list(ctx, fd, r, key, nil)
	}
	job, err := f.startListing(fd, r, key)
	if err != nil {
		return checksum.List{}, err
	}
	select {
	case <-job.done:
		s.lists.mu.Lock()
		defer s.lists.mu.Unlock()
		delete(s.lists.listings, key)
		return job.list, job.err
	case <-ctx.Done():
		return checksum.List{}, ctx.Err()
	case <-time.After(listingPatience):
	}
	if job.progress.Idle() > fetch.StallTime {
		return checksum.List{}, errors.New("reading it makes no progress")
	}
	return checksum.List{}, ErrListing
}

func (f File) startListing(fd int, r ledger.Record, key listKey) (*listing, error) {
	s := f.Dir.store
	s.lists.mu.Lock()
	defer s.lists.mu.Unlock()
	if job := s.lists.listings[key]; job != nil {
		job.asked.Mark()
		return job, nil
	}
	fd, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	job := &listing{done: make(chan struct{})}
	job.progress.Mark()
	job.asked.Mark()
	if !s.Background.Go(func() { f.runListing(job, fd, r, key) }) {
		unix.Close(fd)
		return nil, failure.ErrStopped
	}
	s.lists.listings[key] = job
	return job, nil
}

func (f File) runListing(job *listing, fd int, r ledger.Record, key listKey) {
	s := f.Dir.store
	ctx, stop := request.WhileWanted(s.Background.Context(), func() bool { return job.asked.Idle() < request.Linger }, failure.ErrGaveUp)
	defer stop()
	job.list, job.err = f.list(ctx, fd, r, key, &job.progress)
	unix.Close(fd)
	if ctx.Err() != nil {
		job.err = ErrListing
	}
	close(job.done)
	// An error waits for the next call, which would otherwise start over.
	if job.err != nil {
		<-ctx.Done()
	}
	s.lists.mu.Lock()
	defer s.lists.mu.Unlock()
	if s.lists.listings[key] == job {
		delete(s.lists.listings, key)
	}
}

func (f File) list(ctx context.Context, fd int, r ledger.Record, key listKey, progress *request.Progress) (checksum.List, error) {
	s := f.Dir.store
	read := s.Reader(fd, progress).List
	if key.layout {
		read = s.Reader(fd, progress).Layout
	}
	list, err := read(ctx, r.Size)
	switch now, _ := disk.Fstat(fd); {
	case err != nil:
		return list, err
	case r.Flags&ledger.Summed == 0 && !now.SameBytes(r.Stamp()):
		return list, failure.ErrChanging
	case r.Flags&ledger.Summed != 0 && !list.HasSum(r.Sum):
		return list, f.damaged(r)
	}
	s.lists.known.Put(key, list)
	return list, nil
}

// damaged has the next publish of the file read all of it, whatever its stamp says.
func (f File) damaged(r ledger.Record) error {
	f.Dir.table.Amend(f.Name, func(now *ledger.Record) {
		if now.Version == r.Version {
			now.Flags |= ledger.Unverified
		}
	})
	return peer.ErrDamaged
}
