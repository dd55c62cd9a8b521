package store

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"dyad/internal/checksum"
	"dyad/internal/disk"
)

// replyPatience is how long a fetch waits for the rest of a reply with early blocks.
const replyPatience = 200 * time.Millisecond

// ErrEarlyEnded means that an Early takes no more bytes for now.
var ErrEarlyEnded = errors.New("the blocks are no longer wanted")

// Early holds the blocks of a file that have come while it is still being written
// elsewhere. They are in a file without a name, which the fetch of the published
// version starts from. Its sums then tell which of them are right.
type Early struct {
	File
	// Old is the checksum of the outdated copy, whose blocks are left out, or zero.
	Old      uint64
	capacity int64
	// waiters is guarded by Dir.mu.
	waiters int

	mu sync.Mutex
	// ending refuses further replies, and ended the rest of the present one, which closes reply.
	ending, ended bool
	reply         chan struct{}
	fd            int
	room          room
	stream        checksum.Stream
	grown         chan struct{}
}

// JoinEarly returns the name's Early, and whether the caller has just begun it,
// and so is to fill it and End it. Each caller ends with Leave.
func (f File) JoinEarly(who Reader, capacity int64) (e *Early, begun bool) {
	here, d := f.Inspect(who), f.Dir
	d.mu.Lock()
	defer d.mu.Unlock()
	if e = d.early[f.Name]; e == nil {
		e, begun = &Early{File: f, Old: here.ReusableSum(), capacity: capacity, fd: -1, grown: make(chan struct{})}, true
		d.early[f.Name] = e
	}
	e.waiters++
	return e, begun
}

// Early returns the name's, or nil.
func (f File) Early() *Early {
	f.Dir.mu.Lock()
	defer f.Dir.mu.Unlock()
	return f.Dir.early[f.Name]
}

// EarlyOf returns an Early of a name in any directory that leaves out that old version, or nil.
func (sp *Space) EarlyOf(name string, old uint64) *Early {
	for _, d := range sp.allDirs() {
		if e := d.File(name).Early(); e != nil && e.Old == old {
			return e
		}
	}
	return nil
}

// Leave undoes JoinEarly.
func (e *Early) Leave() {
	e.Dir.mu.Lock()
	defer e.Dir.mu.Unlock()
	e.waiters--
}

// Wanted reports whether a program waits for the file, and the Early is Open.
func (e *Early) Wanted() bool {
	e.Dir.mu.Lock()
	defer e.Dir.mu.Unlock()
	return e.waiters > 0 && e.Dir.early[e.Name] == e
}

// Open reports whether the Early has not ended.
func (e *Early) Open() bool { return e.Early() == e }

// Offset is where the blocks that have arrived end.
func (e *Early) Offset() int64 {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.stream.Whole().Size
}

// Begin implements fetch.BlockSink.
func (e *Early) Begin(offset int64) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.ending || offset < e.stream.Whole().Size {
		return ErrEarlyEnded
	}
	err := e.dropPartialBlock()
	if e.stream.At = offset; e.reply == nil {
		e.reply = make(chan struct{})
	}
	return err
}

// EndReply follows each request for blocks.
func (e *Early) EndReply() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.reply != nil {
		close(e.reply)
		e.reply = nil
	}
}

func (e *Early) dropPartialBlock() error {
	if !e.stream.Rewind() {
		return nil
	}
	return unix.Ftruncate(e.fd, e.stream.At)
}

// Write implements fetch.BlockSink. It evicts as a fetch would, but not for a full disk.
func (e *Early) Write(p []byte) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.ended {
		return ErrEarlyEnded
	} else if len(p) == 0 {
		return nil
	} else if err := e.create(); err != nil {
		return err
	} else if err := e.room.grow(int64(len(p))); err != nil {
		return err
	}
	before := e.stream.At
	e.stream.Add(p)
	if err := disk.WriteSparse(e.fd, p, before); err != nil {
		e.drop()
		return err
	}
	if blocks := e.stream.At/checksum.Block - before/checksum.Block; blocks > 0 {
		e.Dir.store.Metrics.BytesEarly.Add(blocks * checksum.Block)
		close(e.grown)
		e.grown = make(chan struct{})
	}
	return nil
}

func (e *Early) create() error {
	if e.fd >= 0 {
		return nil
	}
	// Its directory may be one that only the writer's node has so far.
	for dir := e.File; ; dir = dir.Parent() {
		stage, err := disk.NewStage(dir.Path, "")
		if errors.Is(err, unix.ENOENT) && dir.Parent().Name != "" {
			continue
		} else if err != nil {
			return err
		}
		err = stage.Create(0)
		if e.fd = stage.Detach(); err == nil {
			e.room = e.newRoom(e.capacity)
		}
		return err
	}
}

// Drop gives up what has arrived. Later blocks start from the first again.
func (e *Early) Drop() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.drop()
}

func (e *Early) drop() {
	if e.fd >= 0 {
		unix.Close(e.fd)
	}
	e.room.release()
	e.fd, e.stream = -1, checksum.Stream{}
}

// End ends the Early, and drops what no fetch has taken.
func (e *Early) End() {
	if fd, _ := e.take(); fd >= 0 {
		unix.Close(fd)
	}
}

// take ends the Early, and hands over its file with what that holds, or -1.
func (e *Early) take() (fd int, have checksum.List) {
	e.Dir.mu.Lock()
	if e.Dir.early[e.Name] == e {
		delete(e.Dir.early, e.Name)
	}
	e.Dir.mu.Unlock()
	e.mu.Lock()
	defer e.mu.Unlock()
	// The blocks that are on their way would otherwise travel twice.
	if e.ending = true; e.reply != nil {
		e.awaitUnlocked(context.Background(), e.reply, replyPatience)
	}
	if !e.ended {
		e.ended = true
		close(e.grown)
	}
	if fd = -1; e.dropPartialBlock() == nil {
		fd, have, e.fd = e.fd, e.stream.Whole(), -1
	}
	e.drop()
	return fd, have
}

// awaitUnlocked needs mu, and releases it meanwhile.
func (e *Early) awaitUnlocked(ctx context.Context, event <-chan struct{}, patience time.Duration) {
	e.mu.Unlock()
	defer e.mu.Lock()
	select {
	case <-event:
	case <-ctx.Done():
	case <-time.After(patience):
	}
}

// OpenArrived is for a node that gets the blocks through this one. It waits a while
// for any from an offset on, and returns a descriptor with a run of them; or -1 with
// the offset up to which there are none.
func (e *Early) OpenArrived(ctx context.Context, offset, limit int64, patience time.Duration) (fd int, from, to int64, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.stream.Whole().Size <= offset {
		e.awaitUnlocked(ctx, e.grown, patience)
	}
	have := e.stream.Whole()
	i, _ := have.Find(offset / checksum.Block)
	if e.ended {
		return -1, 0, 0, ErrEarlyEnded
	} else if i == len(have.Blocks) {
		return -1, max(offset, have.Size), 0, nil
	}
	from = have.Blocks[i].Offset()
	for to = from; i < len(have.Blocks) && have.Blocks[i].Offset() == to && to-from+checksum.Block <= limit; i++ {
		to += checksum.Block
	}
	// The last block may end in zeros, which were not written.
	if err = unix.Ftruncate(e.fd, e.stream.At); err != nil {
		return -1, 0, 0, err
	}
	fd, err = disk.ReopenToRead(e.fd)
	return fd, from, to, err
}
