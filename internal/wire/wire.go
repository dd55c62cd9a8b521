// Package wire holds the few field encodings that catalog entries, the ledger
// and the peer protocol share.
package wire

import (
	"encoding/binary"
	"errors"
)

// ErrMalformed means that a message was cut short or ran on.
var ErrMalformed = errors.New("malformed message")

// AppendNumber adds a number that is usually small.
func AppendNumber(b []byte, n uint64) []byte { return binary.AppendUvarint(b, n) }

// AppendWord adds a number in eight bytes.
func AppendWord(b []byte, n uint64) []byte { return binary.LittleEndian.AppendUint64(b, n) }

// AppendText adds a length and that many bytes.
func AppendText(b []byte, s string) []byte { return append(AppendNumber(b, uint64(len(s))), s...) }

// Reader takes fields off a message. After a field that is cut short, all
// read as zero and Err says so.
type Reader struct {
	rest []byte
	bad  bool
}

// NewReader starts at the beginning of message.
func NewReader(message []byte) Reader { return Reader{rest: message} }

func (r *Reader) take(n uint64) []byte {
	if n > uint64(len(r.rest)) {
		r.rest, r.bad = nil, true
		return nil
	}
	field := r.rest[:n]
	r.rest = r.rest[n:]
	return field
}

// Byte reads one byte.
func (r *Reader) Byte() byte {
	if field := r.take(1); field != nil {
		return field[0]
	}
	return 0
}

// Number reads what AppendNumber wrote.
func (r *Reader) Number() uint64 {
	n, size := binary.Uvarint(r.rest)
	if size <= 0 {
		r.rest, r.bad = nil, true
		return 0
	}
	r.rest = r.rest[size:]
	return n
}

// Word reads what AppendWord wrote.
func (r *Reader) Word() uint64 {
	if field := r.take(8); field != nil {
		return binary.LittleEndian.Uint64(field)
	}
	return 0
}

// Bytes reads what AppendText wrote, without copying it.
func (r *Reader) Bytes() []byte { return r.take(r.Number()) }

// Text reads what AppendText wrote.
func (r *Reader) Text() string { return string(r.Bytes()) }

// Rest returns what has not been read.
func (r *Reader) Rest() []byte { return r.rest }

// More reports whether anything is left.
func (r *Reader) More() bool { return len(r.rest) > 0 }

// Err reports whether a field was cut short.
func (r *Reader) Err() error {
	if r.bad {
		return ErrMalformed
	}
	return nil
}
