package fetch

// Small files can travel several in one reply, or together with their entry.
// Both ways are shortcuts that make one attempt: File gets what they miss.

import (
	"context"
	"time"

	"dyad/dtl"
	"dyad/internal/checksum"
	"dyad/internal/mirror"
	"dyad/internal/peer"
)

const (
	// SmallFile is the size up to which an owner reads a file, and finds it
	// unchanged, before it sends any of it.
	SmallFile = 32 << 10
	// ExpectTime is how long a node keeps an Expect open, and so the most that
	// a wrong guess of the owner delays a reader.
	ExpectTime = 4 * time.Millisecond
)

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

// Expect waits up to ExpectTime at a node for it to publish a name, in a version newer
// than after. That saves the way through the catalog and back.
func (c *Consumer) Expect(ctx context.Context, node, name string, after uint64) (e mirror.Entry, body []byte, ok bool) {
	answer, err := c.ask(ctx, node, c.Request(ctx, peer.Expect, mirror.Entry{Name: name, Item: mirror.Item{Version: after}}), 1)
	if err != nil || answer.Status != peer.OK {
		return e, nil, false
	}
	body, batch, err := peer.SplitExpected(answer.Text)
	if err == nil {
		err = mirror.ParseBatch(batch, func(only mirror.Entry) { e = only })
	}
	return e, body, err == nil && e.Name == name && e.Kind == mirror.File && c.verify(e, body)
}

func (c *Consumer) verify(e mirror.Entry, body []byte) bool {
	if int64(len(body)) != e.Size || e.Flags&mirror.Summed != 0 && checksum.Bytes(body) != e.Sum {
		c.Counters.ChecksumFailures.Add(1)
		return false
	}
	c.count(e.Owner, e.Size)
	return true
}
