package service

import (
	"os"
	"slices"

	"dyad/internal/local"
)

// maxListed bounds each list in a node's status.
const maxListed = 200

func (s *Service) status() local.NodeStatus {
	m := s.metrics
	row := local.NodeStatus{Name: s.Node, PID: os.Getpid(), DTL: s.router.InUse(), Mode: s.Modes.String(), Reachable: true,
		Producer: s.Producer, Consumer: s.Consumer, Metrics: m.address,
		BytesServed: m.bytesServed.Load(), BytesFetched: m.bytesFetched.Load(), BytesFromOrigin: m.bytesFromOrigin.Load(),
		BytesCached:    s.ledger.CachedBytes(),
		FilesPublished: m.filesPublished.Load(), FilesFetched: m.filesFetched.Load(), FilesFromOrigin: m.filesFromOrigin.Load(),
		Hits: m.hits.Load(), Retries: m.retries.Load(), Evictions: m.evictions.Load(), ChecksumFailures: m.checksumFailures.Load(),
		CatalogAppends: m.catalog.Appends.Load(), CatalogReads: m.catalog.Reads.Load(),
		MeanFetchSeconds: mean(m.fetchTime), MeanPublishSeconds: mean(m.publishTime)}
	row.Waiters, row.Waiting = oldestFirst(s.waiting())
	row.UnfinishedFiles, row.Unfinished = oldestFirst(s.unfinished())
	return row
}

func oldestFirst(all []local.Stayed) (count int, listed []local.Stayed) {
	slices.SortFunc(all, func(a, b local.Stayed) int { return a.Since.Compare(b.Since) })
	return len(all), append([]local.Stayed{}, all[:min(len(all), maxListed)]...)
}

func (s *Service) waiting() (all []local.Stayed) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for session := range s.sessions {
		if w := session.waiting.Load(); w != nil {
			all = append(all, *w)
		}
	}
	return all
}

func (s *Service) unfinished() (all []local.Stayed) {
	for _, st := range s.allStores() {
		st.mu.Lock()
		for name, d := range st.drafts {
			if left := d.unfinished.Load(); left != nil {
				all = append(all, local.Stayed{Path: st.path(name), Since: left.Since, Reason: left.Reason})
			}
		}
		for name, stray := range st.strays {
			all = append(all, local.Stayed{Path: st.path(name), Since: stray.since,
				Reason: "it was changed without DYAD; `dyad publish` publishes it again"})
		}
		st.mu.Unlock()
	}
	return all
}
