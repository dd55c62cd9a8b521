//go:build cgo

// Package cuda reads ranges of a DYAD group's files into CUDA device memory.
//
// It needs cgo, but no CUDA toolkit: it calls the driver that the program has
// loaded to allocate the memory.
package cuda

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"sync"
	"syscall"

	"golang.org/x/sync/errgroup"

	"dyad/client"
	"dyad/internal/device"
)

// A large range is read in pieces, several at a time.
const (
	pieceSize      = 1 << 20
	piecesInFlight = 4
)

var pieces = sync.Pool{New: func() any { return new([pieceSize]byte) }}

// Buffer is a range of device memory.
type Buffer struct {
	// Address is a device pointer.
	Address uintptr
	Length  int
	// Stream is the cudaStream_t or CUstream on which the memory was last used.
	// Zero is the legacy default stream.
	Stream uintptr
}

// ReadAt is [client.File.ReadAt] for device memory. It first waits for the work
// that is queued on the buffer's stream, and returns when the bytes are on the
// device. After a failure other than [io.EOF], the buffer's contents mean nothing.
//
// Besides the File's errors, it gives [syscall.ENODEV] without a driver,
// [syscall.EFAULT] or [syscall.EINVAL] for a bad buffer, [syscall.ENOTSUP] if
// the stream is capturing a graph, and [syscall.EIO] if the driver fails.
func ReadAt(file *client.File, to Buffer, offset int64) (int, error) {
	// This refuses a closed file and a negative offset.
	if _, err := file.ReadAt(nil, offset); err != nil || to.Length == 0 {
		return 0, err
	}
	length := min(int64(to.Length), max(0, file.Size()-offset))
	if err := fill(to, io.NewSectionReader(file, offset, length)); err != nil {
		if !errors.As(err, new(*fs.PathError)) {
			info, _ := file.Stat()
			err = &fs.PathError{Op: "read", Path: info.Name(), Err: err}
		}
		return 0, err
	}
	if length < int64(to.Length) {
		return int(length), io.EOF
	}
	return to.Length, nil
}

func fill(to Buffer, from *io.SectionReader) error {
	if to.Length < 0 {
		return syscall.EINVAL
	}
	memory, err := device.Open(to.Address, int64(to.Length), to.Stream)
	if err != nil {
		return err
	}
	return cmp.Or(copyPieces(memory, from), memory.Close())
}

// copyPieces reads into ordinary memory, so that a read which stalls does not
// keep a pinned buffer from the device's other callers.
func copyPieces(to io.WriterAt, from *io.SectionReader) error {
	group, failed := errgroup.WithContext(context.Background())
	group.SetLimit(piecesInFlight)
	for position := int64(0); position < from.Size() && failed.Err() == nil; position += pieceSize {
		group.Go(func() error {
			buffer := pieces.Get().(*[pieceSize]byte)
			defer pieces.Put(buffer)
			piece := buffer[:min(pieceSize, from.Size()-position)]
			if n, err := from.ReadAt(piece, position); n < len(piece) && errors.Is(err, io.EOF) {
				return syscall.ESTALE // a file that is not published has shrunk
			} else if n < len(piece) {
				return err
			}
			_, err := to.WriteAt(piece, position)
			return err
		})
	}
	return group.Wait()
}
