package store

// A partial copy holds those blocks of a large file that programs have read, in a
// sparse file without a name. The ledger knows nothing of it, so it ends with the
// service. One that becomes complete is made an ordinary copy.
//
// A mount reads that file itself, and so could meet a block that is being evicted.
// Before each eviction the file is therefore made one byte longer: what was read is
// good if the file still has the length that it had when it was lent.

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"dyad/internal/checksum"
	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/mirror"
	"dyad/internal/request"
)

// ErrNotKept means that a block cannot be stored, or has gone again. The caller reads past the Partial.
var ErrNotKept = errors.New("the block is not kept")

// Partial is a partial copy of one version.
type Partial struct {
	File
	// Entry describes the version, and ID is the number by which programs ask for it.
	Entry mirror.Entry
	ID    uint64
	// List is empty if the version has no checksum.
	List     checksum.List
	Progress request.Progress
	// AtOrigin says that this node has had to read a block of it there.
	AtOrigin atomic.Bool
	// linkable says that the file can be given a name.
	linkable bool

	// content guards the file. It comes after cache.evicting, and before mu.
	content sync.RWMutex
	fd      int
	length  int64

	mu       sync.Mutex
	blocks   map[int64]*block
	arriving map[int64]*arrival
	// lastUse is the cache's count at the latest.
	lastUse  uint64
	complete bool
	// ahead holds the blocks that are to be read ahead, for so many workers.
	ahead   []int64
	workers int
}

type block struct {
	used uint64
	// wanted says that a program has read it.
	wanted bool
	// budget is the program's that it counts against, if any.
	budget *budget
}

type arrival struct {
	done chan struct{}
	err  error
}

func (f File) newPartial(e mirror.Entry, id uint64, list checksum.List) (*Partial, error) {
	l := f.Lock()
	stage, err := l.newStage(f.tempName() + "-part")
	l.Unlock()
	if err != nil {
		return nil, err
	}
	defer stage.Close()
	if err = stage.Create(0o600); errors.Is(err, disk.ErrNeedsName) {
		err = stage.Reopen()
	}
	// The complete copy, which is this same file, is unlikely to be appended to by just that much.
	length := e.Size + 1 + rand.Int64N(1<<24)
	if err = cmp.Or(err, unix.Ftruncate(stage.FD, length)); err != nil {
		return nil, err
	}
	linkable := !stage.Named()
	return &Partial{File: f, Entry: e, ID: id, List: list, linkable: linkable, fd: stage.Detach(), length: length,
		blocks: map[int64]*block{}, arriving: map[int64]*arrival{}}, nil
}

// Span returns where a block starts and ends.
func (p *Partial) Span(index int64) (from, to int64) {
	from = index * checksum.Block
	return from, from + min(checksum.Block, p.Entry.Size-from)
}

// Blocks is the number of blocks in the file.
func (p *Partial) Blocks() int64 { return (p.Entry.Size-1)/checksum.Block + 1 }

func (p *Partial) isHole(index int64) bool {
	_, stored := p.List.Find(index)
	return p.List.Size > 0 && !stored
}

// has needs mu.
func (p *Partial) has(index int64) bool { return p.blocks[index] != nil || p.isHole(index) }

// Covers reports whether all blocks of a range are here.
func (p *Partial) Covers(offset, length int64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.covers(offset, min(length, p.Entry.Size-offset))
}

func (p *Partial) covers(offset, length int64) bool {
	for index := offset / checksum.Block; length > 0 && index <= (offset+length-1)/checksum.Block; index++ {
		if !p.has(index) {
			return false
		}
	}
	return true
}

// BecameComplete reports, once, that a version with a list has all its blocks. One that
// is mostly holes never does, since as an ordinary copy it would count at its full size.
func (p *Partial) BecameComplete() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	first := !p.complete && len(p.blocks) == len(p.List.Blocks) && 2*int64(len(p.blocks)) > p.Blocks() && p.List.Size > 0
	p.complete = p.complete || first
	return first
}

