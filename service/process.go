package service

import (
	"errors"
	"maps"
	"slices"
	"time"

	"dyad/internal/proc"
)

// dyingTime allows for a large process, whose memory takes a while to free.
const dyingTime = 5 * time.Second

// process is a program that has written a managed file, watched until it ends.
type process struct {
	drafts map[*draft]struct{} // under Service.mu
	// gone is closed when its end has been dealt with.
	gone chan struct{}
}

func (s *Service) attach(pid int, d *draft) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.processes[pid]
	if p == nil {
		p = &process{map[*draft]struct{}{}, make(chan struct{})}
		s.processes[pid] = p
		// A process in another pid namespace shows as 0, and cannot be watched.
		if pid > 0 && !s.closed {
			handle := proc.Open(pid)
			s.running.Go(func() { s.watch(pid, p, handle) })
		}
	}
	p.drafts[d] = struct{}{}
}

func (s *Service) detach(pid int, d *draft) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p := s.processes[pid]; p != nil {
		delete(p.drafts, d)
	}
}

func (s *Service) watch(pid int, p *process, handle proc.Handle) {
	defer close(p.gone)
	ending, err := handle.Wait(s.ctx)
	if err != nil {
		return
	}
	for _, d := range s.draftsOf(pid) {
		d.locked(func() { d.report(d.holderEnded(pid, ending)) })
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.processes, pid)
}

// outliveDying lets the end of a draft's dying writers be dealt with first:
// before their task's end, and before a quick rerun is taken for their partner.
func (s *Service) outliveDying(d *draft) {
	var pids []int
	d.locked(func() { pids = slices.Collect(maps.Keys(d.holds)) })
	for _, pid := range pids {
		s.mu.RLock()
		p := s.processes[pid]
		s.mu.RUnlock()
		if p != nil && pid > 0 && proc.Dying(pid) {
			select {
			case <-p.gone:
			case <-time.After(dyingTime):
			}
		}
	}
}

// dropDeadHeirs is called while a writer waits to let go. The processes that
// inherited the file and have died did so first, whenever the news arrives, so
// they are not its last writers.
func (d *draft) dropDeadHeirs(survivor int) {
	for pid, h := range d.holds {
		if pid > 0 && pid != survivor && !h.opener && proc.Dying(pid) {
			d.dropHold(pid)
		}
	}
}

func (s *Service) draftsOf(pid int) []*draft {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if p := s.processes[pid]; p != nil {
		return slices.Collect(maps.Keys(p.drafts))
	}
	return nil
}

// exited handles a process's own word that it is ending.
func (s *Service) exited(pid int, ending proc.Ending) error {
	var errs []error
	async := map[*space]bool{}
	for _, d := range s.draftsOf(pid) {
		d.locked(func() {
			at := d.place.Load()
			if h := d.holds[pid]; h != nil {
				h.unproven = false
				if ending.Clean() && !h.closed && !h.abandoned {
					d.dropDeadHeirs(pid)
				}
			}
			if err := d.holderEnded(pid, ending); err != nil {
				errs = append(errs, describe(at.path(at.name), err))
			}
			was, seen := async[at.space]
			async[at.space] = d.async && (was || !seen)
		})
	}
	for sp, async := range async {
		errs = append(errs, sp.commit(async))
	}
	return errors.Join(errs...)
}
