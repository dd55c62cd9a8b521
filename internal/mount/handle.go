package mount

import (
	"io/fs"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"
)

// handle is one open of a file or a directory, with all the descriptors that have come of it.
type handle struct {
	id    uint64
	inode *inode
	// program opened it, and its settings hold for all who use it.
	program *program
	// keepsPages says that the kernel's pages of the inode are of what was opened.
	keepsPages bool
	stream     *os.File
	// writer is nil unless it may write.
	writer *writer
	// failure is that of the last read, which the kernel repeats.
	failure atomic.Pointer[failedRead]
	// entries are a directory's, as of its last reading from the start. The kernel reads it one request at a time.
	entries []fs.DirEntry
}

type handles struct {
	mu   sync.Mutex
	last uint64
	byID map[uint64]*handle
}

func (x *handles) add(h *handle) uint64 {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.last++; x.byID == nil {
		x.byID = map[uint64]*handle{}
	}
	h.id, x.byID[x.last] = x.last, h
	return h.id
}

func (x *handles) get(id uint64) *handle {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.byID[id]
}

func (x *handles) remove(h *handle) {
	x.mu.Lock()
	defer x.mu.Unlock()
	delete(x.byID, h.id)
}

func (x *handles) all() []*handle {
	x.mu.Lock()
	defer x.mu.Unlock()
	return slices.Collect(maps.Values(x.byID))
}

// newHandle counts an open of an inode. file, unless it is nil, has its bytes.
func (c call) newHandle(n *inode, file *os.File) *handle {
	c.inodes.mu.Lock()
	defer c.inodes.mu.Unlock()
	if n.opens++; n.file == nil {
		n.file = file
	} else if file != nil {
		file.Close()
	}
	return &handle{inode: n, program: c.retain()}
}

// release undoes newHandle.
func (fs *fileSystem) release(h *handle) {
	defer h.program.release()
	fs.handles.remove(h)
	if h.writer != nil {
		fs.releaseWriter(h)
	} else if h.stream != nil {
		h.stream.Close()
	}
	fs.inodes.mu.Lock()
	defer fs.inodes.mu.Unlock()
	n := h.inode
	if n.opens--; n.opens > 0 {
		return
	} else if n.shown = nil; n.kind == directory {
		return
	}
	if n.file != nil {
		n.file.Close()
	}
	if n.loan != nil {
		n.loan.file.Close()
	}
	n.file, n.loan, n.writing = nil, nil, nil
}
