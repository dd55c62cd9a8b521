package service

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"

	"dyad/internal/mirror"
)

// metrics are the counts behind both `dyad status` and --metrics.
type metrics struct {
	svc *Service

	bytesServed, bytesFetched, bytesFromOrigin    atomic.Int64
	filesPublished, filesFetched, filesFromOrigin atomic.Int64
	hits, retries, evictions, checksumFailures    atomic.Int64
	waiters                                       atomic.Int64
	catalog                                       mirror.Counters
	fetchTime, publishTime                        prometheus.Histogram

	server  *http.Server
	address string
}

func newMetrics(s *Service) *metrics {
	histogram := func(name, help string) prometheus.Histogram {
		return prometheus.NewHistogram(prometheus.HistogramOpts{Namespace: "dyad", Name: name, Help: help,
			Buckets: prometheus.ExponentialBuckets(10e-6, 4, 12)})
	}
	return &metrics{svc: s,
		fetchTime:   histogram("fetch_seconds", "Time to fetch, verify and install a file."),
		publishTime: histogram("publish_seconds", "Time to hash and record a file.")}
}

func mean(h prometheus.Histogram) float64 {
	var m dto.Metric
	if h.Write(&m) != nil || m.GetHistogram().GetSampleCount() == 0 {
		return 0
	}
	return m.GetHistogram().GetSampleSum() / float64(m.GetHistogram().GetSampleCount())
}

func (m *metrics) registry() *prometheus.Registry {
	r := prometheus.NewRegistry()
	r.MustRegister(m.fetchTime, m.publishTime, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	// The bytes of a transfer are counted as it begins, and taken back if it
	// breaks off, but a Prometheus counter must never fall.
	var served atomic.Int64
	highestServed := func() int64 {
		served.Store(max(served.Load(), m.bytesServed.Load()))
		return served.Load()
	}
	for _, series := range []struct {
		name, help string
		value      func() int64
	}{
		{"served_bytes_total", "File bytes sent to other nodes.", highestServed},
		{"fetched_bytes_total", "File bytes received from other nodes.", m.bytesFetched.Load},
		{"origin_bytes_total", "File bytes read from the origin.", m.bytesFromOrigin.Load},
		{"published_files_total", "Versions published.", m.filesPublished.Load},
		{"fetched_files_total", "Files fetched.", m.filesFetched.Load},
		{"origin_files_total", "Files read from the origin.", m.filesFromOrigin.Load},
		{"hits_total", "Opens that found their copy here.", m.hits.Load},
		{"retries_total", "Transfers tried again.", m.retries.Load},
		{"evictions_total", "Copies evicted.", m.evictions.Load},
		{"checksum_failures_total", "Transfers that failed their checksum.", m.checksumFailures.Load},
		{"catalog_appends_total", "Batches sent to the catalog.", m.catalog.Appends.Load},
		{"catalog_reads_total", "Pages asked of the catalog.", m.catalog.Reads.Load},
		{"waiters", "Requests that are waiting for a name.", m.waiters.Load},
		{"cached_bytes", "Bytes of copies on this node.", m.svc.ledger.CachedBytes},
	} {
		opts := prometheus.Opts{Namespace: "dyad", Name: series.name, Help: series.help}
		value := func() float64 { return float64(series.value()) }
		if strings.HasSuffix(series.name, "_total") {
			r.MustRegister(prometheus.NewCounterFunc(prometheus.CounterOpts(opts), value))
		} else {
			r.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts(opts), value))
		}
	}
	return r
}

// serve listens if an address was given; one without a host means loopback.
func (m *metrics) serve() error {
	address := m.svc.Metrics
	if address == "" {
		return nil
	}
	if !strings.Contains(address, ":") {
		address = ":" + address
	}
	if address[0] == ':' {
		address = "127.0.0.1" + address
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return fmt.Errorf("cannot serve metrics: %w: choose another address, or port 0 for any", err)
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(m.registry(), promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	m.address = listener.Addr().String()
	m.server = &http.Server{Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: 10 * time.Second, MaxHeaderBytes: 16 << 10}
	m.svc.spawn(func() { _ = m.server.Serve(listener) })
	return nil
}

func (m *metrics) close() {
	if m.server != nil {
		m.server.Close()
	}
}
