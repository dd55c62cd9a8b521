package local

import (
	"bytes"
	"strings"
	"syscall"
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

// Probe is one line of the answer to PROBE.
type Probe struct {
	Node    string  `json:"node"`
	Mode    string  `json:"mode"`
	Seconds float64 `json:"seconds"`
	Error   string  `json:"error,omitempty"`
}