// use notes that a range is being read, and reports whether it is here. It needs content.
func (p *Partial) use(offset, length int64, wanted bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lastUse = p.Dir.store.cache.uses.Add(1)
	for index := offset / checksum.Block; index*checksum.Block < offset+length; index++ {
		if b := p.blocks[index]; b != nil {
			b.used, b.wanted = p.lastUse, b.wanted || wanted
		}
	}
	return p.fd >= 0 && p.covers(offset, length)
}

// ReadAt fills buffer, which must lie inside the file, or returns ErrNotKept.
// wanted says that it is for a program on this node.
func (p *Partial) ReadAt(buffer []byte, offset int64, wanted bool) error {
	p.content.RLock()
	defer p.content.RUnlock()
	if !p.use(offset, int64(len(buffer)), wanted) {
		return ErrNotKept
	} else if err := disk.ReadAt(p.fd, buffer, offset); err != nil {
		return failure.Disk("read it", err)
	}
	return nil
}

// Lend returns a descriptor that has a block for as long as its file keeps that length.
func (p *Partial) Lend(index int64) (fd int, length int64, err error) {
	p.content.RLock()
	defer p.content.RUnlock()
	if !p.use(index*checksum.Block, 1, true) {
		return -1, 0, ErrNotKept
	} else if fd, err = disk.ReopenToRead(p.fd); err != nil {
		return -1, 0, ErrNotKept
	}
	return fd, p.length, nil
}

// Arriving returns a channel that is closed when a block's fetch ends, or nil if there is none.
func (p *Partial) Arriving(index int64) <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	if a := p.arriving[index]; a != nil {
		return a.done
	}
	return nil
}

// Obtain returns once a block is here. If nobody else is at it, get fills a buffer
// with its checked bytes. capacity is a program's own, or zero.
func (p *Partial) Obtain(ctx context.Context, index, capacity int64, get func(buffer []byte) error) error {
	defer request.Follow(ctx, &p.Progress)()
	for {
		p.mu.Lock()
		a, here := p.arriving[index], p.has(index)
		begun := a == nil && !here
		if begun {
			a = &arrival{done: make(chan struct{})}
			p.arriving[index] = a
		}
		p.mu.Unlock()
		if here {
			return nil
		} else if begun {
			p.Progress.Mark()
			a.err = p.receive(index, capacity, get)
			p.mu.Lock()
			delete(p.arriving, index)
			p.mu.Unlock()
			close(a.done)
			return a.err
		}
		select {
		case <-a.done:
			// Another error may come from the other call's own settings.
			if errors.Is(a.err, unix.EIO) {
				return a.err
			}
		case <-ctx.Done():
			return failure.Interrupted(ctx, "its fetch makes no progress")
		}
	}
}

func (p *Partial) receive(index, capacity int64, get func([]byte) error) error {
	from, to := p.Span(index)
	whole := blockBuffers.Get().(*[checksum.Block]byte)
	defer blockBuffers.Put(whole)
	buffer, room := whole[:to-from], p.newRoom(capacity)
	defer room.release()
	// With a disk that is full, each small read would fetch its whole block in vain.
	if free, _ := p.Dir.FreeBytes(); room.grow(to-from) != nil || free < to-from && !room.cache.freeDisk(p.Dir, to-from) {
		return ErrNotKept
	}
	if !p.takeFromOlder(index, buffer) {
		if err := get(buffer); err != nil {
			return err
		}
	}
	p.Progress.Mark()
	err := p.keep(index, buffer, room.own)
	for (errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT)) && room.cache.freeDisk(p.Dir, to-from) {
		err = p.keep(index, buffer, room.own)
	}
	if err != nil {
		return ErrNotKept
	}
	return nil
}

