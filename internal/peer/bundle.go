package peer

import (
	"github.com/zeebo/xxh3"

	"dyad/dtl"
	"dyad/internal/wire"
)

// MaxBundle bounds the files of one Bundle.
const MaxBundle = 32

// BundleItem encodes a file that a Bundle asks for. The request's Name is a
// run of these, and the body of its reply a whole reply for each.
func BundleItem(name string, version uint64) string {
	return string(wire.AppendWord(wire.AppendText(make([]byte, 0, 64), name), version))
}

// AnswerBundle has serve add a reply for each item, or say that it cannot.
func AnswerBundle(req *Request, reply *dtl.Reply, serve func(name string, version uint64) bool) error {
	start := len(reply.Head)
	reply.Head = Head{}.Append(reply.Head)
	items := wire.NewReader([]byte(req.Name))
	for count := 0; items.More(); count++ {
		name, version := items.Text(), items.Word()
		if items.Err() != nil || count == MaxBundle {
			return wire.ErrMalformed
		}
		if !serve(name, version) {
			reply.Head = Head{Status: Missing}.Append(reply.Head)
		}
	}
	Head{Status: OK, Length: int64(len(reply.Head) - start - headSize)}.Append(reply.Head[:start])
	return nil
}

// EachInBundle visits the files that came, by their place in the request.
func EachInBundle(body []byte, count int, visit func(i int, file []byte)) error {
	for i := range count {
		head, err := parseHead(body)
		if err != nil || head.Length > int64(len(body)-headSize) {
			return wire.ErrMalformed
		}
		file := body[headSize:][:head.Length]
		if body = body[headSize+len(file):]; head.Status != OK {
			continue
		}
		if xxh3.Hash(file) != head.Sum {
			return ErrDamaged
		}
		visit(i, file)
	}
	return nil
}
