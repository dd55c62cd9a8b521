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
	resumableFrom = 64 << 20
	stagePrefix   = "stage\x00"
)

// Stage is the file into which a version arrives, before it has its name.
type Stage struct {
	// Entry describes the version. Its Sum may be filled in until Install.
	Entry mirror.Entry

	file     *disk.Stage
	transfer *Transfer
	// have is what came early, or what an earlier run of the service had fetched.
	have   checksum.List
	closed bool
	// inodeIsKnown says that a stat has described the file. The name's lock guards it.
	inodeIsKnown bool
	// reshaped is the Dir's count when the file was made.
	reshaped uint64

	mu    sync.Mutex
	noted bool
	note  stageNote
}

// stageNote is what the ledger keeps of a file under a temporary name.
type stageNote struct {
	Version uint64 `json:"version"`
	// Arrived is not zero once the file has something to resume from.
	Arrived int64 `json:"arrived"`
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
	resumes := s.reopen()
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
		if err := s.resume(ctx); err != nil {
			s.Close()
			return nil, failure.Disk("store it", err)
		}
	}
	return s, nil
}

// resume finds out what the file holds. Without sums to compare that with, it starts over.
func (s *Stage) resume(ctx context.Context) error {
	stamp, err := disk.Fstat(s.file.FD)
	if err == nil && s.Entry.Flags&mirror.Summed != 0 {
		if have, err := s.transfer.Dir.store.Reader(s.file.FD, &s.transfer.Progress).List(ctx, stamp.Size); err == nil {
			s.have, s.note.Arrived = have, have.Size
			return nil
		}
	}
	return unix.Ftruncate(s.file.FD, 0)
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
func (s *Stage) reopen() bool {
	if s.Entry.Size < resumableFrom {
		return false
	}
	note, ok := parseStageNote(s.transfer.Dir.store.ledger.Note(s.transfer.stageKey()))
	s.noted = ok && note.Version == s.Entry.Version && note.Arrived > 0 && s.file.Reopen() == nil
	return s.noted
}

func (s *Stage) create() (err error) {
	t := s.transfer
	s.file.FD = t.Dir.store.placeholders.take(t.File, s.Entry.Item)
	switch s.inodeIsKnown = s.file.FD >= 0; {
	case s.inodeIsKnown:
	case t.early >= 0:
		s.file.FD, s.have, t.early = t.early, t.have, -1
	default:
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

func (s *Stage) arrived(bytes int64) {
	s.transfer.Arrived.Add(bytes)
	if s.Entry.Size < resumableFrom {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.note.Arrived == 0 {
		s.note.Arrived = bytes
		_ = s.keepNote()
	}
}

// Complete gives a file that WriteAt has filled its size, and returns the checksum of its list.
func (s *Stage) Complete(list checksum.List) (uint64, error) {
	if err := unix.Ftruncate(s.file.FD, list.Size); err != nil {
		return 0, failure.Disk("store it", err)
	}
	sum := list.Sum()
	s.transfer.Dir.store.keepSums(sum, list)
	return sum, nil
}

// WriteAt fills a part of the file. A large one gets holes for zeros.
func (s *Stage) WriteAt(p []byte, offset int64) error {
	if err := fetch.WritePart(s.file.FD, s.Entry.Size, p, offset); err != nil {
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
