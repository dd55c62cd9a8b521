//go:build ucx

package ucx

import "encoding/binary"

const (
	frameHeader = 1 + 8 + 8 + 8 + 4 + 4 + 4
	maxAddress  = 1 << 20
	maxFrame    = frameHeader + maxAddress + fragmentSize
)

const (
	kindAnswer = iota + 1
	kindCall
	kindRead
	kindWrite
)

// frame is a tagged message. All but answers name their sender, which UCX does not.
type frame struct {
	kind   byte
	call   uint64
	serial uint64 // of the sender's link
	// What a read or a write concerns.
	buffer uint64
	at, n  uint32

	sender, message []byte
}

// appendHead appends what goes before the message.
func (m *frame) appendHead(p []byte) []byte {
	order := binary.LittleEndian
	p = order.AppendUint64(order.AppendUint64(order.AppendUint64(append(p, m.kind), m.call), m.serial), m.buffer)
	p = order.AppendUint32(order.AppendUint32(order.AppendUint32(p, m.at), m.n), uint32(len(m.sender)))
	return append(p, m.sender...)
}

// parseFrame returns a frame of no kind if p is not one.
func parseFrame(p []byte) frame {
	order := binary.LittleEndian
	if len(p) < frameHeader || int64(order.Uint32(p[33:])) > int64(len(p)-frameHeader) {
		return frame{}
	}
	n, rest := order.Uint32(p[33:]), p[frameHeader:]
	return frame{p[0], order.Uint64(p[1:]), order.Uint64(p[9:]), order.Uint64(p[17:]),
		order.Uint32(p[25:]), order.Uint32(p[29:]), rest[:n], rest[n:]}
}
