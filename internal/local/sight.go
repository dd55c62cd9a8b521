package local

import "time"

// This file has the answers that only a mount asks for.

// Seen says what LOOK has found under a name.
type Seen uint32

// The kinds of Sight.
const (
	// SeenHere: whatever is at the path on this node's disk.
	SeenHere Seen = iota
	// SeenVersion: a file that will not change. Inode is that of a whole copy, if there is one.
	SeenVersion
	// SeenOriginDir: as SeenHere, a directory that no call can remove or replace.
	SeenOriginDir
	// SeenBegun: no file yet, but a node is writing one, so that an open would wait or stream.
	SeenBegun
	// SeenExpected: no file, but an open would wait for one to stream.
	SeenExpected
	// SeenAwaited: a stat would wait, as would most other calls.
	SeenAwaited
	// SeenAbsent: nothing, and no call of this program's would wait.
	SeenAbsent
)

const (
	sightSize = 56
	loanSize  = 24
)

// Sight is the answer to LOOK. SeenVersion has every field, and SeenHere the Version of a
// published file. That of a directory is a number that moves when its entries change.
type Sight struct {
	Seen           Seen
	Mode           uint32
	Version, Inode uint64
	Size, Mtime    int64
	// For Lease from the sending of the request, the answers that came with this Epoch hold, about
	// files that will not change, links, directories and absent names in the same top-level directory.
	Epoch uint64
	Lease time.Duration
}

// Append adds the encoded Sight to b.
func (s Sight) Append(b []byte) []byte {
	b = le.AppendUint32(le.AppendUint32(b, uint32(s.Seen)), s.Mode)
	for _, n := range [...]uint64{s.Version, s.Inode, uint64(s.Size), uint64(s.Mtime), s.Epoch, uint64(s.Lease)} {
		b = le.AppendUint64(b, n)
	}
	return b
}

// ParseSight decodes the answer to LOOK.
func ParseSight(b []byte) (Sight, error) {
	if len(b) != sightSize || Seen(le.Uint32(b)) > SeenAbsent {
		return Sight{}, errPayload
	}
	word := func(i int) uint64 { return le.Uint64(b[8*i:]) }
	return Sight{Seen(le.Uint32(b)), le.Uint32(b[4:]), word(1), word(2), int64(word(3)), int64(word(4)), word(5), time.Duration(word(6))}, nil
}

// Loan describes a descriptor that answers a READ. It has the version's bytes
// from From to To. Unless Length is zero, what is read of them is good only if the
// file has that length afterwards.
type Loan struct{ From, To, Length int64 }

// Append adds the encoded Loan to b.
func (l Loan) Append(b []byte) []byte {
	return le.AppendUint64(le.AppendUint64(le.AppendUint64(b, uint64(l.From)), uint64(l.To)), uint64(l.Length))
}

// ParseLoan decodes the payload of an answer that is Lent.
func ParseLoan(b []byte) (Loan, error) {
	if len(b) != loanSize {
		return Loan{}, errPayload
	}
	return Loan{int64(le.Uint64(b)), int64(le.Uint64(b[8:])), int64(le.Uint64(b[16:]))}, nil
}

// NodeFailure is one line of the answer to MOUNT.
type NodeFailure struct {
	Node  string `json:"node"`
	Error string `json:"error"`
}
