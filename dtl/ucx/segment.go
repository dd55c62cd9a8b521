//go:build ucx

package ucx

import (
	"encoding/binary"

	"golang.org/x/sys/unix"
)

const (
	// A packed key starts with a map of memory domains and a type of memory.
	// Each domain's part follows, behind its length.
	packedKeyStart = 9
	// segmentPart is the length of System V's part: a segment and an address.
	segmentPart = 12
)

// segmentOf returns where a packed key names a System V segment, or nil.
func segmentOf(packed []byte) []byte {
	for at := packedKeyStart; at < len(packed); at += 1 + int(packed[at]) {
		if packed[at] == segmentPart && at+segmentPart < len(packed) {
			return packed[at+1:][:4]
		}
	}
	return nil
}

// holdSegment keeps the memory behind a key in being until release, even if its
// owner ends. UCX 1.13 crashes if it unpacks a key whose memory has gone.
func holdSegment(packed []byte) (release func(), err error) {
	id := segmentOf(packed)
	if id == nil {
		return func() {}, nil
	}
	memory, err := unix.SysvShmAttach(int(binary.NativeEndian.Uint32(id)), 0, unix.SHM_RDONLY)
	return func() { _ = unix.SysvShmDetach(memory) }, err
}
