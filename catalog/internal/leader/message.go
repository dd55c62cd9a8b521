package leader

// docs/peer-protocol.md specifies these messages.

import (
	"errors"

	"dyad/catalog"
	"dyad/internal/journal"
	"dyad/internal/wire"
)

// The ops below 16 were those of an earlier release.
const (
	opAppend = iota + 16
	opRead
	opAwait
	opAppendAndRead
	opPing
	opOffer
)

type request struct {
	op        byte
	term      uint64
	namespace string
	from      catalog.Cursor
	// uncommitted is the epoch of the caller's batches that the Record may lack, or zero.
	uncommitted uint64
	// brief asks that an opAwait end soon, since the caller waits to hear of a commit.
	brief bool
	// data is a batch, for opAwait any keys, or for opOffer the log's bytes at from.
	data []byte
}

func (r *request) appends() bool { return r.op == opAppend || r.op == opAppendAndRead }

const keySize = 8

func (r *request) keys(yield func(uint64) bool) {
	for in := wire.NewReader(r.data); len(in.Rest()) >= keySize && yield(in.Word()); {
		continue
	}
}

func (r *request) encode() []byte {
	b := wire.AppendWord(append(make([]byte, 0, 40+len(r.namespace)+len(r.data)), r.op, flag(r.brief)), r.term)
	b = wire.AppendWord(wire.AppendWord(wire.AppendText(b, r.namespace), r.from.Epoch), r.from.Offset)
	return append(wire.AppendWord(b, r.uncommitted), r.data...)
}

func parseRequest(message []byte) (r request, err error) {
	in := wire.NewReader(message)
	r.op, r.brief, r.term, r.namespace = in.Byte(), in.Byte() != 0, in.Word(), in.Text()
	r.from, r.uncommitted, r.data = catalog.Cursor{Epoch: in.Word(), Offset: in.Word()}, in.Word(), in.Rest()
	if in.Err() != nil || r.op < opAppend || r.op > opOffer || len(r.data) > catalog.MaxBatch || r.appends() && len(r.data) == 0 {
		return r, wire.ErrMalformed
	}
	return r, nil
}

func flag(set bool) byte {
	if set {
		return 1
	}
	return 0
}

const (
	statusOK = iota
	statusFailed
	// statusDeposed says that the term is over.
	statusDeposed
	// statusNewEpoch says that nothing was done, since the caller must first put back its batches.
	statusNewEpoch
)

type reply struct {
	status         byte
	epoch, lineage uint64
	// committed is the position up to which the Record has the log, and appended
	// that at which the request's batch ends.
	committed, appended uint64
	// The frames start at the position at. Or, if parts is not zero, they are those
	// from the index part on, of the snapshot that ends there.
	at, part, parts uint64
	// more says that the last frame may be cut, and that others follow.
	more bool
	// text is an error, or for opPing the leader's node.
	text   string
	frames []byte
}

// appendTo puts the head in a frame too, so that damage on the way shows.
func (r *reply) appendTo(b []byte) []byte {
	head := wire.AppendWord(wire.AppendWord(append(make([]byte, 0, 64), r.status, flag(r.more)), r.epoch), r.lineage)
	for _, number := range [...]uint64{r.committed, r.appended, r.at, r.part, r.parts} {
		head = wire.AppendNumber(head, number)
	}
	return append(journal.Append(b, append(head, r.text...)), r.frames...)
}

var errDamaged = errors.New("a reply of the catalog's leader arrived damaged")

// A Cursor's Offset is a position, shifted to leave room for the parts of a
// snapshot. They lie just before the position that the snapshot stands for.
const (
	partBits = 16
	maxParts = 1 << partBits
)

func offsetOf(position uint64) uint64 { return position << partBits }

// parseReply leaves only whole frames in the reply, and returns their batches.
func parseReply(message []byte) (r reply, batches []catalog.Batch, err error) {
	head, ok := journal.Next(message)
	if !ok {
		return r, nil, errDamaged
	}
	in := wire.NewReader(head)
	r.status, r.more, r.epoch, r.lineage = in.Byte(), in.Byte() != 0, in.Word(), in.Word()
	r.committed, r.appended, r.at, r.part, r.parts = in.Number(), in.Number(), in.Number(), in.Number(), in.Number()
	r.text, r.frames = string(in.Rest()), message[journal.HeaderSize+len(head):]
	whole := 0
	for batch := range journal.Records(r.frames) {
		whole += journal.HeaderSize + len(batch)
		end := offsetOf(r.at + uint64(whole))
		if part := r.part + uint64(len(batches)) + 1; part == r.parts {
			end = offsetOf(r.at)
		} else if r.parts > 0 {
			end = offsetOf(r.at-1) + part
		}
		batches = append(batches, catalog.Batch{Data: batch, End: end})
	}
	if in.Err() != nil || r.status > statusNewEpoch || whole < len(r.frames) && (!r.more || whole == 0) {
		return r, nil, errDamaged
	}
	r.frames = r.frames[:whole]
	return r, batches, nil
}
