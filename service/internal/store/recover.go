package store

import (
	"context"
	"fmt"
	"math"
	"strings"

	"dyad/catalog"
	"dyad/internal/disk"
	"dyad/internal/ledger"
	"dyad/internal/local"
	"dyad/internal/proc"
	"dyad/internal/retry"
)

// Recover compares the ledger with the disk, and returns the files that the
// last run left begun or held. The roots are the service's own directories,
// which stay open in the default namespace.
func (s *Store) Recover(roots ...string) (drafts []File) {
	home := s.Reopen(catalog.DefaultNamespace)
	for _, root := range roots {
		if root != "" {
			home.Use(root)
		}
	}
	for _, table := range s.ledger.Tables() {
		if table.Empty() {
			continue
		}
		d := s.reopenDir(table.Namespace, table.Root)
		// The last run may have granted leases until a moment ago.
		d.Space.delayCommitsUntil(proc.Uptime() + leaseTime)
		if s.Posix {
			// It may also have died before it told other nodes of a change.
			d.Space.delayCommitsUntil(proc.Uptime() + trustTime)
		}
		d.Release()
	}
	s.recoverStages()
	s.recoverMoves()
	for _, d := range s.Dirs() {
		drafts = append(drafts, d.recoverFiles()...)
	}
	// A crash may have come between the end of a draft and that of its note.
	stale := s.ledger.Notes(draftPrefix)
	for _, f := range drafts {
		delete(stale, f.noteKey(draftPrefix))
	}
	for key := range stale {
		_ = s.ledger.SetNote(key, "")
	}
	s.recoverEdits()
	return drafts
}

// Reopen is Use for a namespace that the ledger names. Resume follows it.
func (s *Store) Reopen(namespace string) *Space { return s.open(namespace, math.MaxInt) }

func (s *Store) reopenDir(namespace, root string) *Dir {
	sp := s.Reopen(namespace)
	defer sp.Release()
	return sp.Use(root)
}

// Resume returns once the catalog has all that the ledger says was published here.
func (s *Store) Resume(ctx context.Context) error {
	for _, sp := range s.Spaces() {
		err := sp.Sync(ctx)
		if err == nil {
			err = sp.Confirm(ctx, sp.Queued())
		}
		if err != nil {
			return fmt.Errorf("cannot reach the catalog: %w", err)
		}
		sp.follow()
	}
	s.resumed.Store(true)
	s.Background.Go(s.sweepNowAndThen)
	return nil
}

func (d *Dir) recoverFiles() (drafts []File) {
	goneCopies, lost := map[string]uint64{}, d.wasLost()
	for _, name := range d.names() {
		l := d.File(name).Lock()
		switch r := l.Record(); {
		case r.HasDraft():
			drafts = append(drafts, l.File)
		case r.State == ledger.Withdrawn:
		case !l.IsGone():
			// The directory's list may have been removed, or be from before there was one.
			_ = d.copies.follow(l.File, r)
		case r.State == ledger.Original && lost && d.store.IsKept(d.Space.Namespace, name):
			// The name stays, and is read from where it was kept.
			l.putOrLog(ledger.Record{})
		case r.State == ledger.Original:
			// Rebuilt sends the withdrawal, unless the namespace is gone.
			l.putOrLog(ledger.Record{State: ledger.Withdrawn, Version: r.Version + 1, Sum: r.Version})
		default:
			goneCopies[name] = r.Version
		}
		l.Unlock()
	}
	// A program may yet report that it renamed such a copy, which withdraws its version.
	if len(goneCopies) > 0 {
		d.store.Background.After(local.RestartPatience, func() { d.forgetCopies(goneCopies) })
	}
	return drafts
}

func (d *Dir) forgetCopies(versions map[string]uint64) {
	for name, version := range versions {
		l := d.File(name).Lock()
		if l.Record().Version == version && l.Draft() == nil && l.IsGone() {
			l.putOrLog(ledger.Record{})
		}
		l.Unlock()
	}
}

// recoverStages removes the temporary files of the last run. One that can be
// resumed stays for as long as its reader waits for the service.
func (s *Store) recoverStages() {
	for key, text := range s.ledger.Notes(stagePrefix) {
		parts := strings.Split(key, "\x00")
		if len(parts) != 4 || parts[2] == "" {
			continue
		}
		f := s.reopenDir(parts[1], parts[2]).File(parts[3])
		note, _ := parseStageNote(text)
		if stamp, _ := disk.Lstat(f.Path); note.Record != nil && note.Record.Matches(stamp) {
			l := f.Lock()
			l.putOrLog(*note.Record)
			l.Unlock()
		}
		if note.Arrived == 0 || note.Record != nil {
			f.removeStage()
			continue
		}
		s.Background.Go(func() {
			_ = retry.Sleep(s.Background.Context(), local.RestartPatience)
			f.removeStage()
		})
	}
}

func (f File) removeStage() {
	defer f.Dir.Release()
	l := f.Lock()
	defer l.Unlock()
	if f.Transfer() == nil {
		_ = disk.Remove(f.tempPath())
		_ = f.Dir.store.ledger.SetNote(f.stageKey(), "")
	}
}
