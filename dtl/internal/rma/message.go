package rma

import (
	"encoding/binary"
	"errors"
	"fmt"

	"dyad/dtl"
)

const (
	version = 1
	// headerSize covers version, code, ticket, stream, position and length.
	headerSize = 1 + 1 + 8 + 8 + 8 + 4
	// maxInline is the most that an answer carries of a reply.
	maxInline = 65 << 10
	// MaxMessage bounds a call and an answer.
	MaxMessage = headerSize + max(maxInline, dtl.MaxRequest)
)

// code is what a call asks for, or how it went.
type code uint8

const (
	opOpen   code = iota + 1 // body: the request
	opRead                   // answer with a range, or as much of it as fits
	opPush                   // body: the key of the buffer to write a range to
	opBorrow                 // answer with the key of a buffer that holds a range
	opReturn                 // that buffer has been read
	opClose                  // the rest of the stream is not wanted
)

const (
	statusOK     code = iota + 64
	statusStream      // answers opOpen; the position is the stream's size
	statusBusy        // no room; nothing was done
	statusRefused
	statusClosing
	statusMalformed
	statusGone
	statusUnreadable
	statusBroken // a push failed, and may have left bytes on their way
)

var (
	errMalformed   = errors.New("a malformed message, or one of another protocol version")
	errWrongAnswer = errors.New("an answer came that was meant for another call")
	errBusy        = errors.New("the peer has too many transfers in flight")
)

func (c code) err() error {
	switch c {
	case statusOK:
		return nil
	case statusBusy:
		return errBusy
	case statusRefused:
		return dtl.ErrRefused
	case statusClosing:
		return errors.New("the peer is shutting down")
	case statusGone:
		return errors.New("the peer gave the transfer up")
	case statusUnreadable:
		return errors.New("the peer could not read its file")
	case statusBroken:
		return errors.New("the peer could not write to this node's memory")
	}
	return errMalformed
}

// message is a call or an answer.
type message struct {
	code code
	// ticket is random in a call, and the same in its answer. Over shared
	// memory Mercury can hand a caller the answer that was meant for an earlier one.
	ticket uint64
	stream uint64
	at     int64
	n      int
	body   []byte
}

func (m message) appendTo(p []byte) []byte {
	p = append(p, version, byte(m.code))
	p = binary.LittleEndian.AppendUint64(p, m.ticket)
	p = binary.LittleEndian.AppendUint64(p, m.stream)
	p = binary.LittleEndian.AppendUint64(p, uint64(m.at))
	p = binary.LittleEndian.AppendUint32(p, uint32(m.n))
	return append(p, m.body...)
}

func parse(p []byte) (message, error) {
	if len(p) < headerSize || len(p) > MaxMessage || p[0] != version {
		return message{}, errMalformed
	}
	at, n := int64(binary.LittleEndian.Uint64(p[18:])), binary.LittleEndian.Uint32(p[26:])
	if at < 0 || n > bufferSize {
		return message{}, fmt.Errorf("%w: %d bytes at %d", errMalformed, n, at)
	}
	return message{code(p[1]), binary.LittleEndian.Uint64(p[2:]), binary.LittleEndian.Uint64(p[10:]), at, int(n), p[headerSize:]}, nil
}

// stamp gives an encoded answer the ticket of its call.
func stamp(answer []byte, ticket uint64) []byte {
	binary.LittleEndian.PutUint64(answer[2:], ticket)
	return answer
}
