package service

import (
	"context"
	"fmt"

	"dyad/catalog"
	"dyad/internal/disk"
	"dyad/internal/ledger"
	"dyad/internal/local"
	"dyad/internal/proc"
)

// recover takes up what the ledger says that the last run left.
func (s *Service) recover(ctx context.Context) error {
	for _, table := range s.ledger.Tables() {
		sp, err := s.openSpace(table.Namespace)
		if err != nil {
			return err
		}
		sp.store(table.Root)
		// The last run may have granted leases until a moment ago.
		sp.holdCommitsUntil(uptime() + leaseTime)
	}
	// The default namespace is followed from the start, so that the
	// first program finds it ready.
	sp, err := s.openSpace(catalog.DefaultNamespace)
	if err != nil {
		return err
	}
	sp.store(s.Producer)
	sp.store(s.Consumer)
	s.recoverStages()
	if err := s.recoverTasks(); err != nil {
		return err
	}
	for _, sp := range s.allSpaces() {
		for _, st := range sp.allStores() {
			st.recoverFiles()
		}
		err := sp.Sync(ctx)
		if err == nil {
			err = sp.Flush(ctx, sp.Queued())
		}
		if err != nil {
			return fmt.Errorf("cannot reach the catalog: %w", err)
		}
		sp.follow()
	}
	s.watchRecoveredTasks()
	return nil
}

func (st *store) recoverFiles() {
	gone := map[string]uint64{}
	for _, name := range st.Select(func(string, *ledger.Record) bool { return true }) {
		st.lock(name)
		r := st.Get(name)
		stamp, err := disk.Lstat(st.path(name))
		switch {
		case r.Flags&(ledger.Begun|ledger.Held) != 0:
			st.recoverDraft(name, r, stamp)
		case !isAbsent(err) || r.State == ledger.Withdrawn:
		case r.State == ledger.Original:
			// Rebuilt sends the withdrawal, unless the namespace is gone.
			st.put(name, ledger.Record{State: ledger.Withdrawn, Version: r.Version + 1, Sum: r.Version})
		default:
			gone[name] = r.Version
		}
		st.unlock(name)
	}
	// A program may yet report that it renamed such a copy, which withdraws its version.
	st.svc.later(local.RestartPatience, func() { st.dropGone(gone) })
}

func (st *store) dropGone(versions map[string]uint64) {
	for name, version := range versions {
		st.lock(name)
		r := st.Get(name)
		if _, err := disk.Lstat(st.path(name)); isAbsent(err) && r.Version == version && st.draft(name) == nil {
			st.put(name, ledger.Record{})
		}
		st.unlock(name)
	}
}

// recoverDraft never publishes: that takes a writer that comes back to say
// that it has let go.
func (st *store) recoverDraft(name string, r ledger.Record, stamp disk.Stamp) {
	d := st.newDraft(name, nil)
	d.recovered, d.suspect = true, true
	if r.Flags&ledger.Held != 0 {
		if d.task = st.svc.findTask(r.Holder); d.task != nil {
			d.letGo, d.held, d.atExit = true, true, true
			d.task.add(d)
			return
		}
	} else if pid := int(r.Holder); pid > 0 && !proc.Dying(pid) {
		d.addHold(pid, &hold{opener: true, unproven: true})
		return
	}
	d.abandon(stamp, "its writer ended while the service was down")
}
