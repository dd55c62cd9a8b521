package disk

// This file keeps holes from being read or stored.

import (
	"bytes"
	"errors"
	"io"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	// page is the smallest hole that file systems commonly keep.
	page     = 4 << 10
	copySize = 256 << 10
)

var (
	zeros       [copySize]byte
	copyBuffers = sync.Pool{New: func() any { return new([copySize]byte) }}
)

// NextData returns where the hole at an offset ends, or the offset itself if
// there is none or no way to tell.
func NextData(fd int, offset int64) int64 {
	end, err := unix.Seek(fd, offset, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) {
		end, err = unix.Seek(fd, 0, io.SeekEnd)
	}
	if err != nil {
		return offset
	}
	return end
}

// Written returns the size of a file that is being written, and how far from an
// offset on its bytes seem final. Those in a hole, or in the page before one, may
// be still to come.
func Written(fd int, offset int64) (size, final int64, err error) {
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return 0, 0, err
	}
	if st.Blocks*512 < st.Size && offset < st.Size {
		if hole, err := unix.Seek(fd, offset, unix.SEEK_HOLE); err == nil && hole < st.Size {
			return st.Size, max(offset, hole-int64(st.Blksize)), nil //nolint:unconvert // it has 32 bits on arm64
		}
	}
	return st.Size, st.Size, nil
}

// WriteSparse is WriteAt for a part of a file that reads as zeros. It leaves out
// the pages that are to stay so, and so may not extend the file.
func WriteSparse(fd int, p []byte, offset int64) error {
	start := 0
	for at := 0; at < len(p); {
		end := min(len(p), at+page-int((offset+int64(at))%page))
		if bytes.Equal(p[at:end], zeros[:end-at]) {
			if err := WriteAt(fd, p[start:at], offset+int64(start)); err != nil {
				return err
			}
			start = end
		}
		at = end
	}
	return WriteAt(fd, p[start:], offset+int64(start))
}

// Clear makes a part of a file read as zeros.
func Clear(fd int, from, to int64) error {
	err := unix.Fallocate(fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, from, to-from)
	if !errors.Is(err, unix.EOPNOTSUPP) {
		return err
	}
	for err = nil; from < to && err == nil; from += copySize {
		err = WriteAt(fd, zeros[:min(copySize, to-from)], from)
	}
	return err
}

// CopySparse copies a part of one file to the same place in another, as WriteSparse does.
func CopySparse(dst, src int, from, to int64) (err error) {
	buffer := copyBuffers.Get().(*[copySize]byte)
	defer copyBuffers.Put(buffer)
	for ; from < to && err == nil; from += copySize {
		piece := buffer[:min(copySize, to-from)]
		if err = ReadAt(src, piece, from); err == nil {
			err = WriteSparse(dst, piece, from)
		}
	}
	return err
}
