package checksum

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"dyad/internal/disk"
)

const (
	// readSize keeps what was read in the core's cache until it is hashed.
	readSize = 128 << 10
	// stripe is what one thread reads in a row, and the least that is worth another.
	stripe     = 4 * Block
	maxWorkers = 8
)

var buffers = sync.Pool{New: func() any { return new([readSize]byte) }}

// Reader describes an open file. It reads no holes, and moves the file's offset to find them.
type Reader struct {
	FD int
	// Moved, if set, hears of the bytes that are read, from any goroutine.
	Moved func(bytes int64)
}

// List describes the first size bytes.
func (r Reader) List(ctx context.Context, size int64) (List, error) {
	blocks, err := r.span(ctx, 0, size)
	return List{size, blocks}, err
}

// Extend is List for a file that has only been appended to since it was as known
// says. It reads the last known block again, and everything if that differs.
func (r Reader) Extend(ctx context.Context, known List, size int64) (List, error) {
	kept := known.Whole(known.Size - 1)
	last, err := r.span(ctx, kept.Size, min(known.Size, size))
	if err != nil {
		return List{}, err
	} else if size < known.Size || !slices.Equal(last, known.Blocks[len(kept.Blocks):]) {
		return r.List(ctx, size)
	}
	kept = known.Whole(known.Size)
	added, err := r.span(ctx, kept.Size, size)
	return List{size, slices.Concat(kept.Blocks, added)}, err
}

// Block hashes one whole block.
func (r Reader) Block(ctx context.Context, index int64) (BlockSum, error) {
	blocks, err := r.section(ctx, index*Block, (index+1)*Block)
	return List{Blocks: blocks}.At(index), err
}

// Layout is List without the hashes, which are zero. It reads nothing.
func (r Reader) Layout(ctx context.Context, size int64) (List, error) {
	l := List{Size: size}
	for at := r.SkipHole(0, size); at < size && ctx.Err() == nil; at = r.SkipHole(at+Block, size) {
		l.Blocks = append(l.Blocks, BlockSum{Index: at / Block})
		r.moved(0)
	}
	return l, ctx.Err()
}

func (r Reader) moved(bytes int64) {
	if r.Moved != nil {
		r.Moved(bytes)
	}
}

// SkipHole returns the start of the first block from at on that a List may have to name.
func (r Reader) SkipHole(at, end int64) int64 {
	if end-at < Block {
		return at
	}
	return max(at, min(disk.NextData(r.FD, at), end)/Block*Block)
}

// span hashes from the start of a block to an offset.
func (r Reader) span(ctx context.Context, from, to int64) ([]BlockSum, error) {
	workers := min((to-from)/stripe, int64(runtime.NumCPU()), maxWorkers)
	if workers < 2 {
		return r.section(ctx, from, to)
	}
	var mu sync.Mutex
	var all []BlockSum
	// next takes the blocks of a worker's last stripe, and gives it another.
	next := func(done []BlockSum) (start, end int64) {
		mu.Lock()
		defer mu.Unlock()
		all, start = append(all, done...), r.SkipHole(from, to)
		from = start + min(stripe, to-start)
		return start, from
	}
	group, ctx := errgroup.WithContext(ctx)
	for range workers {
		group.Go(func() (err error) {
			var done []BlockSum
			for start, end := next(nil); start < end && err == nil; start, end = next(done) {
				done, err = r.section(ctx, start, end)
			}
			return err
		})
	}
	err := group.Wait()
	slices.SortFunc(all, func(a, b BlockSum) int { return cmp.Compare(a.Index, b.Index) })
	return all, err
}

func (r Reader) section(ctx context.Context, from, to int64) ([]BlockSum, error) {
	buffer := buffers.Get().(*[readSize]byte)
	defer buffers.Put(buffer)
	return r.pass(ctx, from, to, buffer[:], func([]byte, int64) error { return nil })
}

// Copy is List in one pass, which gives write each piece that it reads. The buffer holds whole blocks, or the whole file.
func (r Reader) Copy(ctx context.Context, size int64, buffer []byte, write func(piece []byte, offset int64) error) (List, error) {
	blocks, err := r.pass(ctx, 0, size, buffer, write)
	return List{size, blocks}, err
}

func (r Reader) pass(ctx context.Context, from, to int64, buffer []byte, visit func([]byte, int64) error) ([]BlockSum, error) {
	s := Stream{At: r.SkipHole(from, to)}
	for s.At < to {
		piece := buffer[:min(int64(len(buffer)), to-s.At)]
		if err := cmp.Or(ctx.Err(), disk.ReadAt(r.FD, piece, s.At)); err != nil {
			return nil, err
		} else if err := visit(piece, s.At); err != nil {
			return nil, err
		}
		if s.Add(piece); s.At%Block == 0 {
			s.At = r.SkipHole(s.At, to)
		}
		r.moved(int64(len(piece)))
	}
	return s.End().Blocks, nil
}
