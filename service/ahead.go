package service

import (
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"dyad/internal/mirror"
	"dyad/internal/peer"
)

const (
	// runBeforeAhead is how many steps of a series a program takes before the
	// next are fetched for it.
	runBeforeAhead = 3
	aheadFiles     = 4 * peer.MaxBundle
	aheadBytes     = 64 << 20
)

// series is a name with its last number taken out, as in frame_0041.dat.
type series struct {
	store          *store
	prefix, suffix string
}

// walk follows a program that opens the members of a series in even steps.
type walk struct {
	series
	last, step int64
	run        int64
	// asked is how many steps past last have been set going.
	asked  int64
	flying atomic.Int32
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
func (c call) readAhead(t target, opened mirror.Entry) {
	w := &c.session.walk
	prefix, digits, suffix := splitNumber(t.name)
	number, err := strconv.ParseInt(digits, 10, 48)
	if err != nil || c.NoReadAhead || c.sharesStorage() || c.svc.cache.capacity.Load() > 0 {
		return
	}
	if now := (series{t.store, prefix, suffix}); now != w.series || number-w.last != w.step || w.step == 0 {
		w.series, w.step, w.last, w.run, w.asked = now, number-w.last, number, 0, 0
		return
	}
	w.last, w.run, w.asked = number, w.run+1, max(w.asked-1, 0)
	// The window grows with the evidence, and is filled by halves.
	window := min(w.run, aheadFiles, aheadBytes/max(opened.Size, 1))
	if w.run < runBeforeAhead || w.asked > window/2 || w.flying.Load() > 1 {
		return
	}
	width := 0
	if digits[0] == '0' {
		width = len(digits)
	}
	var next []mirror.Entry
	for room := int64(aheadBytes); w.asked < window; w.asked++ {
		e, published := c.space.Lookup(fmt.Sprintf("%s%0*d%s", prefix, width, number+(w.asked+1)*w.step, suffix))
		if room -= e.Size; !published || room < 0 {
			break
		}
		if e.Kind == mirror.File && e.Flags&mirror.FromOrigin == 0 && t.store.Get(e.Name).Version == 0 {
			next = append(next, e)
		}
	}
	if len(next) > 0 {
		w.flying.Add(1)
		c.svc.spawn(func() {
			defer w.flying.Add(-1)
			call{program: c.program}.fetchAhead(t.store, next)
		})
	}
}

// fetchAhead leaves any failure for the program's own open to find.
func (c call) fetchAhead(st *store, entries []mirror.Entry) {
	var fs unix.Statfs_t
	if unix.Statfs(st.Root, &fs) != nil || int64(fs.Bavail)*fs.Bsize < 4*aheadBytes {
		return
	}
	for len(entries) > 0 && c.svc.ctx.Err() == nil {
		n := c.bundleSize(entries)
		if n > 0 {
			c.fetchBundle(st, entries[:n])
		} else if t, _ := c.target(st.path(entries[0].Name)); t.store == st && c.inspect(t).presence == vacant {
			_ = c.fetch(t, entries[0])
		}
		entries = entries[max(n, 1):]
	}
}
