package dtl

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"
)

// Reply is a stream of bytes: Head, then Length bytes of a file from Offset.
type Reply struct {
	// Head may be of any size. Handlers append to it, so that a Transport
	// can reuse its memory.
	Head []byte
	// FD is an open file, read only if Length is not zero.
	FD     int
	Offset int64
	Length int64
	// Done, if set, is called once when the Transport no longer needs FD,
	// with the number of the file's bytes that it sent.
	Done func(sent int64)
}

// Size is the length of the whole stream.
func (r *Reply) Size() int64 { return int64(len(r.Head)) + r.Length }

// Fill reads len(p) bytes of the stream, starting at position at, into p. It
// fails with io.ErrUnexpectedEOF if the file has become too short.
func (r *Reply) Fill(p []byte, at int64) error {
	if at < 0 || at+int64(len(p)) > r.Size() {
		return io.ErrUnexpectedEOF
	}
	if at < int64(len(r.Head)) {
		n := copy(p, r.Head[at:])
		p, at = p[n:], at+int64(n)
	}
	for offset := r.Offset + at - int64(len(r.Head)); len(p) > 0; {
		n, err := unix.Pread(r.FD, p, offset)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil:
			return err
		case n == 0:
			return io.ErrUnexpectedEOF
		}
		p, offset = p[n:], offset+int64(n)
	}
	return nil
}

// Finish tells the Handler that the first sent bytes of the stream went out,
// and readies the Reply for another request.
func (r *Reply) Finish(sent int64) {
	if r.Done != nil {
		r.Done(max(0, sent-int64(len(r.Head))))
	}
	*r = Reply{Head: r.Head[:0]}
}
