//go:build flux

package fluxkvs

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
)

const (
	// prefix carries the version of the stored format.
	prefix        = "dyad1-"
	idKey         = prefix + "id"
	headKey       = prefix + "head"
	probeKey      = prefix + "probe"
	archiveKey    = prefix + "old"
	segmentPrefix = prefix + "s"
	notePrefix    = prefix + "note-"
	batchesName   = "batches"
	packedName    = "packed"
	appendKey     = headKey + "." + batchesName

	// maxNoted bounds the batches that travel to every broker in a key's name.
	maxNoted = 8 << 10
)

// An offset counts the batches of a segment in its lower half, and segments,
// from 1, in its upper half.
func offsetOf(segment uint32, batches int) uint64 { return uint64(segment)<<32 | uint64(batches) }

func splitOffset(offset uint64) (segment uint32, batches int) {
	return uint32(offset >> 32), int(uint32(offset))
}

func segmentKey(segment uint32) string { return fmt.Sprint(segmentPrefix, segment) }

func parseSegmentKey(key string) (segment uint32, ok bool) {
	digits, ok := strings.CutPrefix(key, segmentPrefix)
	number, err := strconv.ParseUint(digits, 10, 32)
	return uint32(number), ok && err == nil
}

// archivePath leads to an old segment: the number of its digits, then each digit.
func archivePath(segment uint32) []string {
	digits := strconv.FormatUint(uint64(segment), 16)
	return append([]string{archiveKey, strconv.Itoa(len(digits))}, strings.Split(digits, "")...)
}

func idName(id uint64) string { return strconv.FormatUint(id, 16) }

// selfKey is a link to the root of the namespace that holds the log id.
func selfKey(id uint64) string { return prefix + idName(id) }

// beginning starts a log, unless the namespace has one.
func beginning(id uint64) []operation {
	return []operation{
		claim(idKey), put(idKey+"."+idName(id), []byte{}), link(selfKey(id), "."),
		mkdir(segmentKey(0)), mkdir(segmentKey(1)), link(headKey, segmentKey(1)),
	}
}

// require makes a commit fail with EISDIR unless the namespace holds the log
// id: a user may have removed it and made another. The KVS has no such test,
// but only if the link exists are the probe's two names one key, so that the
// second step undoes the first.
func require(id uint64, operations ...operation) []operation {
	linked := selfKey(id) + "." + probeKey
	return append([]operation{mkdir(linked), unlink(probeKey), claim(linked)}, operations...)
}

// appending adds a batch to the open segment.
func appending(id uint64, batch []byte) []operation {
	return require(id, appendTo(appendKey, batch), unlink(noteKey(batch)))
}

// rolling closes the open segment and archives the one before it, which can no
// longer change. Its place in the archive lets only one writer do so.
func rolling(id uint64, open uint32, previous object, packed []byte) []operation {
	place := strings.Join(archivePath(open-1), ".")
	operations := require(id, claim(place), operation{Key: place, Object: &previous}, unlink(segmentKey(open-1)),
		mkdir(segmentKey(open+1)), link(headKey, segmentKey(open+1)))
	if len(packed) > 0 {
		operations = append(operations, put(place+"."+packedName, packed))
	}
	return operations
}

// pack adds a batch, behind its length, to a segment's packed form.
func pack(packed, batch []byte) []byte {
	return append(binary.LittleEndian.AppendUint16(packed, uint16(len(batch))), batch...)
}

func unpack(packed []byte) (batches [][]byte, ok bool) {
	for len(packed) > 2 {
		end := 2 + int(binary.LittleEndian.Uint16(packed))
		if end > len(packed) {
			return nil, false
		}
		batches, packed = append(batches, packed[2:end:end]), packed[end:]
	}
	return batches, len(packed) == 0
}

// noteKey is unique, because the KVS merges commits and lists each key once.
func noteKey(batch []byte) string {
	if len(batch) > maxNoted {
		batch = nil
	}
	return notePrefix + idName(rand.Uint64()) + "-" + base64.RawStdEncoding.EncodeToString(batch)
}

// parseNoteKey returns an empty batch for one that was too large to note.
func parseNoteKey(key string) (batch []byte, ok bool) {
	note, ok := strings.CutPrefix(key, notePrefix)
	if !ok {
		return nil, false
	}
	_, text, ok := strings.Cut(note, "-")
	batch, err := base64.RawStdEncoding.DecodeString(text)
	return batch, ok && err == nil
}