// takeFromOlder fills buffer from an outdated copy, whole or partial, that has the same block.
func (p *Partial) takeFromOlder(index int64, buffer []byte) bool {
	if p.List.Size == 0 {
		return false
	}
	b, s := p.List.At(index), p.Dir.store
	for _, older := range s.partials.of(p.File) {
		if older != p && older.List.Has(b) && older.ReadAt(buffer, b.Offset(), false) == nil && xxh3.Hash(buffer) == b.Hash {
			return true
		}
	}
	if list, known := s.sumsOfRecord(p.Record()); !known || !list.Has(b) {
		return false
	}
	fd, _, err := disk.OpenToRead(p.Path)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	return disk.ReadAt(fd, buffer, b.Offset()) == nil && xxh3.Hash(buffer) == b.Hash
}

func (p *Partial) keep(index int64, buffer []byte, own *budget) error {
	p.content.RLock()
	defer p.content.RUnlock()
	from, to := p.Span(index)
	if p.fd < 0 {
		return ErrNotKept
	} else if err := disk.WriteSparse(p.fd, buffer, from); err != nil {
		// Another try leaves out the pages of zeros, which is right only in a hole.
		_ = disk.Clear(p.fd, from, to)
		return err
	}
	c := &p.Dir.store.cache
	b := &block{used: c.uses.Add(1), budget: own}
	c.countBlock(b, to-from)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.blocks[index] = b
	return nil
}

// evict removes a block, unless it has been used since, and returns the room that this makes.
func (p *Partial) evict(index int64, used uint64) int64 {
	p.content.Lock()
	defer p.content.Unlock()
	p.mu.Lock()
	b := p.blocks[index]
	chosen := b != nil && b.used == used
	p.mu.Unlock()
	if !chosen || unix.Ftruncate(p.fd, p.length+1) != nil {
		return 0
	}
	p.length++
	from, to := p.Span(index)
	_ = disk.Clear(p.fd, from, to)
	p.mu.Lock()
	delete(p.blocks, index)
	p.mu.Unlock()
	p.Dir.store.cache.countBlock(b, from-to)
	p.Dir.store.Metrics.Evictions.Add(1)
	return to - from
}

// end empties the Partial, and returns its file with the list of what that has, or -1.
func (p *Partial) end() (fd int, have checksum.List) {
	p.content.Lock()
	defer p.content.Unlock()
	p.mu.Lock()
	blocks := p.blocks
	p.blocks, p.ahead = nil, nil
	p.mu.Unlock()
	have.Size = p.Entry.Size
	for _, b := range p.List.Blocks {
		if blocks[b.Index] != nil {
			have.Blocks = append(have.Blocks, b)
		}
	}
	for index, b := range blocks {
		from, to := p.Span(index)
		p.Dir.store.cache.countBlock(b, from-to)
	}
	fd, p.fd = p.fd, -1
	return fd, have
}

// discard frees the blocks at once, though a mount may have the file open.
func (p *Partial) discard() {
	if fd, _ := p.end(); fd >= 0 {
		_ = unix.Ftruncate(fd, 0)
		unix.Close(fd)
	}
}

// PlanAhead is for a block that a program is about to read. If that continues a
// run, it queues up to limit further ones, and returns how many workers to start
// for them. Each calls NextAhead until that reports false.
func (p *Partial) PlanAhead(index, limit int64, maxWorkers int) (workers int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	run := int64(0)
	for before := index - 1; run < limit && p.blocks[before] != nil && p.blocks[before].wanted; before-- {
		run++
	}
	// One read may well lie across two blocks.
	if run < 2 {
		return 0
	}
	for next := index + 1; next <= index+min(2*run, limit) && next < p.Blocks() && int64(len(p.ahead)) < 4*limit; next++ {
		if !p.has(next) && p.arriving[next] == nil && !slices.Contains(p.ahead, next) {
			p.ahead = append(p.ahead, next)
		}
	}
	workers = max(0, min(len(p.ahead), maxWorkers-p.workers))
	p.workers += workers
	return workers
}

// NextAhead returns the block for a worker to fetch. After a failure it drops the rest.
func (p *Partial) NextAhead(failed bool) (index int64, more bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if failed || len(p.ahead) == 0 {
		p.ahead = nil
		p.workers--
		return 0, false
	}
	index, p.ahead = p.ahead[0], p.ahead[1:]
	return index, true
}
