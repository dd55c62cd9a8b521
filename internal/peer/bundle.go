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

// AnswerExpect has serve add a reply for the file, and puts its catalog entry
// behind that, as in a Bundle of two.
func AnswerExpect(reply *dtl.Reply, entry []byte, serve func() bool) bool {
	start := len(reply.Head)
	reply.Head = Head{}.Append(reply.Head)
	if !serve() {
		reply.Head = reply.Head[:start]
		return false
	}
	reply.Head = append(Head{Status: OK, Length: int64(len(entry)), Sum: xxh3.Hash(entry)}.Append(reply.Head), entry...)
	Head{Status: OK, Length: int64(len(reply.Head) - start - headSize)}.Append(reply.Head[:start])
	return true
}

// SplitExpected undoes AnswerExpect.
func SplitExpected(body []byte) (file, entry []byte, err error) {
	var parts [2][]byte
	err = EachInBundle(body, len(parts), func(i int, part []byte) { parts[i] = part })
	return parts[0], parts[1], err
}
