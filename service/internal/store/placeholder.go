package store

import (
	"container/list"
	"errors"
	"sync"

	"golang.org/x/sys/unix"

	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/mirror"
)

// maxPlaceholders bounds the descriptors that placeholders take. Programs that
// compare a stat with an open do so at once, so the oldest can go.
const maxPlaceholders = 256

// Placeholder is an unlinked sparse file that answers a stat for a file that is
// not here. A fetch fills that same file, since cp and others check that what
// they open has the inode that they were told.
type Placeholder struct {
	// FD is the caller's to close.
	FD int
	// Inode is set if a fetch is filling another file already, and is that file's.
	Inode uint64
}

// keptPlaceholder waits for a fetch to fill it.
type keptPlaceholder struct {
	file File
	fd   int
	item mirror.Item
}

type placeholders struct {
	mu     sync.Mutex
	byFile map[File]*list.Element
	oldest list.List
}

func looksLike(a, b mirror.Item) bool {
	return a.Size == b.Size && a.Mtime == b.Mtime && a.Mode == b.Mode
}

// take hands over the descriptor of a file's placeholder, or returns -1.
func (p *placeholders) take(f File, item mirror.Item) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	element := p.byFile[f]
	if element == nil {
		return -1
	}
	found := p.remove(element)
	if !looksLike(found.item, item) {
		unix.Close(found.fd)
		return -1
	}
	return found.fd
}

func (p *placeholders) keep(kept *keptPlaceholder) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.byFile == nil {
		p.byFile = map[File]*list.Element{}
	}
	p.byFile[kept.file] = p.oldest.PushBack(kept)
	if p.oldest.Len() > maxPlaceholders {
		unix.Close(p.remove(p.oldest.Front()).fd)
	}
}

func (p *placeholders) remove(element *list.Element) *keptPlaceholder {
	found := p.oldest.Remove(element).(*keptPlaceholder)
	delete(p.byFile, found.file)
	return found
}

func (p *placeholders) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.oldest.Len() > 0 {
		unix.Close(p.remove(p.oldest.Front()).fd)
	}
}

// Placeholder returns one for a version, or failure.ErrOutdated if that has
// been fetched meanwhile.
func (f File) Placeholder(e mirror.Entry) (Placeholder, error) {
	l := f.Lock()
	defer l.Unlock()
	if e.Version != 0 && f.Dir.Space.hasWithdrawn(e) {
		return Placeholder{}, failure.ErrOutdated
	}
	if r := l.Record(); r.Cached() && describes(r, e) {
		if stamp, _ := disk.Lstat(f.Path); r.Matches(stamp) {
			return Placeholder{}, failure.ErrOutdated
		}
	}
	p, err := l.placeholder(e.Item)
	if failure.IsAbsent(err) && e.Version != 0 && f.Dir.Space.hasWithdrawn(e) {
		return p, failure.ErrOutdated
	} else if err != nil {
		return p, failure.Disk("describe it", err)
	}
	return p, nil
}

func (l Locked) placeholder(item mirror.Item) (Placeholder, error) {
	if t := l.Transfer(); t != nil && t.stage != nil && looksLike(t.stage.Entry.Item, item) {
		t.stage.inodeIsKnown = true
		// The file being filled does not have its size and time yet.
		filling, err := disk.Fstat(t.stage.file.FD)
		if err != nil {
			return Placeholder{}, err
		}
		fd, _, err := l.makePlaceholder(item)
		return Placeholder{fd, filling.Inode}, err
	}
	all := &l.Dir.store.placeholders
	kept := all.take(l.File, item)
	if kept < 0 {
		fd, linkable, err := l.makePlaceholder(item)
		if err != nil || !linkable {
			return Placeholder{FD: fd}, err
		}
		kept = fd
	}
	defer all.keep(&keptPlaceholder{l.File, kept, item})
	// A writable descriptor would count as a writer of the fetched file.
	fd, err := disk.ReopenToRead(kept)
	if err != nil {
		fd, err = unix.FcntlInt(uintptr(kept), unix.F_DUPFD_CLOEXEC, 0)
	}
	return Placeholder{FD: fd}, err
}

func (l Locked) makePlaceholder(item mirror.Item) (fd int, linkable bool, err error) {
	stage, err := l.newStage(l.tempName() + "-stat")
	if err != nil {
		return -1, false, err
	}
	defer stage.Close()
	if err = stage.Create(item.Mode); errors.Is(err, disk.ErrNeedsName) {
		err = stage.Reopen()
	}
	if err == nil {
		err = unix.Ftruncate(stage.FD, item.Size)
	}
	if err == nil {
		_, err = stage.Describe(item.Mode, item.Mtime)
	}
	if err != nil {
		return -1, false, err
	}
	linkable = !stage.Named()
	return stage.Detach(), linkable, nil
}
