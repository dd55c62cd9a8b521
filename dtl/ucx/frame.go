//go:build ucx

package ucx

import (
	"encoding/binary"

	"dyad/dtl/internal/rma"
)

const (
	frameHeader = 8 + 8 + 4
	maxAddress  = 1 << 20
	maxFrame    = frameHeader + maxAddress + rma.MaxMessage
)

// frame is an active message. A call names its sender, because the endpoint
// that UCX offers for replies can vanish unannounced while a Handler runs.
type frame struct {
	call    uint64
	serial  uint64 // of the sender's link
	sender  []byte // empty in an answer
	message []byte
}

// appendHead appends what goes before the message.
func appendHead(p []byte, call, serial uint64, sender string) []byte {
	p = binary.LittleEndian.AppendUint64(p, call)
	p = binary.LittleEndian.AppendUint64(p, serial)
	p = binary.LittleEndian.AppendUint32(p, uint32(len(sender)))
	return append(p, sender...)
}

func parseFrame(p []byte) (frame, bool) {
	if len(p) < frameHeader {
		return frame{}, false
	}
	n, rest := int64(binary.LittleEndian.Uint32(p[16:])), p[frameHeader:]
	if n > int64(len(rest)) {
		return frame{}, false
	}
	return frame{binary.LittleEndian.Uint64(p), binary.LittleEndian.Uint64(p[8:]), rest[:n], rest[n:]}, true
}
