package service

import (
	"container/list"
	"errors"
	"sync"

	"golang.org/x/sys/unix"

	"dyad/internal/disk"
	"dyad/internal/mirror"
)

// maxGhosts bounds the descriptors that ghosts take. Programs that compare a
// stat with an open do so at once, so the oldest can go.
const maxGhosts = 256

// ghost is an unlinked sparse file that answers a stat for a file that is not
// here. A fetch fills that same file, since cp and others check that what
// they open has the inode that they were told.
type ghost struct {
	place
	fd          int
	size, mtime int64
	mode        uint16
}

type ghosts struct {
	mu      sync.Mutex
	byPlace map[place]*list.Element
	oldest  list.List
}

func (g *ghost) describes(item mirror.Item) bool {
	return g.size == item.Size && g.mtime == item.Mtime && g.mode == item.Mode
}

// take hands over the ghost of an item to be filled, or returns -1.
func (g *ghosts) take(t target, item mirror.Item) int {
	g.mu.Lock()
	defer g.mu.Unlock()
	element := g.byPlace[place{t.store, t.name}]
	if element == nil {
		return -1
	}
	found := g.remove(element)
	if !found.describes(item) {
		unix.Close(found.fd)
		return -1
	}
	return found.fd
}

func (g *ghosts) remove(element *list.Element) *ghost {
	found := g.oldest.Remove(element).(*ghost)
	delete(g.byPlace, found.place)
	return found
}

func (g *ghosts) close() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for g.oldest.Len() > 0 {
		unix.Close(g.remove(g.oldest.Front()).fd)
	}
}

// ghostOf returns a ghost with a descriptor of the caller's own, or nil if the
// file has been fetched meanwhile.
func (c call) ghostOf(t target, item mirror.Item) (*ghost, error) {
	g := &c.svc.ghosts
	g.mu.Lock()
	if f := t.store.flight(t.name); f != nil {
		// Its file is being filled, and a second would have another inode.
		g.mu.Unlock()
		_ = c.join(f, 0)
		return nil, nil
	}
	defer g.mu.Unlock()
	if r := t.store.Get(t.name); r.Cached() && r.Version == item.Version {
		if stamp, _ := disk.Lstat(t.path); r.Matches(stamp) {
			return nil, nil
		}
	}
	at := place{t.store, t.name}
	if element := g.byPlace[at]; element != nil && !element.Value.(*ghost).describes(item) {
		unix.Close(g.remove(element).fd)
	}
	if g.byPlace[at] == nil {
		fd, linkable, err := makeGhost(t, item)
		if err != nil {
			return nil, diskFailure("describe it", err)
		} else if !linkable {
			return &ghost{fd: fd}, nil
		}
		if g.byPlace == nil {
			g.byPlace = map[place]*list.Element{}
		}
		g.byPlace[at] = g.oldest.PushBack(&ghost{at, fd, item.Size, item.Mtime, item.Mode})
		if g.oldest.Len() > maxGhosts {
			unix.Close(g.remove(g.oldest.Front()).fd)
		}
	}
	// A writable descriptor would count as a writer of the fetched file.
	kept := g.byPlace[at].Value.(*ghost).fd
	fd, err := disk.ReopenToRead(kept)
	if err != nil {
		fd, err = unix.FcntlInt(uintptr(kept), unix.F_DUPFD_CLOEXEC, 0)
	}
	if err != nil {
		return nil, err
	}
	return &ghost{fd: fd}, nil
}

func makeGhost(t target, item mirror.Item) (fd int, linkable bool, err error) {
	stage, err := disk.NewStage(t.path, t.store.tempName(t.name)+"-ghost")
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
