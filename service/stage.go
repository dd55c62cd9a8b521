package service

import (
	"errors"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"dyad/internal/checksum"
	"dyad/internal/disk"
	"dyad/internal/ledger"
	"dyad/internal/mirror"
)

const (
	// resumableFrom is the size from which a fetch outlives the service.
	resumableFrom   = 64 << 20
	checkpointEvery = 16 << 20
)

// stage is the file into which a version arrives.
type stage struct {
	*disk.Stage
	call   call
	target target
	entry  mirror.Entry
	// resumed is how much an earlier run of the service had fetched.
	resumed    int64
	resumedSum uint64
	// onlyIfVacant keeps a file that nobody asked for from displacing another.
	onlyIfVacant bool

	mu    sync.Mutex
	noted bool
	note  stageNote
}

func (c call) newStage(t target, e mirror.Entry) (*stage, error) {
	file, err := disk.NewStage(t.path, t.store.tempName(t.name))
	if err != nil {
		return nil, diskFailure("store it", err)
	}
	s := &stage{Stage: file, call: c, target: t, entry: e, note: stageNote{Version: e.Version}}
	if e.Size < resumableFrom || !s.resume() {
		if s.FD = c.svc.ghosts.take(t, e.Item); s.FD < 0 {
			err = s.Create(e.Mode)
		}
		if errors.Is(err, disk.ErrNeedsName) {
			if err = s.keepNote(); err == nil {
				_ = disk.Remove(t.store.tempPath(t.name))
				err = s.Reopen()
			}
		} else if err == nil && e.Size >= resumableFrom {
			err = s.name()
		}
	}
	if err != nil {
		s.close()
		return nil, diskFailure("store it", err)
	}
	return s, nil
}

// resume takes up what an earlier run of the service had fetched.
func (s *stage) resume() bool {
	key := stageKey(s.target.store, s.target.name)
	note, ok := parseStageNote(s.call.svc.ledger.Note(key))
	if !ok || note.Version != s.entry.Version || note.Arrived == 0 || s.Reopen() != nil {
		return false
	}
	s.noted = true
	if sum, err := checksum.File(s.FD, note.Arrived); err == nil && note.Arrived%checksum.Block == 0 {
		s.resumed, s.resumedSum, s.note = note.Arrived, sum, note
	}
	return true
}

// name gives the file a temporary name, once the ledger can clean it up.
func (s *stage) name() error {
	if err := s.keepNote(); err != nil {
		return err
	}
	return s.Name()
}

func (s *stage) keepNote() error {
	s.noted = true
	return s.call.svc.ledger.SetNote(stageKey(s.target.store, s.target.name), s.note.String())
}

func (s *stage) checkpoint(prefix int64) {
	if s.entry.Size < resumableFrom {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if prefix >= s.note.Arrived+checkpointEvery && prefix < s.entry.Size {
		s.note.Arrived = prefix
		_ = s.keepNote()
	}
}

func (s *stage) close() {
	s.Close()
	if s.noted {
		_ = s.call.svc.ledger.SetNote(stageKey(s.target.store, s.target.name), "")
	}
}

// copyRecord describes a local file that has a published version's bytes.
func copyRecord(old ledger.Record, e mirror.Entry, stamp disk.Stamp) ledger.Record {
	r := withoutVersion(old)
	r.State, r.Version, r.Sum, r.Flags = ledger.Copy, e.Version, e.Sum, r.Flags|ledger.Logged
	r.SetStamp(stamp)
	if r.Ctime = 0; e.Flags&mirror.Summed != 0 {
		r.Flags |= ledger.Summed
	}
	if r.Flags&(ledger.Begun|ledger.Held) == 0 {
		r.Holder = uint64(time.Now().UnixNano())
	}
	return r
}

// install puts the verified file under its name.
func (s *stage) install(state ledger.State) error {
	t, st := s.target, s.target.store
	stamp, err := s.Describe(s.entry.Mode, s.entry.Mtime)
	if err != nil {
		return diskFailure("store it", err)
	}
	st.lock(t.name)
	defer st.unlock(t.name)
	// A program may run the file as soon as it has its name, which fails
	// while it is open for writing.
	defer s.Close()
	old, replaces := st.Get(t.name), false
	if old != (ledger.Record{}) && s.onlyIfVacant {
		return errMovedOn
	} else if !s.onlyIfVacant || s.Named() {
		if replaces, err = s.call.makeWay(t, s.entry); err != nil {
			return err
		}
		old = st.Get(t.name)
	}
	r := copyRecord(old, s.entry, stamp)
	if r.State = state; state == ledger.Loaded {
		r.Flags &^= ledger.Logged
	}
	// The ledger must describe whichever file a crash leaves under the name.
	if replaces {
		s.note.Record = &r
		if err = s.name(); err == nil {
			err = s.Replace()
		}
		if err == nil {
			err = st.Put(t.name, r)
		}
	} else if err = st.Put(t.name, r); err == nil {
		if err = s.Place(); err != nil {
			st.put(t.name, withoutVersion(old))
		}
	}
	if errors.Is(err, unix.EEXIST) {
		return errMovedOn
	} else if err != nil {
		return diskFailure("store it", err)
	}
	// A withdrawal that came during the fetch found nothing to remove.
	if st.space.Withdrawn(t.name) > s.entry.Version && state == ledger.Copy {
		_ = disk.Remove(t.path)
		st.put(t.name, withoutVersion(r))
		return errMovedOn
	}
	return nil
}

// makeWay reports whether an outdated version is at the path, and sets any
// other file aside. The name's lock is held.
func (c call) makeWay(t target, e mirror.Entry) (replaces bool, err error) {
	l := c.inspectLocked(t)
	switch l.presence {
	case vacant:
		return false, nil
	case copied:
		return true, nil
	case foreign, mine, writing:
		return false, errMovedOn
	}
	if l.presence == stranger && c.svc.marks.shared(t.store.Root) {
		// It may be the owner's next version, or another service's copy of this one.
		if disk.HasWriter(t.path) {
			return false, errChanging
		} else if isTwin(t, l, e) {
			return false, errMovedOn
		}
	}
	if err := t.store.setAside(t.name); err != nil {
		return false, diskFailure("set the local file aside", err)
	}
	if d := t.store.draft(t.name); d != nil {
		d.discard()
	}
	return false, nil
}

// installLink makes a published link.
func (c call) installLink(t target, e mirror.Entry) error {
	t.store.lock(t.name)
	defer t.store.unlock(t.name)
	replaces, err := c.makeWay(t, e)
	if err != nil {
		return err
	}
	if replaces {
		_ = disk.Remove(t.path)
	}
	if err := disk.Symlink(e.Text, t.path); err != nil {
		return diskFailure("make the link", err)
	}
	stamp, err := disk.Lstat(t.path)
	if err == nil {
		err = t.store.Put(t.name, copyRecord(t.store.Get(t.name), e, stamp))
	}
	return err
}
