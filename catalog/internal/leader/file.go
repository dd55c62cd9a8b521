package leader

import (
	"errors"
	"io"
	"os"
	"sync"
)

// File is one that a Log writes through to. It is not synced: it outlives the
// process, and need not outlive the machine.
type File struct {
	// Path is where it lies, and Staging where its next version is put together.
	Path, Staging string

	mu   sync.Mutex
	file *os.File
	size int64
	// end is the position in the log at which the file ends.
	end uint64
}

// Write implements Log. What a failed call has left is overwritten by the next.
func (f *File) Write(frames []byte) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if _, err := f.file.WriteAt(frames, f.size); err != nil {
		return err
	}
	f.size, f.end = f.size+int64(len(frames)), f.end+uint64(len(frames))
	return nil
}

// Size returns the bytes in the file.
func (f *File) Size() int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.size
}

// Replace makes a file of head and of what has been written from a position on.
// The first call creates the File, for a log that ends there.
func (f *File) Replace(head []byte, from uint64) error {
	next, err := os.OpenFile(f.Staging, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = next.Write(head)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.file == nil {
		f.end = from
	}
	kept := int64(f.end - from)
	if err == nil && kept > 0 {
		_, err = io.CopyN(next, io.NewSectionReader(f.file, f.size-kept, kept), kept)
	}
	if err == nil {
		err = os.Rename(f.Staging, f.Path)
	}
	if err != nil {
		return errors.Join(err, next.Close(), os.Remove(f.Staging))
	}
	if f.file != nil {
		f.file.Close()
	}
	f.file, f.size = next, int64(len(head))+kept
	return nil
}

// Release closes the file, and leaves it where it is.
func (f *File) Release() { f.file.Close() }
