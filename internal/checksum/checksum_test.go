package checksum

import (
	"context"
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
		sum += mix(int64(i), xxh3.Hash(block))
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
			if got, err := File(t.Context(), fd, int64(size), func() {}); err != nil || got != plainSum(data[:size]) {
				t.Errorf("%d bytes gave %#x, %v", size, got, err)
			}
		}
	}
	if _, err := File(t.Context(), fd, int64(len(data))+1, func() {}); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a file that is too short gave %v", err)
	}
}

func TestStreamsAddUpHoweverTheyAreCut(t *testing.T) {
	random, all := rand.New(rand.NewPCG(1, 1)), seeded(4*Block)
	for range 30 {
		data := all[:1+random.IntN(len(all))]
		size := int64(len(data))
		split := random.Int64N(size/Block+1) * Block
		var sum uint64
		for _, part := range [][2]int64{{split, size}, {0, split}} {
			stream := NewStream(part[0], size)
			for at := part[0]; at < part[1]; {
				end := min(at+random.Int64N(3*Block>>random.IntN(12)), part[1])
				stream.Add(data[at:end])
				if at = end; stream.Done != at/Block*Block && (at != size || stream.Done != size) {
					t.Fatalf("Done is %d after %d of %d bytes", stream.Done, at, size)
				}
			}
			sum += stream.Sum
		}
		if sum != plainSum(data) {
			t.Fatalf("%d bytes split at %d gave another sum", size, split)
		}
	}
}

func TestSwappedBlocksChangeTheSum(t *testing.T) {
	data := seeded(2 * Block)
	if got, err := File(t.Context(), fileWith(t, slices.Concat(data[Block:], data[:Block])), 2*Block, func() {}); err != nil || got == plainSum(data) {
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
		if got, failed := File(t.Context(), fd, int64(len(data)), func() {}); errors.Join(err, failed) != nil || got != plainSum(data) {
			t.Fatalf("%d bytes gave %#x, %v", len(data), got, errors.Join(err, failed))
		}
		if _, err := File(t.Context(), fd, int64(len(data))+3*Block, func() {}); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Fatalf("a file that is too short gave %v", err)
		}
	}
}

func TestAHoleIsNotRead(t *testing.T) {
	const size = 1 << 40
	fd := fileWith(t, nil)
	if err := unix.Ftruncate(fd, size); err != nil {
		t.Fatal(err)
	}
	var want uint64
	for i := range int64(size / Block) {
		want += mix(i, zeroBlock())
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var steps atomic.Int64
	got, err := File(ctx, fd, size, func() {
		if steps.Add(1) > 1000 {
			cancel()
		}
	})
	if err != nil || got != want {
		t.Errorf("got %#x, %v, after %d steps", got, err, steps.Load())
	}
}
