package checksum

import (
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"
)

func seeded(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

// plainSum is the package's definition, with none of its machinery.
func plainSum(data []byte) (sum uint64) {
	for i, block := range slices.Collect(slices.Chunk(data, Block)) {
		sum += BlockSum{int64(i), xxh3.Hash(block)}.Share()
	}
	return sum
}

func fileWith(t *testing.T, data []byte) int {
	file, err := os.CreateTemp(t.TempDir(), "")
	if err == nil {
		t.Cleanup(func() { file.Close() })
		_, err = file.Write(data)
	}
	if err != nil {
		t.Fatal(err)
	}
	return int(file.Fd())
}

func sumOf(t *testing.T, fd int, size int64) (uint64, error) {
	list, err := Reader{FD: fd}.List(t.Context(), size)
	return list.Sum(), err
}

// counting returns a Reader, and how many bytes it has read.
func counting(fd int) (Reader, *atomic.Int64) {
	read := new(atomic.Int64)
	return Reader{FD: fd, Moved: func(bytes int64) { read.Add(bytes) }}, read
}

// Sums are kept in ledgers and catalogs, so the function can never change.
func TestKnownSum(t *testing.T) {
	if got := plainSum(seeded(Block + 1)); got != 0x3d04c8277906414e {
		t.Errorf("got %#x", got)
	}
}

func TestFileOnBothSidesOfEachBoundary(t *testing.T) {
	data := seeded(13*Block + 1)
	fd := fileWith(t, data)
	for _, edge := range []int{1, readSize, Block, 7 * Block, 8 * Block, 13 * Block} {
		for size := edge - 1; size <= edge+1; size++ {
			if got, err := sumOf(t, fd, int64(size)); err != nil || got != plainSum(data[:size]) {
				t.Errorf("%d bytes gave %#x, %v", size, got, err)
			}
		}
	}
	if _, err := sumOf(t, fd, int64(len(data))+1); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a file that is too short gave %v", err)
	}
}

func TestAStreamDescribesWhatItHasHadHoweverThatIsCut(t *testing.T) {
	random, all := rand.New(rand.NewPCG(1, 1)), seeded(4*Block)
	clear(all[Block : 2*Block])
	for range 30 {
		data := all[:1+random.IntN(len(all))]
		var s Stream
		for s.At < int64(len(data)) {
			s.Add(data[s.At:min(s.At+1+random.Int64N(3*Block>>random.IntN(8)), int64(len(data)))])
			if random.IntN(8) == 0 && s.Rewind() && s.At%Block != 0 {
				t.Fatalf("it went back to %d", s.At)
			} else if list := s.List(); list.Sum() != plainSum(data[:s.At]) || s.At > 0 && !list.Has(s.Last()) {
				t.Fatalf("%d bytes gave another sum", s.At)
			}
		}
	}
}

func TestSwappedBlocksChangeTheSum(t *testing.T) {
	data := seeded(2 * Block)
	if got, err := sumOf(t, fileWith(t, slices.Concat(data[Block:], data[:Block])), 2*Block); err != nil || got == plainSum(data) {
		t.Errorf("got %#x, %v", got, err)
	}
}

func TestBytes(t *testing.T) {
	for _, size := range []int{0, 1, Block + 1} {
		if data := seeded(size); Bytes(data) != plainSum(data) {
			t.Errorf("%d bytes gave another sum", size)
		}
	}
}

func TestHolesSumAsZeros(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	for range 20 {
		data, fd := make([]byte, 1+random.IntN(24*Block)), fileWith(t, nil)
		err := unix.Ftruncate(fd, int64(len(data)))
		for range random.IntN(4) {
			at := random.IntN(len(data)) &^ ((Block - 1) * random.IntN(2))
			n := copy(data[at:], seeded(1+random.IntN(Block)>>random.IntN(20)))
			_, failed := unix.Pwrite(fd, data[at:at+n], int64(at))
			err = errors.Join(err, failed)
		}
		if got, failed := sumOf(t, fd, int64(len(data))); errors.Join(err, failed) != nil || got != plainSum(data) {
			t.Fatalf("%d bytes gave %#x, %v", len(data), got, errors.Join(err, failed))
		}
		if _, err := sumOf(t, fd, int64(len(data))+3*Block); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Fatalf("a file that is too short gave %v", err)
		}
	}
}

func TestAHoleIsNotRead(t *testing.T) {
	const size = 2 << 40
	fd := fileWith(t, []byte("start"))
	if err := unix.Ftruncate(fd, size); err != nil {
		t.Fatal(err)
	}
	reader, read := counting(fd)
	list, err := reader.List(t.Context(), size)
	layout, _ := reader.Layout(t.Context(), size)
	if err != nil || len(list.Blocks) != 1 || len(layout.Blocks) != 1 || read.Load() != Block {
		t.Fatalf("got %v and %v after %d bytes: %v", list, layout, read.Load(), err)
	}
	// This is the checksum that version 1 stored.
	released := list.Blocks[0].Share()
	for i := int64(1); i < size/Block; i++ {
		released += BlockSum{i, zeroBlock()}.Share()
	}
	if !list.HasSum(released) || !list.HasSum(list.Sum()) || list.HasSum(released+1) {
		t.Error("it does not know its checksums")
	}
}

func TestExtendReadsWhatWasAppendedAndNoticesAChangedEnd(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 3))
	for range 40 {
		data := seeded(1 + random.IntN(12*Block))
		before := random.IntN(len(data)) &^ ((Block - 1) * random.IntN(2))
		reader, read := counting(fileWith(t, data))
		known, _ := reader.List(t.Context(), int64(before))
		changed := before > 0 && random.IntN(2) == 0
		if changed {
			data[before-1]++
			_, _ = unix.Pwrite(reader.FD, data[before-1:before], int64(before-1))
		}
		read.Store(0)
		list, err := reader.Extend(t.Context(), known, int64(len(data)))
		if err != nil || list.Sum() != plainSum(data) || !changed && read.Load() > int64(len(data)-before+2*Block) {
			t.Fatalf("from %d to %d bytes it read %d: %v", before, len(data), read.Load(), err)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(int64(3*Block), Encode(nil, []BlockSum{{0, 1}, {2, 3}}))
	f.Add(int64(Block), Encode(nil, []BlockSum{{1, 1}}))
	f.Fuzz(func(t *testing.T, size int64, encoded []byte) {
		list := List{Size: max(size, 0)}
		if list.Decode(encoded) != nil {
			return
		} else if !slices.Equal(Encode(nil, list.Blocks), encoded) {
			t.Fatal("it does not encode as it was")
		}
		for _, b := range list.Blocks {
			if !list.Has(b) || list.End(b) <= b.Offset() || list.End(b) > size {
				t.Fatalf("it took %v in %d bytes", b, size)
			}
		}
	})
}
