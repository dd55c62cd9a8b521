package leader

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"dyad/internal/proc"
	"dyad/internal/retry"
)

const (
	renewEvery = 250 * time.Millisecond
	leaseTime  = 1400 * time.Millisecond
	// outwaitTime is leaseTime with a margin for clocks that run apart.
	outwaitTime = 1500 * time.Millisecond
)

// lease says until when no other node can have begun to answer.
type lease struct {
	until atomic.Int64 // an Uptime

	mu      sync.Mutex
	renewed chan struct{}
	// failure is that of the last attempt.
	failure error
}

// lead renews the lease for as long as the term lasts.
func (l *leader) lead() {
	defer l.close()
	log := l.node.config.Log
	log.Info().Uint64("term", l.Number).Msg("this node leads the catalog")
	if l.Waits && retry.Sleep(l.ctx, outwaitTime) != nil {
		return
	}
	time.AfterFunc(offersKept, l.offers.close)
	for {
		asked := proc.Uptime()
		deposed, err := l.node.record.Deposed(l.ctx, l.Term)
		if deposed {
			log.Warn().Msg("another node has taken over the catalog")
			return
		}
		l.lease.renew(asked+leaseTime, err)
		if retry.Sleep(l.ctx, renewEvery) != nil {
			return
		}
	}
}

func (x *lease) renew(until time.Duration, err error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.failure = err; err == nil {
		x.until.Store(int64(until))
	}
	close(x.renewed)
	x.renewed = make(chan struct{})
}

// confirm returns once it is sure that this node led when it was called.
func (l *leader) confirm(ctx context.Context) error {
	x, now := &l.lease, int64(proc.Uptime())
	for x.until.Load() < now {
		x.mu.Lock()
		renewed, valid, failure := x.renewed, x.until.Load() >= now, x.failure
		x.mu.Unlock()
		if valid {
			break
		} else if failure != nil {
			return fmt.Errorf("it cannot confirm that it still leads: %w", failure)
		}
		select {
		case <-renewed:
		case <-l.ctx.Done():
			return errDeposed
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
