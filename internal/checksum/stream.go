package checksum

import (
	"slices"
	"sync"

	"github.com/zeebo/xxh3"
)

var hashers = sync.Pool{New: func() any { return xxh3.New() }}

// Stream hashes the consecutive bytes of a file. Its zero value starts at the first.
type Stream struct {
	// At is the offset of the next byte. It may be moved to the start of any
	// later block while it is at the start of one.
	At int64
	// whole has the blocks that are complete, and partial the start of the next.
	whole   []BlockSum
	partial *xxh3.Hasher
}

// Add takes the next bytes.
func (s *Stream) Add(p []byte) {
	for len(p) > 0 {
		piece := p[:min(int64(len(p)), Block-s.At%Block)]
		if s.partial == nil {
			s.partial = hashers.Get().(*xxh3.Hasher)
			s.partial.Reset()
		}
		_, _ = s.partial.Write(piece)
		if p, s.At = p[len(piece):], s.At+int64(len(piece)); s.At%Block == 0 {
			if b := s.takeBlock(); b.Hash != zeroBlock() {
				s.whole = append(s.whole, b)
			}
		}
	}
}

func (s *Stream) takeBlock() BlockSum {
	b := s.Last()
	hashers.Put(s.partial)
	s.partial = nil
	return b
}

// Last is the sum of the block of the last byte that was added, as far as it has come.
func (s *Stream) Last() BlockSum {
	index := (s.At - 1) / Block
	if s.partial != nil {
		return BlockSum{index, s.partial.Sum64()}
	}
	return List{s.At, s.whole}.At(index)
}

// Whole describes the blocks that are complete.
func (s *Stream) Whole() List { return List{s.At / Block * Block, slices.Clip(s.whole)} }

// Rewind goes back to the start of a block that is not complete, and reports whether there was one.
func (s *Stream) Rewind() bool {
	if s.partial == nil {
		return false
	}
	s.At = s.takeBlock().Offset()
	return true
}

// List describes a file that ends here.
func (s *Stream) List() List {
	if s.partial != nil {
		return List{s.At, append(slices.Clip(s.whole), s.Last())}
	}
	return s.Whole()
}

// End is List for a Stream that is of no further use.
func (s *Stream) End() List {
	defer s.Rewind()
	return s.List()
}

// Bytes sums a file that is in memory.
func Bytes(p []byte) uint64 {
	if len(p) > 0 && len(p) <= Block {
		return BlockSum{0, xxh3.Hash(p)}.Share()
	}
	var s Stream
	s.Add(p)
	return s.End().Sum()
}
