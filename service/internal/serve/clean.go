package serve

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"dyad/internal/failure"
	"dyad/internal/local"
	"dyad/internal/mirror"
	"dyad/internal/peer"
	"dyad/service/internal/store"
)

const (
	// cleanPage bounds the text of one answer.
	cleanPage = 1 << 20
	// cleanKeepTime is how long the result of a job waits for a caller that has gone.
	cleanKeepTime = time.Minute
)

// cleanJob is the work of one Clean request, which its repeats ask after.
type cleanJob struct {
	// done is closed once the other fields are set.
	done   chan struct{}
	listed []byte
	err    error
}

func (s *Server) clean(ctx context.Context, req peer.Request) answer {
	if req.Name != "" && !mirror.ValidName(req.Name) {
		return failed(fmt.Errorf("the bad name %q", req.Name))
	}
	found, known := s.cleanJobs.LoadOrStore(req.Version, &cleanJob{done: make(chan struct{})})
	job := found.(*cleanJob)
	if !known && !s.store.Background.Go(func() { s.runClean(job, req) }) {
		return failed(failure.ErrStopped)
	} else if !known && req.Offset > 0 {
		return missing
	}
	select {
	case <-job.done:
	case <-time.After(peer.CleanHoldTime):
		return answer{status: peer.Busy}
	case <-ctx.Done():
		return failed(ctx.Err())
	}
	rest := job.listed[min(req.Offset, int64(len(job.listed))):]
	if job.err == nil && len(rest) > cleanPage {
		return answer{peer.Busy, string(rest[:cleanPage])}
	}
	if s.cleanJobs.Delete(req.Version); job.err != nil {
		return failed(job.err)
	}
	return answer{peer.OK, string(rest)}
}

func (s *Server) runClean(job *cleanJob, req peer.Request) {
	how := store.Cleaning{Top: req.Name, OnlyCopies: req.Flags&peer.OnlyCopies != 0, SparesUnsaved: req.Flags&peer.SparesUnsaved != 0}
	if req.Flags&peer.DryRun != 0 {
		how.List = func(c local.Cleaned) { job.listed = c.Append(job.listed) }
	}
	clean, namespaces := (*store.Space).Clean, []string{req.Namespace}
	if req.Flags&peer.Remains != 0 {
		clean = (*store.Space).CleanRemains
	} else if s.store.Find(req.Namespace) == nil {
		namespaces = nil
	}
	if req.Namespace == "" {
		namespaces = nil
		for _, sp := range s.store.Spaces() {
			namespaces = append(namespaces, sp.Namespace)
		}
	}
	for _, namespace := range namespaces {
		sp, err := s.store.Use(namespace)
		if err == nil {
			err = clean(sp, s.store.Background.Context(), how)
			sp.Release()
		}
		job.err = cmp.Or(job.err, err)
	}
	close(job.done)
	s.store.Background.After(cleanKeepTime, func() { s.cleanJobs.Delete(req.Version) })
}
