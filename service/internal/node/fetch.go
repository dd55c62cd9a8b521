package node

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"dyad/client/fetch"
	"dyad/internal/checksum"
	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/mirror"
	"dyad/internal/request"
	"dyad/service/internal/store"
)

// stallNotice is how long a transfer may stand still before a signal can end
// the calls that wait for it.
const stallNotice = time.Second

// fetchFile puts a verified copy of a version under its name.
func (c *Caller) fetchFile(ctx context.Context, t target, e mirror.Entry) error {
	transfer, begun := t.BeginTransfer(e.Version)
	if !begun {
		return c.join(ctx, transfer, e.Version)
	}
	err := c.fetchInto(ctx, transfer, e)
	// Those who have joined take over only the errors that would recur whatever
	// their own settings. They retry after this program's timeout, say.
	if errors.Is(err, failure.ErrChanging) || errors.Is(err, unix.EIO) && e.Flags&mirror.FromOrigin == 0 {
		transfer.End(err)
	} else {
		transfer.End(nil)
	}
	if errors.Is(err, fetch.ErrLost) {
		return c.loadFromOrigin(ctx, t, e.Version)
	}
	return err
}

func (c *Caller) fetchInto(ctx context.Context, transfer *store.Transfer, e mirror.Entry) error {
	// Another transfer may have ended since the caller looked.
	if transfer.Record().Version == e.Version {
		if here := transfer.Inspect(c.reader()); here.Has(e) {
			return failure.ErrOutdated
		}
	}
	counts, began := c.node.store.Metrics, time.Now()
	counts.Transfers.Add(1)
	defer counts.Transfers.Add(-1)
	if e.Size > checksum.Block {
		var stop func()
		ctx, stop = c.whileWanted(ctx, &transfer.Wanted)
		defer stop()
	}
	file := c.fetch.File(e, &transfer.Progress)
	transfer.Relay(file)
	list, err := file.Sums(ctx)
	if err != nil {
		return err
	} else if list.Size > 0 && e.Flags&mirror.Summed != 0 {
		transfer.TakeEarly()
		if e.Size <= c.room() {
			transfer.TakePartial()
		}
	}
	err = transfer.WithRoom(e.Size, c.Capacity, func() error {
		stage, err := transfer.Stage(ctx, e)
		if err != nil {
			return err
		}
		defer stage.Close()
		if err := stage.Fill(ctx, c.reader(), file, list); err != nil {
			return err
		}
		return stage.Install(ctx, c.reader())
	})
	if err == nil {
		counts.FilesFetched.Add(1)
		counts.FetchTime.Observe(time.Since(began).Seconds())
	}
	c.recordTransfer(e, file.Source(), e.Size, began, err)
	return err
}

// whileWanted ends long work soon after the program has gone, unless others mark that they want it.
func (c *Caller) whileWanted(ctx context.Context, others *request.Progress) (context.Context, func()) {
	return request.WhileWanted(ctx, func() bool { return !c.gone() || others.Idle() < request.Linger }, failure.ErrGaveUp)
}

// join waits for another call's transfer, and then has the caller look again.
func (c *Caller) join(ctx context.Context, transfer *store.Transfer, version uint64) error {
	defer request.Follow(ctx, &transfer.Progress)()
	for announced := c.conn == nil; ; {
		transfer.Wanted.Mark()
		select {
		case <-transfer.Done():
			if transfer.Version == version && transfer.Err() != nil {
				return transfer.Err()
			}
			return failure.ErrOutdated
		case <-ctx.Done():
			return failure.Interrupted(ctx, "its fetch makes no progress")
		case <-time.After(request.AskEvery):
		}
		if c.gone() {
			return failure.ErrGaveUp
		} else if !announced && transfer.Progress.Idle() >= stallNotice {
			announced = true
			_ = c.conn.Waiting()
		}
	}
}

// installSmall installs a file that has come in one reply, where there is none yet.
func (c *Caller) installSmall(ctx context.Context, transfer *store.Transfer, e mirror.Entry, body []byte) bool {
	err := transfer.WithRoom(e.Size, c.Capacity, func() error {
		stage, err := transfer.Stage(ctx, e)
		if err != nil {
			return err
		}
		defer stage.Close()
		if err := stage.WriteAt(body, 0); err != nil {
			return err
		}
		return stage.InstallIfAbsent()
	})
	if err == nil {
		c.node.store.Metrics.FilesFetched.Add(1)
	}
	return err == nil
}

// bring fetches one file, following links, and keeps it from eviction.
func (c *Caller) bring(ctx context.Context, t target, q query) (target, found, error) {
	c.pinned.Set(t.File, c.Capacity)
	t, f, err := c.follow(ctx, t, q)
	if err == nil && f.absent {
		return t, f, failure.ErrAbsent
	}
	if err == nil && !f.remote {
		if _, err := disk.Stat(t.Path); err != nil {
			return t, f, failure.Plain(err)
		}
		if q.need == needBytes {
			c.readAhead(ctx, t, &f)
		}
	}
	return t, f, err
}
