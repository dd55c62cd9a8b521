package node

// A reader gets its stream as one end of a socket pair, which reads like a pipe
// in any program. One byte is left unread at the service's end, and is taken only
// when the stream ends well. If that end is closed before, even by the service's
// death, the kernel fails the reader with ECONNRESET once it has had the bytes.
//
// Some runtimes take that for the end. So each `dyad run` above the reader has a
// note in the state directory while it has a stream, and for good if one fails.

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/local"
	"dyad/internal/request"
	"dyad/service/internal/recent"
)

// maxStreams bounds those of a node. Each takes up to a block of memory.
const maxStreams = 1024

// streams is a node's account of them.
type streams struct {
	stateDir string
	// failures holds the latest, by the inode of the reader's end.
	failures *recent.Cache[uint64, error]

	mu    sync.Mutex
	count int
	// sound counts the streams of each run that has any, and has had no failure. Its key is the run's note.
	sound map[string]int
}

func newStreams(stateDir string) *streams {
	return &streams{stateDir: stateDir, failures: recent.New[uint64](2*maxStreams, recent.One[error]), sound: map[string]int{}}
}

// pipe is the service's end.
type pipe struct {
	streams *streams
	file    *os.File
	path    string
	reader  uint64
	notes   []string
}

// noteOf returns nothing for a run on another node.
func (x *streams) noteOf(marker string) string {
	theirs, _ := disk.Stat(filepath.Dir(marker))
	if ours, _ := disk.Stat(x.stateDir); theirs.Inode != ours.Inode {
		return ""
	}
	return x.stateDir + "/" + filepath.Base(marker) + local.StreamNoteSuffix
}

// open makes the two ends of a stream of path, for a program below the runs with those markers.
func (x *streams) open(path string, markers []string) (*pipe, *os.File, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, failure.Disk("stream it", err)
	}
	_, err = unix.Write(ends[1], []byte{0})
	stamp, _ := disk.Fstat(ends[1])
	err = cmp.Or(err, unix.Shutdown(ends[1], unix.SHUT_WR), unix.SetNonblock(ends[0], true))
	p := &pipe{streams: x, file: os.NewFile(uintptr(ends[0]), path), path: path, reader: stamp.Inode}

	x.mu.Lock()
	x.count++
	full := x.count > maxStreams
	for _, marker := range markers {
		if note := x.noteOf(marker); note != "" && !full && !slices.Contains(p.notes, note) {
			err = cmp.Or(err, p.join(note))
		}
	}
	x.mu.Unlock()
	if !full && err == nil {
		return p, os.NewFile(uintptr(ends[1]), path), nil
	}
	p.end(nil)
	if unix.Close(ends[1]); full {
		return nil, nil, failure.New(unix.EAGAIN, "this node has %d streams open, which is its limit: close some", maxStreams)
	}
	return nil, nil, failure.Disk("stream it", err)
}

// join counts the stream for a run that has had no failure. It needs mu.
func (p *pipe) join(note string) error {
	x := p.streams
	if x.sound[note] == 0 {
		if stamp, _ := disk.Lstat(note); stamp.Exists() {
			return nil
		} else if err := os.WriteFile(note, []byte(p.path+": this node's service ended while streams were open: run it again"), 0o600); err != nil {
			return err
		}
	}
	x.sound[note]++
	p.notes = append(p.notes, note)
	return nil
}

// serve runs a stream, and ends it. It returns the failure that the reader is told of, if any.
func (p *pipe) serve(ctx context.Context, run func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(ctx, func() { _ = p.file.SetDeadline(time.Now()) })
	defer stop()
	conn, _ := p.file.SyscallConn()
	var watcher sync.WaitGroup
	watcher.Go(func() {
		if conn.Read(isHungUp) == nil {
			cancel(failure.ErrGaveUp)
		}
	})
	err := run(ctx)
	cancel(nil)
	watcher.Wait()
	// A reader that has gone has missed nothing.
	_ = conn.Control(func(fd uintptr) {
		if isHungUp(fd) {
			err = nil
		} else if err == nil {
			_, err = unix.Read(int(fd), make([]byte, 1))
		}
	})
	if err != nil {
		err = failure.At(p.path, err)
	}
	p.end(err)
	return err
}

func isHungUp(fd uintptr) bool {
	polled := []unix.PollFd{{Fd: int32(fd)}}
	_, _ = unix.Poll(polled, 0)
	return polled[0].Revents&unix.POLLHUP != 0
}

// deliver waits for as long as the reader likes.
func (p *pipe) deliver(ctx context.Context, bytes []byte) error {
	if len(bytes) == 0 {
		return nil
	}
	defer request.Pause(ctx)()
	if _, err := p.file.Write(bytes); err != nil {
		return failure.Interrupted(ctx, "its reader has gone")
	}
	return nil
}

// end records how the stream has ended before the reader can see it.
func (p *pipe) end(failed error) {
	x := p.streams
	defer p.file.Close()
	if failed != nil {
		x.failures.Put(p.reader, failed)
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.count--
	for _, note := range p.notes {
		switch {
		case x.sound[note] == 0:
		case failed != nil:
			delete(x.sound, note)
			// If this fails, what the note says already will do.
			_ = os.WriteFile(note, []byte(failed.Error()), 0o600)
		case x.sound[note] == 1:
			delete(x.sound, note)
			_ = os.Remove(note)
		default:
			x.sound[note]--
		}
	}
}

// StreamError returns why a stream has failed: the one whose reader's end has an
// inode, or else the first below the run with a marker.
func (n *Node) StreamError(reader uint64, marker string) error {
	x := n.streams
	if marker == "" {
		err, known := x.failures.Get(reader)
		if !known {
			return failure.New(unix.EIO, "this node's service ended during a stream: read it again")
		}
		return err
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	note := x.noteOf(marker)
	line, err := os.ReadFile(note)
	if x.sound[note] > 0 || errors.Is(err, os.ErrNotExist) {
		return nil
	}
	_ = os.Remove(note)
	return failure.New(unix.EIO, "%s", cmp.Or(string(line), "a stream has failed: run it again"))
}
