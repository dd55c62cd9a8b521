package fetch

import (
	"bytes"
	"slices"
	"testing"

	"dyad/internal/checksum"
	"dyad/internal/peer"
	"dyad/internal/wire"
)

type recordingSink struct {
	offsets []int64
	data    []byte
}

func (s *recordingSink) Begin(offset int64) error {
	s.offsets = append(s.offsets, offset)
	return nil
}

func (s *recordingSink) Write(p []byte) error {
	s.data = append(s.data, p...)
	return nil
}

func FuzzEarlyBody(f *testing.F) {
	f.Add(append(wire.AppendWord(nil, 2*checksum.Block), "blocks"...), uint8(2))
	f.Add(wire.AppendWord(nil, 1<<63), uint8(9))
	f.Fuzz(func(t *testing.T, body []byte, piece uint8) {
		var sink recordingSink
		consumer := &Consumer{Fetcher: &Fetcher{Router: new(peer.Router), Counters: new(Counters)}}
		w := earlyWriter{Draft: Draft{Consumer: consumer}, sink: &sink, least: checksum.Block}
		for part := range slices.Chunk(body, 1+int(piece)) {
			if _, err := w.Write(part); err != nil {
				break
			}
		}
		if len(sink.offsets) == 0 && len(sink.data) == 0 {
			return
		}
		if len(sink.offsets) != 1 || sink.offsets[0] < w.least || sink.offsets[0]%checksum.Block != 0 || !bytes.Equal(sink.data, body[EarlyHead:]) {
			t.Errorf("%x gave %x at %v", body, sink.data, sink.offsets)
		}
	})
}

// The rest of a reply that is cut off comes again, and must not count twice.
func TestEarlyBytesCountInWholeBlocks(t *testing.T) {
	consumer := &Consumer{Fetcher: &Fetcher{Router: new(peer.Router), Counters: new(Counters)}}
	w := earlyWriter{Draft: Draft{Consumer: consumer, Node: "writer"}, sink: new(recordingSink)}
	for part := range slices.Chunk(make([]byte, EarlyHead+5*checksum.Block/2), 300_000) {
		if _, err := w.Write(part); err != nil {
			t.Fatal(err)
		}
	}
	if got := consumer.Counters.Bytes.Load(); got != 2*checksum.Block {
		t.Errorf("two and a half blocks counted as %d bytes", got)
	}
}
