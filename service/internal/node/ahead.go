package node

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"

	"dyad/client/fetch"
	"dyad/internal/mirror"
	"dyad/internal/peer"
	"dyad/internal/proc"
	"dyad/internal/request"
	"dyad/service/internal/store"
)

const (
	// stepsBeforeAhead is how many steps of a series a program takes before the
	// next are fetched for it.
	stepsBeforeAhead = 3
	aheadFiles       = 4 * peer.MaxBundle
	aheadBytes       = 64 << 20
)

// pattern is a name with its last number taken out, as in frame_0041.dat.
type pattern struct {
	dir            *store.Dir
	prefix, suffix string
}

// series follows a program that opens the names of a pattern in even steps.
type series struct {
	pattern
	last, step int64
	// steps counts the even steps so far, and asked those past last that are
	// being fetched or have been.
	steps, asked int64
	// batches counts the calls of fetchAhead that are running.
	batches atomic.Int32
}

// splitNumber finds the last number in a name's last component, passing over
// an extension such as .h5.
func splitNumber(name string) (prefix, digits, suffix string) {
	const decimal = "0123456789"
	_, base := mirror.Split(name)
	stem := base
	if dot := strings.LastIndexByte(base, '.'); dot >= 0 && strings.Trim(base[dot+1:], decimal) != "" {
		stem = base[:dot]
	}
	dir := len(name) - len(base)
	end := dir + strings.LastIndexAny(stem, decimal) + 1
	prefix = strings.TrimRight(name[:end], decimal)
	return prefix, name[len(prefix):end], name[end:]
}

// readAhead notes that a program has opened a published file, and fetches
// those that it looks about to open. It never evicts to do so.
func (c *Caller) readAhead(ctx context.Context, t target, opened mirror.Entry) {
	s := &c.series
	prefix, digits, suffix := splitNumber(t.Name)
	number, err := strconv.ParseInt(digits, 10, 48)
	if err != nil || c.NoReadAhead || c.sharesStorage() || c.bounded() {
		return
	}
	if now := (pattern{t.Dir, prefix, suffix}); now != s.pattern || number-s.last != s.step || s.step == 0 {
		s.pattern, s.step, s.last, s.steps, s.asked = now, number-s.last, number, 0, 0
		return
	}
	s.last, s.steps, s.asked = number, s.steps+1, max(s.asked-1, 0)
	// The window grows with the evidence, and is filled by halves.
	window := min(s.steps, aheadFiles, aheadBytes/max(opened.Size, 1))
	if s.steps < stepsBeforeAhead || s.asked > window/2 || s.batches.Load() > 1 {
		return
	}
	width := 0
	if digits[0] == '0' {
		width = len(digits)
	}
	var next []mirror.Entry
	for room := int64(aheadBytes); s.asked < window; s.asked++ {
		e, published := c.space.Lookup(fmt.Sprintf("%s%0*d%s", prefix, width, number+(s.asked+1)*s.step, suffix))
		room -= e.Size
		if !published || room < 0 {
			break
		}
		if e.Kind == mirror.File && e.Flags&mirror.FromOrigin == 0 && t.Dir.File(e.Name).Record().Version == 0 {
			next = append(next, e)
		}
	}
	if len(next) > 0 {
		s.batches.Add(1)
		id := request.ID(ctx)
		c.inBackground(func(worker *Caller) {
			defer s.batches.Add(-1)
			ctx, end := request.New(worker.node.store.Background.Context(), id, worker.Timeout)
			defer end()
			worker.fetchAhead(ctx, t.Dir, next)
		})
	}
}

// fetchAhead leaves any failure for the program's own open to find.
func (c *Caller) fetchAhead(ctx context.Context, dir *store.Dir, entries []mirror.Entry) {
	if free, err := dir.FreeBytes(); err != nil || free < 4*aheadBytes {
		return
	}
	for len(entries) > 0 && ctx.Err() == nil {
		n := fetch.BundleSize(entries)
		if n > 0 {
			c.fetchBundle(ctx, dir, entries[:n])
		} else if t, ok := c.targetIn(dir, entries[0].Name); ok && t.Inspect(c.reader()).Presence == store.Absent && c.fetchFile(ctx, t, entries[0]) == nil {
			c.node.store.Metrics.FilesReadAhead.Add(1)
		}
		entries = entries[max(n, 1):]
		request.Advance(ctx)
	}
}

// targetIn fails for a name that lies in the program's other directory.
func (c *Caller) targetIn(dir *store.Dir, name string) (target, bool) {
	t, managed := c.target(dir.File(name).Path)
	return t, managed && t.Dir == dir
}

// fetchBundle fetches small files of one owner in one exchange, with leases.
func (c *Caller) fetchBundle(ctx context.Context, dir *store.Dir, entries []mirror.Entry) {
	var wanted []mirror.Entry
	var transfers []*store.Transfer
	for _, e := range entries {
		if t, ok := c.targetIn(dir, e.Name); !ok {
			continue
		} else if transfer, begun := t.BeginTransfer(e.Version); begun {
			wanted, transfers = append(wanted, e), append(transfers, transfer)
		}
	}
	if len(wanted) == 0 {
		return
	}
	asked := proc.Uptime()
	c.fetch.Bundle(ctx, wanted, func(i int, body []byte) {
		if c.installSmall(ctx, transfers[i], wanted[i], body) {
			c.node.store.TakeLease(wanted[i].Name, wanted[i].Version, asked)
			c.node.store.Metrics.FilesReadAhead.Add(1)
		}
	})
	// Ending them together wakes a program that has caught up only once.
	for _, transfer := range transfers {
		transfer.End(nil)
	}
}
