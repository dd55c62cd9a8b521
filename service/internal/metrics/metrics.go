// Package metrics holds the counts behind `dyad status` and --metrics.
package metrics

import (
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

	"dyad/client/fetch"
	"dyad/internal/local"
	"dyad/internal/mirror"
)

// Metrics counts what one run of a service has done.
type Metrics struct {
	Fetch   fetch.Counters
	Catalog mirror.Counters

	BytesServed, BytesFromOrigin atomic.Int64
	// BytesSummed leaves out the bytes that are summed as they arrive. BytesEarly
	// came while their file was being written, and BytesUnread were read ahead
	// and have not been opened.
	BytesSummed, BytesEarly, BytesUnread             atomic.Int64
	FilesPublished, FilesFetched, FilesFromOrigin    atomic.Int64
	Hits, Misses, Evictions, Waiters, OriginListings atomic.Int64
	// FilesFlushed counts the work of DYAD_FSYNC_WRITE. The other two count the
	// fetched files that were read ahead, and that were waited for at their owner.
	FilesFlushed, FilesReadAhead, FilesHandedOver atomic.Int64

	// FilesSaved and BytesSaved went to a destination, and FilesReplicated came as replicas.
	FilesSaved, BytesSaved, FilesReplicated atomic.Int64
	// Requests counts those of other nodes' programs for bytes. Transfers is how many that programs wait for are under way, to or from here.
	Requests, Transfers atomic.Int64

	FetchTime, PublishTime prometheus.Histogram
}

// New returns Metrics that are all zero.
func New() *Metrics {
	histogram := func(name, help string) prometheus.Histogram {
		return prometheus.NewHistogram(prometheus.HistogramOpts{Namespace: "dyad", Name: name, Help: help,
			Buckets: prometheus.ExponentialBuckets(10e-6, 4, 12)})
	}
	return &Metrics{
		FetchTime:   histogram("fetch_seconds", "Time to fetch, verify and install a file."),
		PublishTime: histogram("publish_seconds", "Time to hash and record a file."),
	}
}

// Fill puts the counts in a node's row of `dyad status`.
func (m *Metrics) Fill(row *local.NodeStatus) {
	row.BytesServed, row.BytesFetched, row.BytesFromOrigin = m.BytesServed.Load(), m.Fetch.Bytes.Load(), m.BytesFromOrigin.Load()
	row.FilesPublished, row.FilesFetched, row.FilesFromOrigin = m.FilesPublished.Load(), m.FilesFetched.Load(), m.FilesFromOrigin.Load()
	row.BytesSummed, row.BytesEarly, row.BytesUnread = m.Summed(), m.BytesEarly.Load(), m.BytesUnread.Load()
	row.Hits, row.Evictions, row.OriginListings = m.Hits.Load(), m.Evictions.Load(), m.OriginListings.Load()
	row.Misses, row.FilesSaved, row.BytesSaved, row.FilesReplicated = m.Misses.Load(), m.FilesSaved.Load(), m.BytesSaved.Load(), m.FilesReplicated.Load()
	row.Retries, row.ChecksumFailures = m.Fetch.Retries.Load(), m.Fetch.ChecksumFailures.Load()
	row.CatalogAppends, row.CatalogReads = m.Catalog.Appends.Load(), m.Catalog.Reads.Load()
	row.MeanFetchSeconds, row.MeanPublishSeconds = mean(m.FetchTime), mean(m.PublishTime)
}

// Summed is all bytes of files that the node has hashed.
func (m *Metrics) Summed() int64 { return m.BytesSummed.Load() + m.Fetch.Summed.Load() }

func mean(h prometheus.Histogram) float64 {
	var m dto.Metric
	if h.Write(&m) != nil || m.GetHistogram().GetSampleCount() == 0 {
		return 0
	}
	return m.GetHistogram().GetSampleSum() / float64(m.GetHistogram().GetSampleCount())
}
