package leader

// This file has what the leader does for a log in the background: reading it
// from the Record, committing it, and replacing its start by a snapshot.

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"dyad/internal/journal"
	"dyad/internal/retry"
)

const (
	// commitEvery lets batches gather for one commit.
	commitEvery = 100 * time.Millisecond
	// closeTime bounds the last commit.
	closeTime = time.Second
	// A log is quiet after quietTime without an append, and closes after idleTime without a request.
	quietTime = 2 * time.Second
	idleTime  = time.Minute

	// compactFrom is the size of the shortest tail that is worth a snapshot.
	compactFrom = 256 << 10
	// snapshotAge is how old a snapshot is before readers get it. A mirror needs
	// the entries of the last half second themselves, to know who must hear of them.
	snapshotAge = time.Second
	// catchUpTime is how much longer the frames before a snapshot stay, for readers that lag.
	catchUpTime = 2 * time.Second
	// failurePause follows a snapshot that could not be made or stored.
	failurePause = 30 * time.Second
)

// run opens the log once the previous one of its namespace has closed, and keeps it until it ends.
func (g *log) run(previous *log, create bool) {
	defer close(g.done)
	defer g.leader.forget(g)
	if previous != nil {
		previous.end()
		<-previous.done
	}
	if g.failure = g.load(create); g.failure != nil {
		if g.ctx.Err() != nil {
			g.failure = errClosed
		}
		g.end()
	}
	g.missing.Store(g.store == nil)
	close(g.opened)
	g.keep()
	if g.store != nil {
		ctx, cancel := context.WithTimeout(context.Background(), closeTime)
		defer cancel()
		g.store.Close(ctx, g.uncommitted())
	}
}

func (g *log) load(create bool) error {
	l := g.leader
	if err := l.confirm(g.ctx); err != nil {
		return err
	}
	store, c, err := l.node.record.Open(g.ctx, l.Term, g.namespace, create, g.end)
	if store == nil {
		return err
	}
	g.store, g.epoch, g.lineage, g.behind = store, c.Epoch, c.Lineage, c.Behind
	g.snapshot, g.first, g.frames = newSnapshot(c.Snapshot, c.Base), c.Base, c.Tail
	g.committed = g.last()
	for batch := range journal.Records(l.offers.take(g.namespace, c.CutFrom, g.last())) {
		if _, err := g.append(batch); err != nil {
			return err
		}
	}
	return nil
}

func (g *log) keep() {
	var compactions sync.WaitGroup
	defer compactions.Wait()
	defer g.end()
	compacting := make(chan struct{}, 1)
	for lastUsed := time.Now(); time.Since(lastUsed) < idleTime; {
		quiet := false
		select {
		case <-g.ctx.Done():
			return
		case <-time.After(quietTime):
			quiet = true
		case <-g.dirty:
			if retry.Sleep(g.ctx, commitEvery) != nil || g.commit() != nil {
				return
			}
		}
		if g.used.Swap(false) {
			lastUsed = time.Now()
		}
		if len(compacting) == 0 && g.isDue(quiet) {
			compacting <- struct{}{}
			compactions.Go(func() {
				defer func() { <-compacting }()
				if err := g.compact(); err != nil && g.ctx.Err() == nil {
					g.warn(err, "cannot shorten the catalog's log")
					_ = retry.Sleep(g.ctx, failurePause)
				}
			})
		}
	}
}

func (g *log) warn(err error, what string) {
	g.leader.node.config.Log.Warn().Err(err).Str("namespace", g.namespace).Msg(what)
}

func (g *log) uncommitted() []byte {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.between(g.committed, g.last())
}

// commit need not retry: a log that fails is opened anew, from all that it has written.
func (g *log) commit() error {
	g.storing.Lock()
	defer g.storing.Unlock()
	frames := g.uncommitted()
	if len(frames) == 0 {
		return nil
	}
	if err := g.store.Commit(g.ctx, frames); err != nil {
		if g.ctx.Err() == nil {
			g.warn(err, "cannot commit the catalog's log; opening it anew")
		}
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.committed += uint64(len(frames))
	return nil
}

// isDue lets the tail grow as large as the snapshot, so that each batch bears a
// bounded share of the work. A quiet log is also checked for names that have gone.
func (g *log) isDue(quiet bool) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	limit := len(g.snapshot.frames)
	if quiet {
		limit /= 4
	}
	host := g.leader.node.host.Load()
	return host != nil && host.Compact != nil && g.committed-g.snapshot.base > uint64(max(limit, compactFrom))
}

func (g *log) compact() error {
	g.mu.Lock()
	old, base := g.snapshot.frames, g.committed
	tail := g.between(g.snapshot.base, base)
	g.mu.Unlock()
	aged := time.After(snapshotAge)
	parts, err := g.leader.node.host.Load().Compact(g.ctx, func(yield func([]byte) bool) {
		for _, frames := range [][]byte{old, tail} {
			for batch := range journal.Records(frames) {
				if !yield(batch) {
					return
				}
			}
		}
	})
	if err != nil {
		return err
	} else if len(parts) == 0 || len(parts) >= maxParts || slices.ContainsFunc(parts, func(part []byte) bool { return len(part) > journal.MaxRecord }) {
		return errors.New("its snapshot is too large")
	}
	var frames []byte
	for _, part := range parts {
		frames = journal.Append(frames, part)
	}
	select {
	case <-aged:
	case <-g.ctx.Done():
		return g.ctx.Err()
	}
	if err := g.install(newSnapshot(frames, base)); err != nil {
		return err
	}
	err = retry.Sleep(g.ctx, catchUpTime)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.frames, g.first = slices.Clone(g.between(base, g.last())), base
	return err
}

// install stores a snapshot first, so that no two leaders give out different ones for one position.
func (g *log) install(s snapshot) error {
	g.storing.Lock()
	defer g.storing.Unlock()
	g.mu.Lock()
	tail := g.between(s.base, g.committed)
	g.mu.Unlock()
	if err := g.store.Rewrite(g.ctx, s.frames, s.base, tail); err != nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.snapshot = s
	return nil
}
