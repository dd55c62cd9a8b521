package fetch

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"dyad/internal/checksum"
	"dyad/internal/disk"
	"dyad/internal/peer"
	"dyad/internal/request"
	"dyad/internal/wire"
)

const (
	// maxStripe bounds, in blocks, what one of several streams asks for at a time.
	maxStripe = 16
	// yieldingStripe is the same for a fetch that yields.
	yieldingStripe = 1
	// streamShare is the least that is worth another stream on a rail. Each has
	// a thread of its own, so that some receive and sum while another writes.
	streamShare = 8 << 20
	maxStreams  = 8
)

type blockState byte

const (
	wanted blockState = iota
	asked
	arrived
	// elsewhere is a block that the caller will take from another file.
	elsewhere
)

// download moves the blocks of one version into a file, from any sources and
// over any number of rails. It keeps what has arrived across failures.
type download struct {
	get peer.Request
	// accepts checks a block's hash.
	accepts func(listed checksum.BlockSum, hash uint64) bool
	// onArrival hears of each block that is written.
	onArrival func(bytes int64)
	// progress is marked for every piece, however small.
	progress *request.Progress
	// yield is that of the Consumer.
	yield func(context.Context)

	mu   sync.Mutex
	fd   int
	list checksum.List
	// states has that of each block in the list, and none before first is wanted.
	states  []blockState
	first   int
	changed chan struct{}
}

func (d *download) setList(list checksum.List) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.list = list
	d.announce()
}

// begin gives the file its size, and clears what it holds that is not the version's.
func (d *download) begin(size int64, to Target) (reused []checksum.BlockSum, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if size <= checksum.Block {
		d.list = checksum.List{Size: size, Blocks: make([]checksum.BlockSum, 1)}
	}
	d.fd, d.states, d.first = to.FD, make([]blockState, len(d.list.Blocks)), 0
	for _, b := range to.Have.Without(d.list) {
		err = cmp.Or(err, disk.Clear(d.fd, b.Offset(), to.Have.End(b)))
	}
	for i, b := range d.list.Blocks {
		if to.Have.Has(b) {
			d.states[i] = arrived
		} else if to.Old.Has(b) {
			d.states[i], reused = elsewhere, append(reused, b)
		}
	}
	if size > SmallFile || to.Have.Size > 0 {
		err = cmp.Or(err, unix.Ftruncate(d.fd, size))
	}
	d.announce()
	return reused, err
}

// end gives the file back to the caller.
func (d *download) end() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.fd, d.states = -1, nil
}

// forget has every block fetched again.
func (d *download) forget() error {
	d.mu.Lock()
	for i, state := range d.states {
		if state == arrived {
			d.states[i] = asked
		}
	}
	d.mu.Unlock()
	return d.release(0, len(d.states), len(d.states))
}

// missing is about how many bytes are still to come.
func (d *download) missing() (bytes int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for i, state := range d.states {
		if b := d.list.Blocks[i]; state == wanted {
			bytes += d.list.End(b) - b.Offset()
		}
	}
	return bytes
}

// announce needs mu.
func (d *download) announce() {
	if d.changed != nil {
		close(d.changed)
		d.changed = nil
	}
}

// await reports whether holds, which it calls under mu, has come true.
func (d *download) await(done <-chan struct{}, patience time.Duration, holds func() bool) bool {
	for timeout := time.After(patience); ; {
		d.mu.Lock()
		if d.changed == nil {
			d.changed = make(chan struct{})
		}
		held, changed := holds(), d.changed
		d.mu.Unlock()
		if held {
			return true
		}
		select {
		case <-changed:
		case <-timeout:
			return false
		case <-done:
			return false
		}
	}
}

// arrivedFrom returns where the blocks that have arrived in a row from an offset end. It needs mu.
func (d *download) arrivedFrom(offset int64) int64 {
	i, _ := d.list.Find(offset / checksum.Block)
	for ; i < len(d.states) && d.states[i] == arrived && d.list.Blocks[i].Offset() == offset; i++ {
		offset = d.list.End(d.list.Blocks[i])
	}
	return offset
}

// from fetches what is missing over a route.
func (d *download) from(ctx context.Context, route *peer.Route, flags peer.Flags) error {
	if d.yield != nil {
		return d.pull(ctx, route.Links[0], flags|peer.Yields, yieldingStripe)
	}
	missing := d.missing()
	rails := max(1, min(len(route.Links), int((missing+checksum.Block-1)/checksum.Block)))
	streams := min(int(missing/streamShare), max(2, runtime.NumCPU()), maxStreams)
	return d.over(ctx, slices.Repeat(route.Links[:rails], max(1, streams/rails)), flags)
}

