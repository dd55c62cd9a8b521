package local

import (
	"cmp"
	"encoding/json"
	"time"
	"unicode/utf8"

	"dyad/internal/text"
)

// Status is the answer to STATUS.
type Status struct {
	Nodes []NodeStatus `json:"nodes"`
}

// NodeStatus describes one node. Bytes are file bytes since its start.
type NodeStatus struct {
	Name string `json:"name"`
	PID  int    `json:"pid"`
	// DTL is the mode in use; Mode is what the service was started with.
	DTL  string `json:"dtl"`
	Mode string `json:"mode"`
	// Reachable is false, and Error says why, for a node that did not answer.
	Reachable bool     `json:"reachable"`
	Error     string   `json:"error,omitempty"`
	Producer  string   `json:"producer,omitempty"`
	Consumer  string   `json:"consumer,omitempty"`
	Metrics   string   `json:"metrics,omitempty"`
	Posix     bool     `json:"posix,omitempty"`
	Trace     bool     `json:"trace,omitempty"`
	Mounts    []string `json:"mounts,omitempty"`
	// Leads marks the node that leads the catalog. The others call it in the mode CatalogDTL.
	Leads      bool   `json:"leads,omitempty"`
	CatalogDTL string `json:"catalog_dtl,omitempty"`

	BytesServed      int64 `json:"bytes_served"`
	BytesFetched     int64 `json:"bytes_fetched"`
	BytesFromOrigin  int64 `json:"bytes_from_origin"`
	BytesSummed      int64 `json:"bytes_summed"`
	BytesEarly       int64 `json:"bytes_early"`
	BytesUnread      int64 `json:"bytes_unread"`
	BytesCached      int64 `json:"bytes_cached"`
	FilesPublished   int64 `json:"files_published"`
	FilesFetched     int64 `json:"files_fetched"`
	FilesFromOrigin  int64 `json:"files_from_origin"`
	OriginListings   int64 `json:"origin_listings"`
	Hits             int64 `json:"hits"`
	Misses           int64 `json:"misses"`
	Retries          int64 `json:"retries"`
	Evictions        int64 `json:"evictions"`
	ChecksumFailures int64 `json:"checksum_failures"`
	CatalogAppends   int64 `json:"catalog_appends"`
	CatalogReads     int64 `json:"catalog_reads"`
	// These are for `dyad keep`: what the node has done, holds, and has yet to do.
	FilesSaved       int64  `json:"files_saved"`
	BytesSaved       int64  `json:"bytes_saved"`
	FilesReplicated  int64  `json:"files_replicated"`
	BytesInReplicas  int64  `json:"bytes_in_replicas"`
	OutstandingFiles int64  `json:"keep_outstanding_files"`
	OutstandingBytes int64  `json:"keep_outstanding_bytes"`
	Keeps            []Rule `json:"keeps,omitempty"`
	// The means are of the time that a fetch or a publish took.
	MeanFetchSeconds   float64 `json:"mean_fetch_seconds"`
	MeanPublishSeconds float64 `json:"mean_publish_seconds"`

	// Writing, Waiting and Unfinished list the oldest; the counts are of all.
	Writers         int       `json:"writers"`
	Writing         []Pending `json:"writing"`
	Waiters         int       `json:"waiters"`
	Waiting         []Pending `json:"waiting"`
	UnfinishedFiles int       `json:"unfinished_files"`
	Unfinished      []Pending `json:"unfinished"`
	// SetAside lists the users' files that were in the way of published ones.
	SetAsideFiles int       `json:"set_aside_files"`
	SetAside      []Pending `json:"set_aside"`
}

// Pending is a program that waits for or writes a path, or a path that is unfinished or was set aside.
type Pending struct {
	Path    string    `json:"path"`
	PID     int       `json:"pid,omitempty"`
	Command string    `json:"command,omitempty"`
	Since   time.Time `json:"since"`
	Reason  string    `json:"reason"`
	// Question is set between services, for a wait whose Reason takes other nodes to tell.
	Question *Question `json:"question,omitempty"`
}

// pendingJSON has a path that is not UTF-8 a second time, in a form that keeps its bytes.
type pendingJSON struct {
	plainPending
	Quoted text.Exact `json:"quoted_path,omitempty"`
}

type plainPending Pending

// MarshalJSON implements json.Marshaler.
func (p Pending) MarshalJSON() ([]byte, error) {
	encoded := pendingJSON{plainPending: plainPending(p)}
	if !utf8.ValidString(p.Path) {
		encoded.Quoted = text.Exact(p.Path)
	}
	return json.Marshal(encoded)
}

// UnmarshalJSON implements json.Unmarshaler.
func (p *Pending) UnmarshalJSON(b []byte) error {
	var encoded pendingJSON
	err := json.Unmarshal(b, &encoded)
	*p = Pending(encoded.plainPending)
	p.Path = cmp.Or(string(encoded.Quoted), p.Path)
	return err
}
