package ledger

import (
	"errors"
	"os"
	"runtime/debug"

	"golang.org/x/sys/unix"

	"dyad/internal/disk"
)

// window is how much of the file is mapped, and set aside on disk, at a time.
const window = 256 << 10

// tail appends to a file through a shared mapping. That is as safe from the
// death of the process as a write is, and saves a system call for each record.
type tail struct {
	fd   int
	size int64
	// mapped is a window, of which free is unused; none means plain writes.
	mapped, free []byte
	unmappable   bool
}

func (t *tail) append(frame []byte) (err error) {
	if len(frame) > len(t.free) && !t.unmappable {
		t.advance(len(frame))
	}
	if t.mapped == nil {
		err = disk.WriteAt(t.fd, frame, t.size)
	} else if err = copyToFile(t.free, frame); err == nil {
		t.free = t.free[len(frame):]
	}
	if err == nil {
		t.size += int64(len(frame))
	}
	return err
}

// copyToFile survives a file system that runs out of room that it promised.
func copyToFile(mapping, frame []byte) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			err = unix.ENOSPC
		}
	}()
	copy(mapping, frame)
	return nil
}

func (t *tail) advance(least int) {
	t.unmap()
	start := t.size - t.size%int64(os.Getpagesize())
	length := int(t.size-start) + least + window
	err := unix.Fallocate(t.fd, 0, start, int64(length))
	if err == nil {
		t.mapped, err = unix.Mmap(t.fd, start, length, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err == nil {
		t.free = t.mapped[t.size-start:]
	}
	t.unmappable = errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.ENODEV)
}

func (t *tail) unmap() {
	if t.mapped != nil {
		_ = unix.Munmap(t.mapped)
	}
	t.mapped, t.free = nil, nil
}

func (t *tail) close() {
	t.unmap()
	_ = unix.Ftruncate(t.fd, t.size)
	unix.Close(t.fd)
}
