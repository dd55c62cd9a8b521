package local

import (
	"bytes"
	"strings"
	"syscall"
	"time"
)

var errPayload = &Error{Errno: syscall.EPROTO, Text: "the service sent a malformed reply"}

// JoinStrings ends each string with NUL.
func JoinStrings(list []string) []byte {
	var b []byte
	for _, s := range list {
		b = append(append(b, s...), 0)
	}
	return b
}

// SplitStrings undoes JoinStrings, leaving out empty strings.
func SplitStrings(b []byte) []string {
	return strings.FieldsFunc(string(b), func(r rune) bool { return r == 0 })
}

// NoRank is the rank of an owner whose name is not a number.
const NoRank = ^uint32(0)

// Location is the answer to LOCATE.
type Location struct {
	Version uint64
	Size    int64
	Mtime   int64
	Mode    uint32
	Rank    uint32
	Owner   string
}

// Append adds the encoded Location to b.
func (l Location) Append(b []byte) []byte {
	b = le.AppendUint64(b, l.Version)
	b = le.AppendUint64(b, uint64(l.Size))
	b = le.AppendUint64(b, uint64(l.Mtime))
	b = le.AppendUint32(b, l.Mode)
	b = le.AppendUint32(b, l.Rank)
	return append(b, l.Owner...)
}

// ParseLocation decodes the answer to LOCATE.
func ParseLocation(b []byte) (Location, error) {
	if len(b) < 32 {
		return Location{}, errPayload
	}
	return Location{le.Uint64(b), int64(le.Uint64(b[8:])), int64(le.Uint64(b[16:])),
		le.Uint32(b[24:]), le.Uint32(b[28:]), string(b[32:])}, nil
}

// Progress is how far the publishing or fetching of a tree has come.
type Progress struct{ Files, AllFiles, Bytes, AllBytes int64 }

// Append adds the encoded Progress to b.
func (p Progress) Append(b []byte) []byte {
	for _, n := range []int64{p.Files, p.AllFiles, p.Bytes, p.AllBytes} {
		b = le.AppendUint64(b, uint64(n))
	}
	return b
}

// ParseProgress decodes a DATA frame of PUBLISH or FETCH.
func ParseProgress(b []byte) (Progress, error) {
	if len(b) != 32 {
		return Progress{}, errPayload
	}
	at := func(i int) int64 { return int64(le.Uint64(b[8*i:])) }
	return Progress{at(0), at(1), at(2), at(3)}, nil
}

// EachListed calls visit for each record in a DATA frame of LIST.
func EachListed(b []byte, visit func(kind byte, name string)) error {
	for len(b) > 0 {
		name, rest, ok := bytes.Cut(b[1:], []byte{0})
		if !ok {
			return errPayload
		}
		visit(b[0], string(name))
		b = rest
	}
	return nil
}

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
	Retries          int64 `json:"retries"`
	Evictions        int64 `json:"evictions"`
	ChecksumFailures int64 `json:"checksum_failures"`
	CatalogAppends   int64 `json:"catalog_appends"`
	CatalogReads     int64 `json:"catalog_reads"`
	// The means are of the time that a fetch or a publish took.
	MeanFetchSeconds   float64 `json:"mean_fetch_seconds"`
	MeanPublishSeconds float64 `json:"mean_publish_seconds"`

	// Waiting and Unfinished list the oldest; the counts are of all.
	Waiters         int       `json:"waiters"`
	Waiting         []Pending `json:"waiting"`
	UnfinishedFiles int       `json:"unfinished_files"`
	Unfinished      []Pending `json:"unfinished"`
	// SetAside lists the users' files that were in the way of published ones.
	SetAsideFiles int       `json:"set_aside_files"`
	SetAside      []Pending `json:"set_aside"`
}

// Pending is a program that waits for a path, or a path that is unfinished or was set aside.
type Pending struct {
	Path   string    `json:"path"`
	PID    int       `json:"pid,omitempty"`
	Since  time.Time `json:"since"`
	Reason string    `json:"reason"`
}

// Probe is one line of the answer to PROBE.
type Probe struct {
	Node    string  `json:"node"`
	Mode    string  `json:"mode"`
	Seconds float64 `json:"seconds"`
	Error   string  `json:"error,omitempty"`
}
