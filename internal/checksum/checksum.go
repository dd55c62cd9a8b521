// Package checksum computes a file's checksum: the sum, over its blocks of
// 1 MiB, of the block's xxh3 mixed with its position. Since the blocks can be
// added in any order, a file can arrive on several rails, or in several goes.
package checksum

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const (
	// Block is the unit that is hashed on its own.
	Block = 1 << 20
	// readSize keeps what was read in the core's cache until it is hashed.
	readSize = 128 << 10
	// blocksPerWorker is the least work that is worth another thread.
	blocksPerWorker = 4
	maxWorkers      = 8
	// zerosAtOnce is how much of a hole is summed in a few milliseconds.
	zerosAtOnce = Block << 20
)

var (
	buffers = sync.Pool{New: func() any { return new([readSize]byte) }}
	hashers = sync.Pool{New: func() any { return xxh3.New() }}
	// zeroBlock is the hash of a block in a hole.
	zeroBlock = sync.OnceValue(func() uint64 { return xxh3.Hash(make([]byte, Block)) })
)

func mix(index int64, hash uint64) uint64 {
	var b [16]byte
	binary.LittleEndian.PutUint64(b[:], uint64(index))
	binary.LittleEndian.PutUint64(b[8:], hash)
	return xxh3.Hash(b[:])
}

// Stream sums consecutive blocks of a file of a known size.
type Stream struct {
	// Done is the offset up to which blocks are complete, and Sum their share
	// of the checksum.
	Done int64
	Sum  uint64

	size, at int64
	partial  *xxh3.Hasher
}

// NewStream starts at offset, which is a multiple of Block.
func NewStream(offset, size int64) Stream { return Stream{Done: offset, at: offset, size: size} }

// Add takes the next bytes, which must not run past the file's size.
func (s *Stream) Add(p []byte) {
	for len(p) > 0 {
		end := min(s.Done+Block, s.size)
		piece := p[:min(int64(len(p)), end-s.at)]
		p, s.at = p[len(piece):], s.at+int64(len(piece))
		if s.partial == nil && s.at == end {
			s.Sum, s.Done = s.Sum+mix(s.Done/Block, xxh3.Hash(piece)), end
			continue
		}
		if s.partial == nil {
			s.partial = hashers.Get().(*xxh3.Hasher)
			s.partial.Reset()
		}
		_, _ = s.partial.Write(piece)
		if s.at == end {
			s.Sum, s.Done = s.Sum+mix(s.Done/Block, s.partial.Sum64()), end
			hashers.Put(s.partial)
			s.partial = nil
		}
	}
}

// Bytes sums a file that is in memory.
func Bytes(p []byte) uint64 {
	stream := NewStream(0, int64(len(p)))
	stream.Add(p)
	return stream.Sum
}

// File sums the first size bytes of an open file, and calls moved, from any
// goroutine, as it gets on. It skips holes, which moves the file's offset.
func File(ctx context.Context, fd int, size int64, moved func()) (uint64, error) {
	blocks := (size + Block - 1) / Block
	if blocks < 2*blocksPerWorker {
		return section(ctx, fd, 0, size, moved)
	}
	workers := min(blocks/blocksPerWorker, int64(runtime.NumCPU()), maxWorkers)
	share := (blocks + workers - 1) / workers * Block
	var total atomic.Uint64
	var group errgroup.Group
	for from := int64(0); from < size; from += share {
		group.Go(func() error {
			sum, err := section(ctx, fd, from, min(from+share, size), moved)
			total.Add(sum)
			return err
		})
	}
	err := group.Wait()
	return total.Load(), err
}

func section(ctx context.Context, fd int, from, to int64, moved func()) (uint64, error) {
	buffer := buffers.Get().(*[readSize]byte)
	defer buffers.Put(buffer)
	stream := NewStream(from, to)
	for from < to {
		n, err := unix.Pread(fd, buffer[:min(readSize, to-from)], from)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil:
			return 0, err
		case n == 0:
			return 0, io.ErrUnexpectedEOF
		}
		before := stream.Sum
		stream.Add(buffer[:n])
		from += int64(n)
		// Only a block of zeros is worth asking whether a hole follows.
		if from == stream.Done && from < to && stream.Sum-before == mix(from/Block-1, zeroBlock()) {
			for end := min(endOfHole(fd, from), to) / Block * Block; from < end && ctx.Err() == nil; moved() {
				from = min(end, from+zerosAtOnce)
				stream.addZeros(from)
			}
		}
		if from < to && ctx.Err() != nil {
			return 0, ctx.Err()
		}
		moved()
	}
	return stream.Sum, nil
}

// endOfHole returns offset itself if there is no hole there, or no way to tell.
func endOfHole(fd int, offset int64) int64 {
	end, err := unix.Seek(fd, offset, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) {
		end, err = unix.Seek(fd, 0, io.SeekEnd)
	}
	if err != nil {
		return offset
	}
	return end
}

// addZeros takes whole blocks of zeros, up to an offset.
func (s *Stream) addZeros(to int64) {
	for hash := zeroBlock(); s.Done < to; s.Done += Block {
		s.Sum += mix(s.Done/Block, hash)
	}
	s.at = s.Done
}
