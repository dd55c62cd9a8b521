// Package checksum describes a file by the xxh3 of each of its blocks of 1 MiB.
// That [List] tells which blocks two versions share and where the holes are, and
// lets blocks be checked as they arrive, in any order. The file's checksum, which
// the catalog has, is the sum of those hashes, each mixed with its position.
package checksum

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"
	"sync"

	"github.com/zeebo/xxh3"

	"dyad/internal/wire"
)

const (
	// Block is the unit that is hashed on its own.
	Block = 1 << 20
	// summedZeros is the first block that adds nothing to the checksum if it is
	// all zeros, so that a hole of any size is summed in a few milliseconds.
	summedZeros = 1 << 20
	// EncodedSize is that of one BlockSum.
	EncodedSize = 16
)

// zeroBlock is the hash of a block in a hole.
var zeroBlock = sync.OnceValue(func() uint64 { return xxh3.Hash(make([]byte, Block)) })

// BlockSum is the hash of one block.
type BlockSum struct {
	Index int64
	Hash  uint64
}

// Offset is where the block starts.
func (b BlockSum) Offset() int64 { return b.Index * Block }

// Share is the block's part of the checksum, and so all of it for a file of one block.
func (b BlockSum) Share() uint64 {
	var encoded [EncodedSize]byte
	return xxh3.Hash(b.appendTo(encoded[:0]))
}

func (b BlockSum) appendTo(p []byte) []byte {
	return wire.AppendWord(wire.AppendWord(p, uint64(b.Index)), b.Hash)
}

// List describes a file, or the start of one.
type List struct {
	Size int64
	// Blocks are in order, and leave out the whole blocks that are all zeros.
	Blocks []BlockSum
}

// End is where a block of the file ends.
func (l List) End(b BlockSum) int64 { return b.Offset() + min(Block, l.Size-b.Offset()) }

// Find returns the place in Blocks of the first block from an index on, and
// whether it is that one.
func (l List) Find(index int64) (place int, found bool) {
	return slices.BinarySearchFunc(l.Blocks, index, func(b BlockSum, index int64) int { return cmp.Compare(b.Index, index) })
}

// At returns a block's sum, also in a hole. Past the end it means nothing.
func (l List) At(index int64) BlockSum {
	if place, found := l.Find(index); found {
		return l.Blocks[place]
	}
	return BlockSum{index, zeroBlock()}
}

// Has reports whether the file has a block with those bytes in that place.
func (l List) Has(b BlockSum) bool { return b.Offset() < l.Size && l.At(b.Index) == b }

// Without returns the blocks that another file lacks.
func (l List) Without(other List) []BlockSum {
	return slices.DeleteFunc(slices.Clone(l.Blocks), other.Has)
}

// Whole returns the list of the whole blocks that end at or before an offset.
func (l List) Whole(end int64) List {
	count := min(end, l.Size) / Block
	place, _ := l.Find(count)
	return List{count * Block, l.Blocks[:place:place]}
}

// Equal reports whether two files have the same bytes.
func (l List) Equal(other List) bool {
	return l.Size == other.Size && slices.Equal(l.Blocks, other.Blocks)
}

// Sum is the file's checksum.
func (l List) Sum() uint64 { return l.sum(summedZeros) }

// HasSum reports whether a checksum is the file's. Ledgers and catalogs of
// version 1 may hold one that counts every block of zeros.
func (l List) HasSum(sum uint64) bool {
	return l.Sum() == sum || l.Size > summedZeros*Block && l.sum(math.MaxInt64) == sum
}

func (l List) sum(zerosBefore int64) (sum uint64) {
	next := int64(0)
	addZeros := func(end int64) {
		for end = min(end, zerosBefore); next < end; next++ {
			sum += BlockSum{next, zeroBlock()}.Share()
		}
	}
	for _, b := range l.Blocks {
		addZeros(b.Index)
		sum, next = sum+b.Share(), b.Index+1
	}
	addZeros(l.Size / Block)
	return sum
}

// Encode adds blocks to p.
func Encode(p []byte, blocks []BlockSum) []byte {
	for _, b := range blocks {
		p = b.appendTo(p)
	}
	return p
}

// Decode adds the encoded blocks to the list. They must follow its last, and lie within its Size.
func (l *List) Decode(p []byte) error {
	if len(p)%EncodedSize != 0 {
		return wire.ErrMalformed
	}
	for encoded := range slices.Chunk(p, EncodedSize) {
		b := BlockSum{int64(binary.LittleEndian.Uint64(encoded)), binary.LittleEndian.Uint64(encoded[8:])}
		if n := len(l.Blocks); b.Index < 0 || l.Size == 0 || b.Index > (l.Size-1)/Block || n > 0 && b.Index <= l.Blocks[n-1].Index {
			return wire.ErrMalformed
		}
		l.Blocks = append(l.Blocks, b)
	}
	return nil
}
