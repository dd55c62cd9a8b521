// Package local is the Go side of the protocol between programs and their
// node's service. docs/socket-protocol.md specifies it.
package local

//go:generate go run ./cheader frame.go ../../bindings/stub/protocol.h

import (
	"encoding/binary"
	"fmt"
	"os"
	"syscall"
)

const (
	// Version is the oldest version of the protocol that this release speaks,
	// and NewestVersion the newest, which adds the requests from KEEP on.
	Version       = 1
	NewestVersion = 6
	// MaxPayload bounds the payload of a frame.
	MaxPayload = 1 << 20
	// RequestHeader and ReplyHeader are the sizes of the fixed parts.
	RequestHeader = 40
	ReplyHeader   = 24
	// Hidden is the type, in a listing, of a name that must not be shown.
	Hidden = 255
	// SetsTime and SetsNothing stand in SET_ATTRIBUTES in place of a mode.
	SetsTime    = -1
	SetsNothing = -2
	// TempPrefix starts the names of the service's own files.
	TempPrefix = ".dyad-tmp-"
	// StreamNoteSuffix, after a marker in DYAD_RUN, names a file that exists while
	// a stream below that run is open, or has failed.
	StreamNoteSuffix = ".streams"
	// PrivateDir, at the top of a managed directory, holds the list of its copies
	// and the files that were set aside. No listing shows it.
	PrivateDir = ".dyad-local"
)

// Op is what a request asks for.
type Op uint16

// The requests.
const (
	OpHello Op = iota + 1
	OpOpen
	OpStat
	OpList
	OpHold
	OpRelease
	OpExit
	OpChanged
	OpRename
	OpRemove
	OpPublish
	OpFetch
	OpLocate
	OpRead
	OpPrefetch
	OpSeal
	OpTaskBegin
	OpTaskEnd
	OpStatus
	OpStop
	OpRoute
	OpProbe
	OpMakeDir
	OpUnlink
	OpMove
	OpLink
	OpReserve
	OpSetAttributes
	OpDescribe
	OpClean
	OpFollow
	OpStreamError
	OpLook
	OpMount
	OpKeep
	OpKept
	OpWhy
	OpTrace
)

// Flags qualify a request.
type Flags uint32

// The request flags.
const (
	Read Flags = 1 << iota
	Write
	Create
	Truncate
	Exclusive
	NoWait
	Mapped
	Failed
	Tree
	Exchange
	Directory
	Wait
	Abandon
	Append
	Copies
	DryRun
	Follows
	TakesStream
	Guarded
	Rewrites
	Unseen
	TakesFile
	Now
)

// Has reports whether any of the given flags is set.
func (f Flags) Has(any Flags) bool { return f&any != 0 }

// Kind says what a reply frame is.
type Kind uint16

// The kinds of reply frame.
const (
	Done Kind = iota
	Waiting
	Notice
	Data
)

// Outcome holds the flags of a reply.
type Outcome uint16

// The reply flags.
const (
	Track Outcome = 1 << iota
	Again
	Placeholder
	Published
	Declined
	PublishedDir
	Stream
	Lent
)

// Request is one request frame.
type Request struct {
	Op      Op
	Flags   Flags
	A, B    int64
	Version uint64
	Path    string
	Rest    []byte
}

// Reply is one reply frame.
type Reply struct {
	Kind    Kind
	Outcome Outcome
	Errno   syscall.Errno
	Value   int64
	Payload []byte
	// File comes with the outcomes Stream and Lent, and is the receiver's to close.
	File *os.File
}

var le = binary.LittleEndian

// Append adds the encoded request to b.
func (r *Request) Append(b []byte) []byte {
	b = le.AppendUint32(b, uint32(len(r.Path)+len(r.Rest)))
	b = le.AppendUint16(b, uint16(r.Op))
	b = le.AppendUint16(b, uint16(len(r.Path)))
	b = le.AppendUint64(b, uint64(r.Flags))
	b = le.AppendUint64(b, uint64(r.A))
	b = le.AppendUint64(b, uint64(r.B))
	b = le.AppendUint64(b, r.Version)
	return append(append(b, r.Path...), r.Rest...)
}

// RequestSize returns the size of the frame that starts with header.
func RequestSize(header []byte) (int, error) {
	length, pathLength := le.Uint32(header), le.Uint16(header[6:])
	if length > MaxPayload || uint32(pathLength) > length {
		return 0, fmt.Errorf("a request of %d bytes with a path of %d", length, pathLength)
	}
	return RequestHeader + int(length), nil
}

// ParseRequest decodes a whole frame that RequestSize accepted. Rest points
// into the frame.
func ParseRequest(frame []byte) Request {
	pathEnd := RequestHeader + int(le.Uint16(frame[6:]))
	return Request{
		Op:      Op(le.Uint16(frame[4:])),
		Flags:   Flags(le.Uint32(frame[8:])),
		A:       int64(le.Uint64(frame[16:])),
		B:       int64(le.Uint64(frame[24:])),
		Version: le.Uint64(frame[32:]),
		Path:    string(frame[RequestHeader:pathEnd]),
		Rest:    frame[pathEnd:],
	}
}

// AppendHeader adds the encoded reply, without its payload, to b.
func (r *Reply) AppendHeader(b []byte) []byte {
	b = le.AppendUint32(b, uint32(len(r.Payload)))
	b = le.AppendUint16(b, uint16(r.Kind))
	b = le.AppendUint16(b, uint16(r.Outcome))
	b = le.AppendUint64(b, uint64(r.Errno))
	return le.AppendUint64(b, uint64(r.Value))
}

func parseReplyHeader(header []byte) (Reply, int, error) {
	length := le.Uint32(header)
	if length > MaxPayload {
		return Reply{}, 0, errPayload
	}
	return Reply{
		Kind:    Kind(le.Uint16(header[4:])),
		Outcome: Outcome(le.Uint16(header[6:])),
		Errno:   syscall.Errno(le.Uint32(header[8:])),
		Value:   int64(le.Uint64(header[16:])),
	}, int(length), nil
}