// over runs a stream on each link. One that fails leaves its share to the others.
func (d *download) over(ctx context.Context, links []peer.Link, flags peer.Flags) error {
	if len(links) == 1 {
		return d.pull(ctx, links[0], flags, len(d.states))
	}
	stripe := max(1, min(maxStripe, int(d.missing()/checksum.Block)/len(links)/2))
	errs := make([]error, len(links))
	var streams sync.WaitGroup
	for i, link := range links {
		streams.Go(func() { errs[i] = d.pull(ctx, link, flags, stripe) })
	}
	streams.Wait()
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

func (d *download) pull(ctx context.Context, link peer.Link, flags peer.Flags, stripe int) error {
	for {
		first, end := d.claim(stripe)
		if first == end {
			return nil
		} else if d.yield != nil {
			d.yield(ctx)
		}
		req := d.get
		req.Flags, req.Offset = flags, d.list.Blocks[first].Offset()
		req.Length = d.list.End(d.list.Blocks[end-1]) - req.Offset
		w := blockWriter{download: d, next: first, stream: checksum.Stream{At: req.Offset}}
		answer, err := link.Call(ctx, &req, &w)
		w.stream.Rewind()
		if err == nil && answer.Status == peer.OK && d.list.Size == 0 {
			d.record(first)
			return nil
		}
		switch released := d.release(first, w.touched, end); {
		case err != nil || released != nil:
			return cmp.Or(err, released)
		case answer.Status != peer.OK:
			return peer.Refusal{Answer: answer}
		case w.damaged:
			return peer.ErrDamaged
		case w.next == first:
			return errors.Join(wire.ErrMalformed, errors.New("the reply had no whole block"))
		}
	}
}

// claim reserves the first run of up to limit wanted blocks that follow one another.
func (d *download) claim(limit int) (first, end int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for d.first < len(d.states) && d.states[d.first] != wanted {
		d.first++
	}
	for first, end = d.first, d.first; end < len(d.states) && end-first < limit && d.states[end] == wanted &&
		d.list.Blocks[end].Index-d.list.Blocks[first].Index == int64(end-first); end++ {
		d.states[end] = asked
	}
	return first, end
}

// release makes the blocks wanted again that were asked for and have not
// arrived. It clears those before touched, since zeros are not written.
func (d *download) release(first, touched, end int) (err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for i := first; i < end; i++ {
		if d.states[i] != asked {
			continue
		}
		if b := d.list.Blocks[i]; i < touched {
			err = cmp.Or(err, disk.Clear(d.fd, b.Offset(), d.list.End(b)))
		}
		d.states[i], d.first = wanted, min(d.first, i)
	}
	if err != nil {
		return &peer.SinkError{Err: err}
	}
	return nil
}

func (d *download) record(i int) {
	d.mu.Lock()
	d.states[i] = arrived
	d.announce()
	d.mu.Unlock()
	b := d.list.Blocks[i]
	d.onArrival(d.list.End(b) - b.Offset())
}

// WritePart fills a part of a file that is to have a size. A large one gets holes
// for zeros, and so must be given that size apart.
func WritePart(fd int, size int64, p []byte, offset int64) error {
	if size <= SmallFile {
		return disk.WriteAt(fd, p, offset)
	}
	return disk.WriteSparse(fd, p, offset)
}

// blockWriter hashes each piece while it is still in the core's cache.
type blockWriter struct {
	*download
	stream checksum.Stream
	// next is the place in the list of the block that is being written, and
	// touched that of the first which has not been.
	next, touched int
	damaged       bool
}

func (w *blockWriter) Write(p []byte) (int, error) {
	w.progress.Mark()
	for rest := p; len(rest) > 0; {
		b := w.list.Blocks[w.next]
		piece := rest[:min(int64(len(rest)), w.list.End(b)-w.stream.At)]
		w.touched = w.next + 1
		if err := WritePart(w.fd, w.list.Size, piece, w.stream.At); err != nil {
			return 0, err
		}
		rest = rest[len(piece):]
		if w.stream.Add(piece); w.stream.At < w.list.End(b) {
			break
		}
		if w.accepts(b, w.stream.Last().Hash) {
			w.record(w.next)
		} else {
			w.damaged = true
		}
		w.next++
	}
	return len(p), nil
}
