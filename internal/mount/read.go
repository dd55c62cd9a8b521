package mount

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"dyad/internal/checksum"
	"dyad/internal/local"
)

const (
	// failureTime is how long a read's error answers the kernel's repeats of it.
	failureTime = 500 * time.Millisecond
	// maxLoans is how often a block may be evicted between its loan and its reading, before it is asked for as bytes.
	maxLoans = 3
)

type failedRead struct {
	status fuse.Status
	block  int64
	at     time.Time
}

// loan is the service's partial copy of a version. It has these blocks for as long as it has that length.
type loan struct {
	file   *os.File
	length int64
	blocks map[int64]bool
}

// Read fills all of buffer that lies in the file, since the kernel takes less for the end.
func (fs *fileSystem) Read(cancel <-chan struct{}, in *fuse.ReadIn, buffer []byte) (fuse.ReadResult, fuse.Status) {
	h, offset, count := fs.handles.get(in.Fh), int64(in.Offset), 0
	if last := h.failure.Load(); last != nil && last.block == offset/checksum.Block && time.Since(last.at) < failureTime {
		return nil, last.status
	}
	how := untilKilled
	if buffer = buffer[:in.Size]; h.stream != nil {
		how = untilAsked
	}
	status := fs.serveFor(h.program, cancel, &in.InHeader, how, func(c call) (err error) {
		if h.stream != nil {
			count, err = c.readStream(h, buffer)
		} else {
			count, err = c.read(h, buffer, offset)
		}
		return err
	})
	if status == fuse.OK {
		return fuse.ReadResultData(buffer[:count]), status
	} else if status != fuse.EINTR {
		h.failure.Store(&failedRead{status, offset / checksum.Block, time.Now()})
	}
	return nil, status
}

func (c call) read(h *handle, buffer []byte, offset int64) (count int, err error) {
	for loans := 0; count < len(buffer); loans++ {
		v, at := c.inodes.view(h.inode), offset+int64(count)
		if file := v.file; file != nil || v.kind != version {
			if file == nil && h.writer != nil {
				file = h.writer.file.Load()
			}
			n, err := file.ReadAt(buffer[count:], at)
			if errors.Is(err, os.ErrClosed) && loans < maxLoans {
				// It has just been opened for writing.
				continue
			} else if errors.Is(err, io.EOF) {
				err = nil
			}
			return count + n, err
		}
		piece := buffer[count:][:max(0, min(int64(len(buffer)-count), checksum.Block-at%checksum.Block, int64(v.attr.Size)-at))]
		if len(piece) == 0 {
			break
		}
		filled := c.readLoan(h.inode, piece, at)
		if !filled {
			if filled, err = c.fetch(h.inode, v.version, piece, at, loans < maxLoans); err != nil {
				return 0, err
			}
		}
		if filled {
			count, loans = count+len(piece), -1
		}
	}
	return count, nil
}

// readLoan reports whether it has filled piece, which lies in one block.
func (c call) readLoan(n *inode, piece []byte, offset int64) bool {
	c.inodes.mu.Lock()
	l := n.loan
	lent := l != nil && l.blocks[offset/checksum.Block]
	c.inodes.mu.Unlock()
	if !lent {
		return false
	}
	_, err := l.file.ReadAt(piece, offset)
	now, _ := describeFile(l.file)
	return err == nil && int64(now.attr.Size) == l.length
}

// fetch asks the service for a piece. It reports false if the inode has been lent a file that has it instead.
func (c call) fetch(n *inode, id uint64, piece []byte, offset int64, takesLoan bool) (filled bool, err error) {
	req := local.Request{Op: local.OpRead, A: offset, B: int64(len(piece)), Version: id}
	if takesLoan {
		req.Flags = local.TakesFile
	}
	if req.Path, err = c.inodes.path(n); err != nil {
		return false, &local.Error{Errno: unix.ESTALE, Text: c.Point + ": a file that was being read has been removed, and its bytes are not all on this node"}
	}
	reply, err := c.Call(c.ctx, req, func(data local.Reply) error {
		if data.Value < 0 || data.Value > int64(len(piece)-len(data.Payload)) {
			return unix.EPROTO
		}
		copy(piece[data.Value:], data.Payload)
		return nil
	})
	switch {
	case err != nil:
		return false, err
	case reply.File != nil:
		lent, err := local.ParseLoan(reply.Payload)
		if err != nil {
			reply.File.Close()
			return false, err
		}
		c.inodes.borrow(n, reply.File, lent)
		return false, nil
	case reply.Value != int64(len(piece)):
		return false, errStale
	}
	return true, nil
}

// borrow takes over a file that the service has lent.
func (x *inodes) borrow(n *inode, file *os.File, lent local.Loan) {
	x.mu.Lock()
	defer x.mu.Unlock()
	old := n.loan
	switch {
	case n.file != nil || n.kind != version:
		file.Close()
		return
	case lent.Length == 0:
		n.file, n.loan = file, nil
	case old != nil && old.length == lent.Length:
		old.blocks[lent.From/checksum.Block] = true
		file.Close()
		return
	default:
		n.loan = &loan{file, lent.Length, map[int64]bool{lent.From / checksum.Block: true}}
	}
	if old != nil {
		old.file.Close()
	}
}

// readStream returns as soon as there is a byte.
func (c call) readStream(h *handle, buffer []byte) (int, error) {
	if last := h.failure.Load(); last != nil {
		// The socket would report a clean end from now on.
		return 0, unix.Errno(last.status)
	}
	_ = h.stream.SetReadDeadline(time.Time{})
	interrupted := make(chan struct{})
	stop := context.AfterFunc(c.ctx, func() {
		_ = h.stream.SetReadDeadline(time.Now())
		close(interrupted)
	})
	count, err := h.stream.Read(buffer)
	if !stop() {
		<-interrupted
	}
	switch {
	case err == nil || errors.Is(err, io.EOF):
		return count, nil
	case errors.Is(err, os.ErrDeadlineExceeded):
		return 0, context.Canceled
	}
	socket, _ := describeFile(h.stream)
	if _, cause := c.Call(context.WithoutCancel(c.ctx), local.Request{Op: local.OpStreamError, A: int64(socket.disk)}, nil); cause != nil {
		c.say(cause.Error())
	}
	return 0, err
}

// Lseek finds holes in a file that is on this node. Any other is all data.
func (fs *fileSystem) Lseek(_ <-chan struct{}, in *fuse.LseekIn, out *fuse.LseekOut) fuse.Status {
	v := fs.inodes.view(fs.handles.get(in.Fh).inode)
	file := v.file
	if file == nil {
		file = v.anchor()
	}
	switch {
	case file != nil:
		return fuse.ToStatus(withFD(file, func(fd int) error {
			offset, err := unix.Seek(fd, int64(in.Offset), int(in.Whence))
			out.Offset = uint64(offset)
			return err
		}))
	case in.Offset >= v.attr.Size:
		return fuse.Status(unix.ENXIO)
	case in.Whence == unix.SEEK_HOLE:
		out.Offset = v.attr.Size
	default:
		out.Offset = in.Offset
	}
	return fuse.OK
}
