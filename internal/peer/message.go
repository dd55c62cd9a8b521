// Package peer is the protocol between nodes, on top of any transport: its
// messages, and the choice of a transport for each pair of nodes.
// docs/peer-protocol.md describes it.
package peer

import (
	"time"

	"dyad/internal/wire"
)

// The versions of the protocol that this release speaks. Version 2 adds the
// request's ID, version 3 Prefix and the requests up to Clean, version 4 Catalog,
// version 5 those up to Tail, version 6 those up to Mount, and version 7 the rest.
const (
	oldestProtocol = 1
	newestProtocol = 7
	// version2Mark starts a request of version 2. One of version 1 starts with
	// its Op, which never has the high bit.
	version2Mark = 0x80 | 2
)

// Op is what a request asks for.
type Op byte

// The requests.
const (
	// Check asks whether the node can serve a version.
	Check Op = iota + 1
	// Get asks for a version's bytes. The reply may cover only the first of them.
	Get
	// Range asks for up to MaxRange bytes, with a checksum of their own.
	Range
	// Report asks for the node's row of `dyad status`.
	Report
	// Stop asks the service to stop.
	Stop
	// Raise asks a service in auto mode to bring up the mode in Name.
	Raise
	// Ping asks for Length bytes, with a checksum.
	Ping
	// Running asks whether the task that began as Version is still running.
	Running
	// Bundle asks the owner for several small files, and a lease on each.
	Bundle
	// Expect is from services of versions 1 to 3, and is answered Missing.
	Expect
	// CatchUp asks the node to read the catalog, since the
	// caller has changed something that the node answers for.
	CatchUp
	// SetAttributes asks a version's owner to give the file the mode in Length,
	// or with SetsTime the time in Offset.
	SetAttributes
	// Clean asks the node to remove what it has published or copied at or below Name.
	Clean
	// Catalog carries, in Name, a request for the leader of the catalog.
	Catalog
	// Sums asks for a version's checksum.List: Length bytes of it from Offset.
	Sums
	// Early asks for whole blocks of a file that is being written, from Offset on,
	// but for those of the version whose checksum is in Version. The body starts
	// with their offset.
	Early
	// Tail asks for what has been written past Offset to the draft whose ID is in
	// Version, with a checksum. Without an ID it asks for that.
	Tail
	// Join enters the caller in the register of those who want the thing from the
	// origin whose key is in Version. The answer is Redirect, or OK for the first.
	Join
	// Listing asks for the entries, from number Offset on, of the origin's listing whose key is in Version.
	Listing
	// Mount asks the node to show Namespace at the path in Name, or with Unmount, to cease to.
	Mount
	// Trace asks for the node's recorded events, chunk number Offset of them.
	Trace
	// KeptReport asks what the node has outstanding.
	KeptReport
	// CheckDest asks whether the node can use a destination.
	CheckDest
	// Holds asks which of some versions the node has as replicas.
	Holds
	// Recheck asks the node to see to a name that is its to keep.
	Recheck
	// Inherit asks the node to make its replicas of lost nodes' files its own.
	Inherit
	// EndRules asks the node to end every rule.
	EndRules
	// Find asks what the node knows of some names, and Explain for the group's word on each.
	Find
	Explain
)

// HoldTime is how long a node keeps an Early or a Tail that has nothing to send.
const HoldTime = time.Second

// MaxRange bounds the bytes of one Range or Ping.
const MaxRange = 256 << 10

// Flags qualify a request.
type Flags byte

