package store

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"dyad/client/fetch"
	"dyad/internal/disk"
	"dyad/internal/request"
)

// Transfer is a fetch, or a reading from the origin, that is under way. A name
// has one at a time, which other calls wait for.
type Transfer struct {
	File
	Version  uint64
	Progress request.Progress
	// Arrived counts its bytes so far.
	Arrived atomic.Int64

	done chan struct{}
	err  error
	// stage is the file being filled, under the name's lock.
	stage *Stage

	mu sync.Mutex
	// download, which writes to fd, is set while other nodes may read from it.
	download *fetch.Download
	fd       int
}

// BeginTransfer returns the name's Transfer, and whether the caller has just
// begun it and so must End it.
func (f File) BeginTransfer(version uint64) (t *Transfer, begun bool) {
	sp := f.Dir.Space
	sp.mu.Lock()
	defer sp.mu.Unlock()
	if t = f.transferIn(sp.transfers[f.Name]); t != nil {
		return t, false
	}
	t = &Transfer{File: f, Version: version, done: make(chan struct{})}
	sp.transfers[f.Name] = append(sp.transfers[f.Name], t)
	return t, true
}

func (f File) transferIn(transfers []*Transfer) *Transfer {
	for _, t := range transfers {
		if t.Dir == f.Dir {
			return t
		}
	}
	return nil
}

// Transfer returns the name's Transfer, or nil.
func (f File) Transfer() *Transfer {
	sp := f.Dir.Space
	sp.mu.RLock()
	defer sp.mu.RUnlock()
	return f.transferIn(sp.transfers[f.Name])
}

// TransferOf returns a Transfer of a version into any directory, or nil.
func (sp *Space) TransferOf(name string, version uint64) *Transfer {
	sp.mu.RLock()
	defer sp.mu.RUnlock()
	for _, t := range sp.transfers[name] {
		if t.Version == version {
			return t
		}
	}
	return nil
}

// End ends the Transfer. err is for the calls that wait for it.
func (t *Transfer) End(err error) {
	sp := t.Dir.Space
	sp.mu.Lock()
	defer sp.mu.Unlock()
	if others := slices.DeleteFunc(sp.transfers[t.Name], func(other *Transfer) bool { return other == t }); len(others) > 0 {
		sp.transfers[t.Name] = others
	} else {
		delete(sp.transfers, t.Name)
	}
	t.err = err
	close(t.done)
}

// Done is closed by End.
func (t *Transfer) Done() <-chan struct{} { return t.done }

// Err returns, once Done is closed, what End was given.
func (t *Transfer) Err() error { return t.err }

func (t *Transfer) setDownload(download *fetch.Download, fd int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.download, t.fd = download, fd
}

// OpenArrived waits a while for the bytes at offset. It returns a descriptor of
// the partial file, and how many bytes from its start are there; or else -1.
func (t *Transfer) OpenArrived(ctx context.Context, offset int64, patience time.Duration) (fd int, arrived int64) {
	t.mu.Lock()
	download, fd, err := t.download, -1, error(unix.EAGAIN)
	if download != nil {
		// A writable descriptor would keep the finished copy from being run.
		fd, err = disk.ReopenToRead(t.fd)
	}
	t.mu.Unlock()
	if err != nil {
		select {
		case <-t.done:
		case <-time.After(patience):
		}
		return -1, 0
	}
	if arrived = download.Await(ctx, offset, patience); arrived <= offset {
		unix.Close(fd)
		return -1, 0
	}
	return fd, arrived
}
