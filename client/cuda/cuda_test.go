//go:build cgo

package cuda

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"syscall"
	"testing"

	"dyad/test/harness"
)

// test/device has the tests that need a GPU.

type hostMemory []byte

func (m hostMemory) WriteAt(p []byte, offset int64) (int, error) {
	if n := copy(m[offset:], p); n < len(p) {
		return n, syscall.EFAULT
	}
	return len(p), nil
}

func TestPiecesLandInTheirPlaces(t *testing.T) {
	data := make([]byte, (piecesInFlight+2)*pieceSize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	section := func(length int) *io.SectionReader {
		return io.NewSectionReader(bytes.NewReader(data), 7, int64(length))
	}
	for edge := pieceSize; edge < len(data); edge += pieceSize {
		for length := edge - 1; length <= edge+1; length++ {
			memory := make(hostMemory, length)
			if err := copyPieces(memory, section(length)); err != nil || !bytes.Equal(memory, data[7:7+length]) {
				t.Errorf("%d bytes are wrong: %v", length, err)
			}
		}
	}
	if err := copyPieces(make(hostMemory, len(data)), section(len(data))); !errors.Is(err, syscall.ESTALE) {
		t.Errorf("a source that ends early gave %v", err)
	}
	if err := copyPieces(make(hostMemory, pieceSize+1), section(pieceSize+2)); !errors.Is(err, syscall.EFAULT) {
		t.Errorf("a write that fails gave %v", err)
	}
}

func TestBadInputWithoutADriver(t *testing.T) {
	n := harness.Start(t, harness.Options{Nodes: 1}).Nodes[0]
	n.Produce("f", 100, 1)
	file := n.Open("f")
	want := func(length int, offset int64, target error) {
		t.Helper()
		if n, err := ReadAt(file, Buffer{Address: 4096, Length: length}, offset); n != 0 || !errors.Is(err, target) {
			t.Errorf("%d bytes at %d gave %d, %v; want %v", length, offset, n, err, target)
		}
	}
	want(0, 0, nil)
	want(10, 0, syscall.ENODEV)
	want(-1, 0, syscall.EINVAL)
	want(10, -1, syscall.EINVAL)
	file.Close()
	want(10, 0, fs.ErrClosed)
}
