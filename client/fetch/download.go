package fetch

import (
	"context"
	"errors"
	"sync"
	"time"

	"dyad/internal/checksum"
	"dyad/internal/disk"
	"dyad/internal/peer"
	"dyad/internal/request"
	"dyad/internal/settings"
	"dyad/internal/wire"
)

const (
	// maxStripe bounds, in blocks, what one rail asks for at a time.
	maxStripe = 16
	// twoStreamsFrom is the size from which a lone TCP rail carries two streams,
	// so that one receives and sums while the other writes. UCX and Margo overlap
	// those steps themselves.
	twoStreamsFrom = 64 << 20
)

type blockState byte

const (
	wanted blockState = iota
	asked
	arrived
)

// Download moves one version into a file, block by block, from any sources
// and over any number of rails. It keeps what has arrived across failures.
type Download struct {
	// onArrival, if set, hears of each block or run of blocks that is written.
	onArrival func(bytes, prefix int64)
	// progress is marked for every piece, however small.
	progress *request.Progress

	get  peer.Request
	fd   int
	size int64

	mu     sync.Mutex
	blocks []blockState
	prefix int // blocks that have all arrived
	sum    uint64
	grown  chan struct{}
}

// newDownload prepares to write size bytes of the version that get names.
func newDownload(get peer.Request, fd int, size int64, progress *request.Progress) *Download {
	get.Op = peer.Get
	return &Download{get: get, fd: fd, size: size, progress: progress, blocks: make([]blockState, (size+checksum.Block-1)/checksum.Block)}
}

// restart forgets all but the first prefix bytes, whose checksum is sum.
func (d *Download) restart(prefix int64, sum uint64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	clear(d.blocks)
	d.prefix, d.sum = int(prefix/checksum.Block), sum
	for i := range d.prefix {
		d.blocks[i] = arrived
	}
}

// checksum is that of what has arrived.
func (d *Download) checksum() uint64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.sum
}

// Await returns how many bytes from the start have arrived, once that is more
// than offset or patience has run out.
func (d *Download) Await(ctx context.Context, offset int64, patience time.Duration) int64 {
	timeout := time.After(patience)
	for {
		d.mu.Lock()
		prefix := d.offset(d.prefix)
		if d.grown == nil {
			d.grown = make(chan struct{})
		}
		grown := d.grown
		d.mu.Unlock()
		if prefix > offset {
			return prefix
		}
		select {
		case <-grown:
		case <-timeout:
			return prefix
		case <-ctx.Done():
			return prefix
		}
	}
}

func (d *Download) offset(block int) int64 { return min(int64(block)*checksum.Block, d.size) }

// from fetches what is missing over a route. A rail that fails leaves its
// share to the others.
func (d *Download) from(ctx context.Context, route *peer.Route, flags peer.Flags) error {
	links := route.Links[:max(1, min(len(route.Links), len(d.blocks)))]
	if len(links) == 1 && route.Mode == settings.TCP && d.size >= twoStreamsFrom {
		links = []peer.Link{links[0], links[0]}
	}
	return d.over(ctx, links, flags)
}

func (d *Download) over(ctx context.Context, links []peer.Link, flags peer.Flags) error {
	if len(links) == 1 {
		return d.pull(ctx, links[0], flags, len(d.blocks))
	}
	stripe := max(1, min(maxStripe, len(d.blocks)/len(links)/2))
	errs := make([]error, len(links))
	var rails sync.WaitGroup
	for i, link := range links {
		rails.Go(func() { errs[i] = d.pull(ctx, link, flags, stripe) })
	}
	rails.Wait()
	var sound []peer.Link
	for i, err := range errs {
		if err == nil {
			sound = append(sound, links[i])
		} else if !peer.LinkFailed(err) {
			return err
		}
	}
	switch len(sound) {
	case len(links):
		return nil
	case 0:
		return errs[0]
	}
	return d.over(ctx, sound, flags)
}

func (d *Download) pull(ctx context.Context, link peer.Link, flags peer.Flags, stripe int) error {
	for {
		first, end := d.claim(stripe)
		if first == end && d.size > 0 {
			return nil
		}
		req := d.get
		req.Flags, req.Offset, req.Length = flags, d.offset(first), d.offset(end)-d.offset(first)
		w := blockWriter{d, checksum.NewStream(req.Offset, d.size), req.Offset}
		answer, err := link.Call(ctx, &req, &w)
		d.release(first, end)
		switch {
		case err != nil:
			return err
		case answer.Status != peer.OK:
			return peer.Refusal{Answer: answer}
		case d.size == 0:
			return nil
		case w.stream.Done == req.Offset:
			return errors.Join(wire.ErrMalformed, errors.New("the reply had no whole block"))
		}
	}
}

// claim reserves the first run of up to limit wanted blocks.
func (d *Download) claim(limit int) (first, end int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for first = d.prefix; first < len(d.blocks) && d.blocks[first] != wanted; {
		first++
	}
	for end = first; end < len(d.blocks) && end-first < limit && d.blocks[end] == wanted; end++ {
		d.blocks[end] = asked
	}
	return first, end
}

func (d *Download) release(first, end int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for i := first; i < end; i++ {
		if d.blocks[i] == asked {
			d.blocks[i] = wanted
		}
	}
}

func (d *Download) record(from, to int64, sum uint64) {
	d.mu.Lock()
	for block := from / checksum.Block; block*checksum.Block < to; block++ {
		d.blocks[block] = arrived
	}
	for d.sum += sum; d.prefix < len(d.blocks) && d.blocks[d.prefix] == arrived; {
		d.prefix++
	}
	if d.grown != nil {
		close(d.grown)
		d.grown = nil
	}
	prefix := d.offset(d.prefix)
	d.mu.Unlock()
	if d.onArrival != nil {
		d.onArrival(to-from, prefix)
	}
}

// blockWriter hashes each piece while it is still in the core's cache.
type blockWriter struct {
	download *Download
	stream   checksum.Stream
	at       int64
}

func (w *blockWriter) Write(p []byte) (int, error) {
	if err := disk.WriteAt(w.download.fd, p, w.at); err != nil {
		return 0, err
	}
	w.download.progress.Mark()
	done := w.stream.Done
	w.stream.Add(p)
	if w.at += int64(len(p)); w.stream.Done > done {
		w.download.record(done, w.stream.Done, w.stream.Sum)
		w.stream.Sum = 0
	}
	return len(p), nil
}
