package store

import (
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"dyad/client/fetch"
	"dyad/internal/checksum"
	"dyad/internal/request"
)

// Transfer is a fetch, or a reading from the origin, that is under way. A name
// has one at a time, which other calls wait for.
type Transfer struct {
	File
	Version  uint64
	Progress request.Progress
	// Wanted is marked while other calls or nodes wait for it.
	Wanted request.Progress
	// Arrived counts its bytes so far.
	Arrived *atomic.Int64

	done chan struct{}
	err  error
	// stage is the file being filled, under the name's lock.
	stage *Stage
	// early is the file with the blocks that have come early, until a Stage takes it, or -1.
	early int
	have  checksum.List
	// relayed is the fetch, which other nodes may read from.
	relayed atomic.Pointer[fetch.File]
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
	t = &Transfer{File: f, Version: version, Arrived: new(atomic.Int64), done: make(chan struct{}), early: -1}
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
	if t.early >= 0 {
		unix.Close(t.early)
	}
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

// Relay lets other nodes read from a fetch.
func (t *Transfer) Relay(f *fetch.File) { t.relayed.Store(f) }

// Relayed returns what Relay was given, or nil.
func (t *Transfer) Relayed() *fetch.File { return t.relayed.Load() }

// TakeEarly has the next Stage start from the blocks that have come early, if any.
func (t *Transfer) TakeEarly() {
	if e := t.Early(); e != nil {
		t.early, t.have = e.take()
	}
}
