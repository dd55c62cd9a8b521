package fetch

// Small files can travel several in one reply. That is a shortcut that makes one
// attempt: File gets what it misses.

import (
	"context"

	"dyad/dtl"
	"dyad/internal/checksum"
	"dyad/internal/mirror"
	"dyad/internal/peer"
)

// SmallFile is the size up to which an owner reads a file, and finds it
// unchanged, before it sends any of it.
const SmallFile = 32 << 10

// BundleSize returns how many of the first entries can travel in one reply.
func BundleSize(entries []mirror.Entry) (n int) {
	var bytes, names int64
	for _, e := range entries[:min(len(entries), peer.MaxBundle)] {
		bytes, names = bytes+e.Size, names+int64(len(e.Name))
		if e.Size > SmallFile || e.Owner != entries[0].Owner || bytes > peer.MaxRange || names > dtl.MaxRequest/2 {
			break
		}
		n++
	}
	return n
}

// Bundle fetches entries that BundleSize has counted, and visits those that came
// whole, by their index. The owner grants a lease on each.
func (c *Consumer) Bundle(ctx context.Context, entries []mirror.Entry, visit func(i int, body []byte)) {
	req := c.Request(ctx, peer.Bundle, mirror.Entry{})
	for _, e := range entries {
		req.Name += peer.BundleItem(e.Name, e.Version)
	}
	answer, err := c.ask(ctx, entries[0].Owner, req, 1)
	if err != nil || answer.Status != peer.OK {
		return
	}
	_ = peer.EachInBundle(answer.Text, len(entries), func(i int, body []byte) {
		if c.verify(entries[i], body) {
			visit(i, body)
		}
	})
}

func (c *Consumer) verify(e mirror.Entry, body []byte) bool {
	if int64(len(body)) != e.Size || e.Flags&mirror.Summed != 0 && checksum.Bytes(body) != e.Sum {
		c.Counters.ChecksumFailures.Add(1)
		return false
	}
	c.count(e.Owner, e.Size)
	return true
}
