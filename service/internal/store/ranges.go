package store

// A range is checked against the sums of the blocks that it lies in. Reading a
// whole block for each would be slow, so the first range in a block also notes the
// hashes of its pieces, and later ones read only the pieces that they touch.

import (
	"context"
	"slices"
	"sync"

	"github.com/zeebo/xxh3"

	"dyad/internal/checksum"
	"dyad/internal/disk"
	"dyad/internal/ledger"
)

const (
	pieceSize = 16 << 10
	// checkedBlocks is of how many blocks the pieces are kept, in about 10 MiB.
	checkedBlocks = 16 << 10
)

var blockBuffers = sync.Pool{New: func() any { return new([checksum.Block]byte) }}

// ReadChecked fills p from a record's version, whose file is open. Its errors are those of Sums.
func (f File) ReadChecked(ctx context.Context, fd int, r ledger.Record, p []byte, offset int64) error {
	if r.Flags&ledger.Summed == 0 || len(p) == 0 {
		return disk.ReadAt(fd, p, offset)
	} else if int64(len(p)) == r.Size {
		err := disk.ReadAt(fd, p, 0)
		if err == nil && checksum.Bytes(p) != r.Sum {
			return f.damaged(r)
		}
		return err
	}
	list, err := f.Sums(ctx, fd, r, true)
	if err != nil {
		return err
	}
	buffer := blockBuffers.Get().(*[checksum.Block]byte)
	defer blockBuffers.Put(buffer)
	for len(p) > 0 {
		b := list.At(offset / checksum.Block)
		block, from := buffer[:list.End(b)-b.Offset()], int(offset-b.Offset())
		to := min(len(block), from+len(p))
		if _, stored := list.Find(b.Index); !stored {
			clear(block[from:to])
		} else if sound, err := f.Dir.store.readPieces(fd, b, block, from, to); err != nil {
			return err
		} else if !sound {
			return f.damaged(r)
		}
		n := copy(p, block[from:to])
		p, offset = p[n:], offset+int64(n)
	}
	return nil
}

// readPieces fills at least block[from:to], and reports whether that is as the block's sum says.
func (s *Store) readPieces(fd int, b checksum.BlockSum, block []byte, from, to int) (sound bool, err error) {
	known, checked := s.lists.pieces.Get(b)
	first, end := from/pieceSize, (to+pieceSize-1)/pieceSize
	if !checked {
		first, end = 0, checksum.Block/pieceSize
	}
	span := block[first*pieceSize : min(end*pieceSize, len(block))]
	if err := disk.ReadAt(fd, span, b.Offset()+int64(first*pieceSize)); err != nil {
		return false, err
	}
	s.Metrics.BytesSummed.Add(int64(len(span)))
	hashes := make([]uint64, 0, end-first)
	for piece := range slices.Chunk(span, pieceSize) {
		hashes = append(hashes, xxh3.Hash(piece))
	}
	if checked {
		return slices.Equal(hashes, known[first:end]), nil
	} else if xxh3.Hash(block) != b.Hash {
		return false, nil
	}
	s.lists.pieces.Put(b, hashes)
	return true, nil
}
