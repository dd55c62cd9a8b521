package metrics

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
)

// Server serves Metrics to Prometheus.
type Server struct {
	// Address is where it listens.
	Address string

	http *http.Server
	done chan struct{}
}

// Gauges are read from the other parts of the service.
type Gauges struct{ CachedBytes, ReplicaBytes, OutstandingFiles, OutstandingBytes, FailedFiles func() int64 }

// Serve listens at an address; one without a host means loopback.
func (m *Metrics) Serve(address string, gauges Gauges) (*Server, error) {
	if !strings.Contains(address, ":") {
		address = ":" + address
	}
	if address[0] == ':' {
		address = "127.0.0.1" + address
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("cannot serve metrics: %w: choose another address, or port 0 for any", err)
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(m.registry(gauges), promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	s := &Server{Address: listener.Addr().String(), done: make(chan struct{}),
		http: &http.Server{Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: 10 * time.Second, MaxHeaderBytes: 16 << 10}}
	go func() {
		defer close(s.done)
		_ = s.http.Serve(listener)
	}()
	return s, nil
}

// Close stops listening.
func (s *Server) Close() {
	s.http.Close()
	<-s.done
}

func (m *Metrics) registry(gauges Gauges) *prometheus.Registry {
	r := prometheus.NewRegistry()
	r.MustRegister(m.FetchTime, m.PublishTime, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	// The bytes of a transfer are counted as it begins, and taken back if it
	// breaks off, but a Prometheus counter must never fall.
	var served atomic.Int64
	highestServed := func() int64 {
		served.Store(max(served.Load(), m.BytesServed.Load()))
		return served.Load()
	}
	for _, series := range []struct {
		name, help string
		value      func() int64
	}{
		{"served_bytes_total", "File bytes sent to other nodes.", highestServed},
		{"fetched_bytes_total", "File bytes received from other nodes.", m.Fetch.Bytes.Load},
		{"origin_bytes_total", "File bytes read from the origin.", m.BytesFromOrigin.Load},
		{"summed_bytes_total", "File bytes hashed.", m.Summed},
		{"early_bytes_total", "File bytes received for a waiting program while they were being written.", m.BytesEarly.Load},
		{"unread_bytes", "Bytes that were read ahead, and that no program has opened.", m.BytesUnread.Load},
		{"published_files_total", "Versions published.", m.FilesPublished.Load},
		{"fetched_files_total", "Files fetched.", m.FilesFetched.Load},
		{"origin_files_total", "Files read from the origin.", m.FilesFromOrigin.Load},
		{"origin_listings_total", "Directories listed at the origin.", m.OriginListings.Load},
		{"flushed_files_total", "Files flushed to their disk before they were published.", m.FilesFlushed.Load},
		{"read_ahead_files_total", "Files fetched before a program opened them.", m.FilesReadAhead.Load},
		{"handed_over_files_total", "Files that a program waited for.", m.FilesHandedOver.Load},
		{"hits_total", "Opens that found their copy here.", m.Hits.Load},
		{"misses_total", "Opens that had to fetch their file, or read it from the origin.", m.Misses.Load},
		{"retries_total", "Transfers tried again.", m.Fetch.Retries.Load},
		{"evictions_total", "Copies evicted.", m.Evictions.Load},
		{"checksum_failures_total", "Transfers that failed their checksum.", m.Fetch.ChecksumFailures.Load},
		{"catalog_appends_total", "Batches sent to the catalog.", m.Catalog.Appends.Load},
		{"catalog_reads_total", "Pages asked of the catalog.", m.Catalog.Reads.Load},
		{"waiters", "Requests that are waiting for a name.", m.Waiters.Load},
		{"cached_bytes", "Bytes of copies on this node.", gauges.CachedBytes},
		{"saved_files_total", "Files written to a destination of dyad keep.", m.FilesSaved.Load},
		{"saved_bytes_total", "File bytes written there.", m.BytesSaved.Load},
		{"replicated_files_total", "Files fetched as replicas.", m.FilesReplicated.Load},
		{"replica_bytes", "Bytes of replicas on this node.", gauges.ReplicaBytes},
		{"keep_outstanding_files", "Files that this node has yet to save or replicate.", gauges.OutstandingFiles},
		{"keep_outstanding_bytes", "Their bytes.", gauges.OutstandingBytes},
		{"keep_failed_files", "Those of them whose last try has failed.", gauges.FailedFiles},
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