// The request flags.
const (
	// AsOwner says that only the version's owner may answer OK.
	AsOwner Flags = 1 << iota
	// MayRedirect lets the owner name a node that has or is fetching a copy.
	MayRedirect
	// Prefix asks for a version even while its file is being appended to.
	Prefix
	// SetsTime qualifies SetAttributes.
	SetsTime
	// Checked says that the caller of Get checks each block against the version's
	// sums, so that a file which has only grown since will do.
	Checked
	// Hashed asks Sums for hashes even of a version that has no checksum.
	Hashed
	// OneBlock says that Check or Get is for the block at Offset, so that a partial copy will do.
	OneBlock
	// Unmount qualifies Mount.
	Unmount = SetsTime
	// Following keeps a Join from making the caller the first, which is then told Missing.
	Following = AsOwner
	// EndLeases qualifies CatchUp.
	EndLeases Flags = 1 << 7
	// Saved has a node answer its own Check, Get, Range or Sums from the destination of `dyad keep`.
	Saved = SetsTime
	// SparesUnsaved has a Clean leave what `dyad keep` has yet to save.
	SparesUnsaved = MayRedirect
	// Yields marks a Get that no program waits for.
	Yields = EndLeases
)

// Request is one message to a node.
type Request struct {
	Op             Op
	Flags          Flags
	Version        uint64
	Offset, Length int64
	From           string
	Namespace      string
	Name           string
	// ID names, in the logs of both nodes, the program's request that this serves.
	// It is zero if there is none, or if either node speaks only version 1.
	ID uint64
}

// Append adds the encoded request to b, in version 1 unless it has an ID.
func (r *Request) Append(b []byte) []byte { return r.appendFor(newestProtocol, b) }

// appendFor encodes the request for a peer that speaks up to that version.
func (r *Request) appendFor(protocol int, b []byte) []byte {
	if protocol >= 2 && r.ID != 0 {
		b = wire.AppendWord(append(b, version2Mark), r.ID)
	}
	b = wire.AppendWord(append(b, byte(r.Op), byte(r.Flags)), r.Version)
	b = wire.AppendNumber(wire.AppendNumber(b, uint64(r.Offset)), uint64(r.Length))
	return wire.AppendText(wire.AppendText(wire.AppendText(b, r.From), r.Namespace), r.Name)
}

// ParseRequest decodes a request of either version.
func ParseRequest(message []byte) (Request, error) {
	in := wire.NewReader(message)
	op, id := in.Byte(), uint64(0)
	if op == version2Mark {
		id, op = in.Word(), in.Byte()
	}
	r := Request{Op(op), Flags(in.Byte()), in.Word(), int64(in.Number()), int64(in.Number()), in.Text(), in.Text(), in.Text(), id}
	if in.Err() != nil || in.More() || r.Op < Check || r.Op > Explain || r.Offset < 0 || r.Length < 0 || r.Offset+r.Length < 0 {
		return Request{}, wire.ErrMalformed
	}
	return r, nil
}

// Status is a node's answer.
type Status byte

// The answers.
const (
	OK Status = iota + 1
	// Changing: the version is the newest, but a writer has changed the file.
	Changing
	// Missing: the node does not have that version, or no longer owns it.
	Missing
	// Busy: the bytes are on their way here; ask again.
	Busy
	// Redirect: ask the node that the body names.
	Redirect
	// Failed: the body says why.
	Failed
	// Denied: under --posix, the file's mode keeps its owner from reading it.
	Denied
	// Damaged: the node's file does not match the version's checksum.
	Damaged
	// Working: the node is reading the file to find its sums; ask again.
	Working
	// Broken: the writer of the draft has failed, as the body says.
	Broken
)

// headSize is the size of a Head.
const headSize = 1 + 8 + 8

// Head starts every reply.
type Head struct {
	Status Status
	// Length is that of the body.
	Length int64
	// Sum is the xxh3 of the body, for Range, Ping, Sums and Tail.
	Sum uint64
}

// Append adds the encoded Head to b.
func (h Head) Append(b []byte) []byte {
	return wire.AppendWord(wire.AppendWord(append(b, byte(h.Status)), uint64(h.Length)), h.Sum)
}

// AppendText adds a whole reply whose body is text.
func AppendText(b []byte, status Status, text string) []byte {
	return append(Head{Status: status, Length: int64(len(text))}.Append(b), text...)
}

func parseHead(b []byte) (Head, error) {
	in := wire.NewReader(b)
	h := Head{Status(in.Byte()), int64(in.Word()), in.Word()}
	if h.Status < OK || h.Status > Broken || h.Length < 0 {
		return h, wire.ErrMalformed
	}
	return h, in.Err()
}
