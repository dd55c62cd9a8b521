package fetch

import (
	"context"
	"encoding/binary"
	"errors"

	"dyad/internal/checksum"
	"dyad/internal/mirror"
	"dyad/internal/peer"
	"dyad/internal/wire"
)

// EarlyHead is the size of the offset that starts the body of an Early reply.
const EarlyHead = 8

// Draft reads a file that is being written. A node's answer other than OK is
// returned as a peer.Refusal, and docs/peer-protocol.md says what each means.
type Draft struct {
	*Consumer
	Node, Name string
	// ID tells the draft from later ones of the name.
	ID uint64
}

// Attach finds the draft of a name on a node, for a reader that has had its first offset bytes.
func (c *Consumer) Attach(ctx context.Context, node, name string, offset int64) (Draft, error) {
	ctx, cancel := context.WithTimeout(ctx, checkTime)
	defer cancel()
	d := Draft{Consumer: c, Node: node, Name: name}
	body, err := d.tail(ctx, offset, 0)
	in := wire.NewReader(body)
	if d.ID = in.Word(); err == nil {
		err = in.Err()
	}
	return d, err
}

// Read returns the bytes from an offset on, or none if the writer adds none for a while.
func (d Draft) Read(ctx context.Context, offset int64) ([]byte, error) {
	body, err := d.tail(ctx, offset, peer.MaxRange)
	if errors.Is(err, peer.ErrDamaged) {
		d.Counters.ChecksumFailures.Add(1)
	}
	d.count(d.Node, int64(len(body)))
	return body, err
}

func (d Draft) tail(ctx context.Context, offset, length int64) (body []byte, err error) {
	req := d.Request(ctx, peer.Tail, mirror.Entry{Name: d.Name})
	req.Version, req.Offset, req.Length = d.ID, offset, length
	err = d.Router.Use(ctx, d.Node, d.Modes, length, func(route *peer.Route) (err error) {
		body, err = route.Links[0].Summed(ctx, &req)
		return err
	})
	return body, err
}

// BlockSink takes the blocks of a draft.
type BlockSink interface {
	// Begin announces the bytes from an offset on, which Write then gets.
	Begin(offset int64) error
	Write(p []byte) error
}

// Early passes on some whole blocks of a draft from an offset on, if they come
// soon. It skips those of the version with the checksum in old.
func (d Draft) Early(ctx context.Context, flags peer.Flags, old uint64, offset int64, sink BlockSink) error {
	req := d.Request(ctx, peer.Early, mirror.Entry{Name: d.Name})
	req.Flags, req.Version, req.Offset, req.Length = flags, old, offset, EarlyHead+maxStripe*checksum.Block
	return d.Router.Use(ctx, d.Node, d.Modes, req.Length, func(route *peer.Route) error {
		answer, err := route.Links[0].Call(ctx, &req, &earlyWriter{Draft: d, sink: sink, least: offset})
		if err == nil && answer.Status != peer.OK {
			return peer.Refusal{Answer: answer}
		}
		return err
	})
}

type earlyWriter struct {
	Draft
	sink  BlockSink
	least int64
	head  []byte
	// part is how much of a block has come. It counts once it is whole, as in a download.
	part int64
}

func (w *earlyWriter) Write(p []byte) (int, error) {
	rest := p
	if n := min(len(p), EarlyHead-len(w.head)); n > 0 {
		if w.head, rest = append(w.head, p[:n]...), p[n:]; len(w.head) < EarlyHead {
			return len(p), nil
		}
		offset := int64(binary.LittleEndian.Uint64(w.head))
		if offset < w.least || offset%checksum.Block != 0 {
			return 0, wire.ErrMalformed
		} else if err := w.sink.Begin(offset); err != nil {
			return 0, err
		}
	}
	if err := w.sink.Write(rest); err != nil {
		return 0, err
	}
	got := w.part + int64(len(rest))
	w.part = got % checksum.Block
	w.count(w.Node, got-w.part)
	return len(p), nil
}
