package store

import (
	"context"
	"encoding/json"
	"errors"
	"sync"

	"golang.org/x/sys/unix"

	"dyad/client/fetch"
	"dyad/internal/checksum"
	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/ledger"
	"dyad/internal/mirror"
	"dyad/internal/request"
)

const (
	// resumableFrom is the size from which a fetch outlives the service.
	resumableFrom   = 64 << 20
	checkpointEvery = 16 << 20
	stagePrefix     = "stage\x00"
)

// Stage is the file into which a version arrives, before it has its name.
type Stage struct {
	// Entry describes the version. Its Sum may be filled in until Install.
	Entry mirror.Entry

	file     *disk.Stage
	transfer *Transfer
	// resumed is how much an earlier run of the service had fetched.
	resumed    int64
	resumedSum uint64
	closed     bool
	// reshaped is the Dir's count when the file was made.
	reshaped uint64

	mu    sync.Mutex
	noted bool
	note  stageNote
}

// stageNote is what the ledger keeps of a file under a temporary name.
type stageNote struct {
	Version uint64 `json:"version"`
	Arrived int64  `json:"arrived"`
	// Record is set once the file is complete and about to replace another.
	Record *ledger.Record `json:"record,omitempty"`
}

func (f File) stageKey() string { return f.noteKey(stagePrefix) }

func parseStageNote(text string) (n stageNote, ok bool) {
	ok = text != "" && json.Unmarshal([]byte(text), &n) == nil
	return n, ok
}

// Stage makes the file for a version. The caller closes it.
func (t *Transfer) Stage(ctx context.Context, e mirror.Entry) (*Stage, error) {
	l := t.Lock()
	reshaped := t.Dir.reshaped.Load()
	file, err := l.newStage(t.tempName())
	if err != nil {
		l.Unlock()
		return nil, failure.Disk("store it", err)
	}
	s := &Stage{Entry: e, file: file, transfer: t, note: stageNote{Version: e.Version}, reshaped: reshaped}
	earlier, resumes := s.reopen()
	if !resumes {
		err = s.create()
	}
	if err != nil {
		s.close()
	} else {
		t.stage = s
	}
	l.Unlock()
	if err != nil && t.Dir.reshaped.Load() != reshaped {
		return nil, failure.ErrOutdated
	} else if err != nil {
		return nil, failure.Disk("store it", err)
	}
	if resumes {
		defer request.Follow(ctx, &t.Progress)()
		if sum, err := checksum.File(ctx, file.FD, earlier.Arrived, t.Progress.Mark); err == nil && earlier.Arrived%checksum.Block == 0 {
			s.resumed, s.resumedSum, s.note = earlier.Arrived, sum, earlier
		}
	}
	return s, nil
}

// newStage makes the directories above the name, if they are missing.
func (l Locked) newStage(temp string) (*disk.Stage, error) {
	file, err := disk.NewStage(l.Path, temp)
	if errors.Is(err, unix.ENOENT) {
		if err = l.Parent().makeDir(); err == nil {
			file, err = disk.NewStage(l.Path, temp)
		}
	}
	return file, err
}

// lostItsDir reports whether the directory has been renamed or removed since the file was made.
func (s *Stage) lostItsDir() bool {
	return s.transfer.Dir.reshaped.Load() != s.reshaped && !s.file.IsIn(s.transfer.Parent().Path)
}

// reopen opens what an earlier run of the service had fetched, if anything.
func (s *Stage) reopen() (note stageNote, ok bool) {
	if s.Entry.Size < resumableFrom {
		return note, false
	}
	note, ok = parseStageNote(s.transfer.Dir.store.ledger.Note(s.transfer.stageKey()))
	s.noted = ok && note.Version == s.Entry.Version && note.Arrived > 0 && s.file.Reopen() == nil
	return note, s.noted
}

func (s *Stage) create() (err error) {
	t := s.transfer
	if s.file.FD = t.Dir.store.placeholders.take(t.File, s.Entry.Item); s.file.FD < 0 {
		err = s.file.Create(s.Entry.Mode)
	}
	switch {
	case errors.Is(err, disk.ErrNeedsName):
		if err = s.keepNote(); err == nil {
			_ = disk.Remove(t.tempPath())
			err = s.file.Reopen()
		}
	case err == nil && s.Entry.Size >= resumableFrom:
		err = s.name()
	}
	return err
}

// name gives the file a temporary name, once the ledger can clean it up.
func (s *Stage) name() error {
	if err := s.keepNote(); err != nil {
		return err
	}
	return s.file.Name()
}

func (s *Stage) keepNote() error {
	s.noted = true
	text, _ := json.Marshal(s.note)
	return s.transfer.Dir.store.ledger.SetNote(s.transfer.stageKey(), string(text))
}

// Target lets a fetch fill the file.
func (s *Stage) Target() fetch.Target {
	t := s.transfer
	return fetch.Target{FD: s.file.FD, Have: s.resumed, Sum: s.resumedSum, Progress: &t.Progress,
		OnArrival: s.arrived, OnRelay: func(d *fetch.Download) { t.setDownload(d, s.file.FD) }}
}

func (s *Stage) arrived(bytes, prefix int64) {
	s.transfer.Arrived.Add(bytes)
	if s.Entry.Size < resumableFrom {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if prefix >= s.note.Arrived+checkpointEvery && prefix < s.Entry.Size {
		s.note.Arrived = prefix
		_ = s.keepNote()
	}
}

// WriteAt fills a part of the file.
func (s *Stage) WriteAt(p []byte, offset int64) error {
	if err := disk.WriteAt(s.file.FD, p, offset); err != nil {
		return failure.Disk("store it", err)
	}
	s.transfer.Arrived.Add(int64(len(p)))
	s.transfer.Progress.Mark()
	return nil
}

// Close drops the file, unless it has been installed.
func (s *Stage) Close() {
	if !s.closed {
		l := s.transfer.Lock()
		s.transfer.stage = nil
		l.Unlock()
		s.close()
	}
}

func (s *Stage) close() {
	s.closed = true
	s.file.Close()
	if s.noted {
		_ = s.transfer.Dir.store.ledger.SetNote(s.transfer.stageKey(), "")
	}
}
