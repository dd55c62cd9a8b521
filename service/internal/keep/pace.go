package keep

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"dyad/internal/checksum"
	"dyad/internal/retry"
	"dyad/service/internal/metrics"
)

const (
	// Work goes on once programs have been quiet for quietTime. Closing a large file takes every core, and
	// the next is mostly being written meanwhile, so that counts for longer.
	quietTime      = 4 * time.Millisecond
	quietAfterSums = 50 * time.Millisecond
	// After longestPause one piece moves in any case, so that work never stands still.
	longestPause = 20 * time.Millisecond
	// hurryTime is how long a wait's last question holds.
	hurryTime = 2500 * time.Millisecond
)

// pacer has the Keeper give way to programs. It tells by counters, so that they pay nothing for it.
type pacer struct {
	counts *metrics.Metrics
	// cores bounds the copies that read and write at once.
	cores     *semaphore.Weighted
	hurryFrom atomic.Pointer[time.Time]

	// pausing lets one piece through at a time, and guards the rest: the counters as last seen, and the end of the quiet that is due.
	pausing      *sync.Mutex
	seen, summed int64
	quietAt      time.Time
}

func newPacer(counts *metrics.Metrics) pacer {
	return pacer{counts: counts, cores: semaphore.NewWeighted(int64(min(max(runtime.NumCPU()/4, 1), 8))), pausing: new(sync.Mutex)}
}

func (p *pacer) hurry() { p.hurryFrom.Store(new(time.Now())) }

func (p *pacer) hurried() bool {
	from := p.hurryFrom.Load()
	return from != nil && time.Since(*from) < hurryTime
}

// isBusy reports whether programs have just published or fetched.
func (p *pacer) isBusy() bool {
	c, seen, summed := p.counts, p.seen, p.summed
	p.summed = c.BytesSummed.Load()
	p.seen = p.summed + c.FilesPublished.Load() + c.FilesFetched.Load() + c.Requests.Load() + c.BytesEarly.Load() + c.BytesFromOrigin.Load()
	if p.summed-summed > checksum.Block {
		p.quietAt = time.Now().Add(quietAfterSums)
	}
	return p.seen != seen || c.Transfers.Load() > 0 || time.Now().Before(p.quietAt)
}

func (p *pacer) yield(ctx context.Context) {
	if p.hurried() {
		return
	}
	p.pausing.Lock()
	defer p.pausing.Unlock()
	for paused := time.Duration(0); paused < longestPause && !p.hurried() && p.isBusy(); paused += quietTime {
		if retry.Sleep(ctx, quietTime) != nil {
			return
		}
	}
}

// turn is one copy's use of a core. The zero turn has none.
type turn struct {
	*pacer
	held bool
}

// next waits until the copy may move another piece.
func (t *turn) next(ctx context.Context) {
	t.end()
	t.yield(ctx)
	t.held = !t.hurried() && t.cores.Acquire(ctx, 1) == nil
}

func (t *turn) end() {
	if t.held {
		t.cores.Release(1)
		t.held = false
	}
}
