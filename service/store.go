package service

import (
	"fmt"
	"sync"

	"github.com/zeebo/xxh3"

	"dyad/internal/disk"
	"dyad/internal/ledger"
	"dyad/internal/local"
	"dyad/internal/mirror"
)

// store is one managed directory in one namespace.
//
// A name's lock guards its record, its draft and its file. It may be held
// while a file is hashed, but never across a call to the catalog or a peer.
type store struct {
	*ledger.Table
	svc   *Service
	space *space

	mu      sync.Mutex
	locks   map[string]*nameLock
	drafts  map[string]*draft
	flights map[string]*flight
	// strays are originals that something other than DYAD has changed.
	strays map[string]stray
	// orphans are copies of names that a rebuilt catalog does not have.
	orphans map[string]struct{}
}

type nameLock struct {
	sync.Mutex
	users int
}

var nameLocks = sync.Pool{New: func() any { return new(nameLock) }}

func newStore(sp *space, root string) *store {
	return &store{Table: sp.svc.ledger.Table(sp.Namespace, root), svc: sp.svc, space: sp,
		locks: map[string]*nameLock{}, drafts: map[string]*draft{}, flights: map[string]*flight{},
		strays: map[string]stray{}, orphans: map[string]struct{}{}}
}

func (st *store) lock(name string) {
	st.mu.Lock()
	l := st.locks[name]
	if l == nil {
		l = nameLocks.Get().(*nameLock)
		st.locks[name] = l
	}
	l.users++
	st.mu.Unlock()
	l.Lock()
}

func (st *store) unlock(name string) {
	st.mu.Lock()
	defer st.mu.Unlock()
	l := st.locks[name]
	l.Unlock()
	if l.users--; l.users == 0 {
		delete(st.locks, name)
		nameLocks.Put(l)
	}
}

func (st *store) path(name string) string {
	if name == "" {
		return st.Root
	}
	return st.Root + "/" + name
}

// tempName is what a file is called, in its directory, before it has its name.
func (st *store) tempName(name string) string {
	return fmt.Sprintf("%s%016x", local.TempPrefix, xxh3.HashString(st.svc.Node+"\x00"+st.Namespace+"\x00"+name))
}

func (st *store) tempPath(name string) string {
	dir, _ := mirror.Split(name)
	return st.path(dir) + "/" + st.tempName(name)
}

// put is for a change that nobody can be told has failed.
func (st *store) put(name string, r ledger.Record) {
	if err := st.Put(name, r); err != nil && st.svc.ctx.Err() == nil {
		st.svc.Log.Error().Err(err).Str("path", st.path(name)).Msg("cannot record a change")
	}
}

// setAside keeps a local file that is in the way of a published one.
func (st *store) setAside(name string) error {
	dir, base := mirror.Split(name)
	const room = 255 - len(".local-1000000")
	for n := 1; ; n++ {
		aside := fmt.Sprintf("%s.local-%d", base[:min(len(base), room)], n)
		if stamp, _ := disk.Lstat(st.path(dir) + "/" + aside); !stamp.Exists() {
			st.svc.Log.Warn().Str("path", st.path(name)).Str("as", aside).Msg("set aside a local file that differs from the published one")
			return disk.Rename(st.path(name), aside)
		}
	}
}
