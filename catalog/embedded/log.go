package embedded

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"dyad/internal/journal"
)

const (
	pageSize = 512 << 10
	// awaitTime is well under the time after which a caller gives up on us.
	awaitTime = 2 * time.Second
)

// logFile is one namespace's log. It is written through to the group
// directory, never synced, so that the node that takes over from a dead holder
// also has the entries of owners that are gone.
type logFile struct {
	file *os.File

	mu    sync.Mutex
	size  int64
	grown chan struct{}
	// frame is the log's last, which is all that a reader that keeps up asks for.
	frame []byte
}

// openLog starts from the sound records of the last holder, in a new file, so
// that a holder that was only frozen cannot write to it.
func openLog(path string, log zerolog.Logger) (*logFile, error) {
	file, err := os.OpenFile(path+".new", os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, err
	}
	l := &logFile{file: file}
	old, err := os.Open(path)
	if err == nil {
		var skipped int64
		skipped, err = journal.Scan(old, l.append)
		old.Close()
		if skipped > 0 {
			log.Warn().Int64("bytes", skipped).Str("path", path).Msg("skipped a damaged part of the catalog")
		}
	}
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		err = os.Rename(path+".new", path)
	}
	if err != nil {
		file.Close()
		os.Remove(path + ".new") // the directory may be full
		return nil, err
	}
	return l, nil
}

func (l *logFile) append(batch []byte) error {
	woke, err := l.extend(batch)
	if woke {
		// Yield, so that the reader that was woken need not wait for another thread.
		runtime.Gosched()
	}
	return err
}

func (l *logFile) extend(batch []byte) (woke bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.frame = journal.Append(l.frame[:0], batch)
	if _, err := l.file.WriteAt(l.frame, l.size); err != nil {
		l.frame = l.frame[:0]
		return false, err
	}
	l.size += int64(len(l.frame))
	if woke = l.grown != nil; woke {
		close(l.grown)
		l.grown = nil
	}
	return woke, nil
}

// await returns when the log is longer than offset, or after a while.
func (l *logFile) await(ctx context.Context, offset int64) {
	l.mu.Lock()
	if l.size > offset {
		l.mu.Unlock()
		return
	}
	if l.grown == nil {
		l.grown = make(chan struct{})
	}
	grown := l.grown
	l.mu.Unlock()
	select {
	case <-grown:
	case <-ctx.Done():
	case <-time.After(awaitTime):
	}
}

// read adds to b a byte that says whether there is more, then the frames from
// offset on, of which the last may be cut.
func (l *logFile) read(b []byte, offset int64) ([]byte, error) {
	l.mu.Lock()
	left := l.size - offset
	if left == int64(len(l.frame)) && left <= pageSize {
		defer l.mu.Unlock()
		return append(append(slices.Grow(b, 1+len(l.frame)), 0), l.frame...), nil
	}
	l.mu.Unlock()
	if offset < 0 || left < 0 {
		return b, fmt.Errorf("offset %d is past the end of the log", offset)
	}
	if b = append(b, 0); left > pageSize {
		b[len(b)-1], left = 1, pageSize
	}
	start := len(b)
	b = append(b, make([]byte, left)...)
	_, err := l.file.ReadAt(b[start:], offset)
	return b, err
}
