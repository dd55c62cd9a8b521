// Package journal frames the records of an append-only file so that a torn
// or damaged one is found and skipped. A frame is a marker, a length, a
// CRC-32C and the record.
package journal

import (
	"bufio"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"iter"
)

const (
	// HeaderSize is what a frame adds to its record.
	HeaderSize = 10
	// MaxRecord bounds a record.
	MaxRecord = 128 << 10
	marker    = 0xd7ad
)

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// Append adds a framed record to b.
func Append(b, record []byte) []byte {
	b = le.AppendUint32(le.AppendUint16(b, marker), uint32(len(record)))
	return append(le.AppendUint32(b, crc32.Checksum(record, castagnoli)), record...)
}

// Next returns the record that b starts with, if it is whole and sound.
func Next(b []byte) (record []byte, ok bool) {
	size := frameSize(b)
	if size == 0 || size > len(b) {
		return nil, false
	}
	record = b[HeaderSize:size]
	return record, crc32.Checksum(record, castagnoli) == le.Uint32(b[6:])
}

// Records yields those that b starts with, up to the first that is not whole and sound.
func Records(b []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for rest := b; ; {
			record, ok := Next(rest)
			if !ok || !yield(record) {
				return
			}
			rest = rest[HeaderSize+len(record):]
		}
	}
}

// Whole returns the frames of Records.
func Whole(b []byte) []byte {
	size := 0
	for record := range Records(b) {
		size += HeaderSize + len(record)
	}
	return b[:size]
}

func frameSize(b []byte) int {
	if len(b) < HeaderSize || le.Uint16(b) != marker || le.Uint32(b[2:]) > MaxRecord {
		return 0
	}
	return HeaderSize + int(le.Uint32(b[2:]))
}

// Scan visits every sound record, which lasts only for the call, and returns
// the number of bytes that it had to skip. Zeros at the end do not count.
func Scan(r io.Reader, visit func(record []byte) error) (skipped int64, err error) {
	in := bufio.NewReaderSize(r, 2*MaxRecord)
	for zeros := int64(0); ; {
		b, err := in.Peek(HeaderSize)
		if size := frameSize(b); size > 0 {
			b, err = in.Peek(size)
		}
		if err != nil && !errors.Is(err, io.EOF) {
			return skipped, err
		}
		if len(b) == 0 {
			return skipped - zeros, nil
		}
		record, ok := Next(b)
		if zeros++; ok || b[0] != 0 {
			zeros = 0
		}
		if !ok {
			b = b[:1]
			skipped++
		} else if err := visit(record); err != nil {
			return skipped, err
		}
		_, _ = in.Discard(len(b))
	}
}
