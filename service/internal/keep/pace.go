package keep

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"dyad/internal/retry"
	"dyad/service/internal/metrics"
)

const (
	// Work goes on once programs have been quiet for quietTime. After longestPause
	// one piece does in any case, so that it never stands still.
	quietTime    = 4 * time.Millisecond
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

	// pausing lets one piece through at a time, and guards seen.
	pausing *sync.Mutex
	seen    int64
}

func newPacer(counts *metrics.Metrics) pacer {
	return pacer{counts: counts, cores: semaphore.NewWeighted(int64(min(max(runtime.NumCPU()/4, 1), 8))), pausing: new(sync.Mutex)}
}

func (p *pacer) hurry() { p.hurryFrom.Store(new(time.Now())) }

func (p *pacer) hurried() bool {
	from := p.hurryFrom.Load()
	return from != nil && time.Since(*from) < hurryTime
}

// isBusy reports whether programs have published or fetched since it was last called.
func (p *pacer) isBusy() bool {
	c, before := p.counts, p.seen
	p.seen = c.FilesPublished.Load() + c.BytesSummed.Load() + c.FilesFetched.Load() + c.Requests.Load() + c.BytesEarly.Load() + c.BytesFromOrigin.Load()
	return p.seen != before || c.Transfers.Load() > 0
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
