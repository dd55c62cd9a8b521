package node

// A stream gives a reader the bytes of a file as they are written. They come
// unchecked, and are summed on their way. Only when the catalog has a version with
// exactly those bytes does the stream end well, so however the writer rewrote,
// renamed or died, a clean end means that the reader has had a whole version.

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"dyad/client/fetch"
	"dyad/internal/checksum"
	"dyad/internal/failure"
	"dyad/internal/local"
	"dyad/internal/mirror"
	"dyad/internal/peer"
	"dyad/internal/request"
	"dyad/internal/retry"
	"dyad/internal/trace"
	"dyad/service/internal/store"
)

var (
	errRewritten = failure.New(unix.ESTALE, "its writer changed bytes that the stream had already delivered: read it again, once it is published")
	errVanished  = failure.New(unix.ESTALE, "it was removed, renamed or begun anew while it was being streamed: read it again, once it is published")
)

// openStream is Open for a name that is to be read as it is written.
func (c *Caller) openStream(ctx context.Context, t target, q query) (local.Outcome, *os.File, error) {
	q.streams, q.insists = true, true
	c.pinned.Set(t.File, c.Capacity)
	f, err := c.resolve(ctx, t, q)
	if err != nil {
		return 0, nil, err
	} else if f.draft != nil && !f.linked {
		return c.startStream(ctx, &stream{file: t, draft: f.draft}, c.Runs)
	}
	outcome, err := c.openFound(ctx, t, local.Read, &f)
	return outcome, nil, err
}

// Follow returns a stream of a file, even of one that is published. With
// local.Append it goes on through later appends, until its directory is sealed.
func (c *Caller) Follow(ctx context.Context, path string, flags local.Flags) (local.Outcome, *os.File, error) {
	t, err := c.mustManage(path)
	if err != nil {
		return 0, nil, err
	}
	t, f, err := c.follow(ctx, t, query{need: needSource, waits: !flags.Has(local.NoWait), insists: true, streams: true})
	switch {
	case err != nil:
		return 0, nil, err
	case f.draft != nil || f.published || f.HasDraft || f.Presence == store.Own:
		return c.startStream(ctx, &stream{file: t, draft: f.draft, untilSealed: flags.Has(local.Append)}, nil)
	case f.absent:
		return 0, nil, failure.ErrAbsent
	case f.Stamp.IsDir() || c.space.IsDir(t.Name):
		return 0, nil, failure.Plain(unix.EISDIR)
	}
	return 0, nil, failure.New(unix.EINVAL, "it is neither published nor being written under DYAD: run `dyad publish`, or read it as it is")
}

// attachOrWait turns a wait into a stream, if a node is writing the file from start to end.
func (c *Caller) attachOrWait(ctx context.Context, t target, why *blocked) (*fetch.Draft, error) {
	draft, err := c.attach(ctx, t, 0)
	if draft != nil {
		return draft, nil
	}
	// Nothing announces that a writer's open has gone through.
	why.polled = why.polled || err != nil
	return nil, why
}

// attach finds the draft that continues the first offset bytes of a file. Without
// one, it returns the last node's error, or nil if no node is known to write it.
func (c *Caller) attach(ctx context.Context, t target, offset int64) (_ *fetch.Draft, err error) {
	writers := c.space.Writers(t.Name)
	if t.BeingWritten() {
		writers = []string{c.node.store.Node}
	}
	for _, node := range writers {
		var draft fetch.Draft
		if draft, err = c.fetch.Attach(ctx, node, t.Name, offset); err == nil {
			return &draft, nil
		}
	}
	return nil, err
}

// stream is the service's side of one reader's stream.
type stream struct {
	*Caller
	file        target
	untilSealed bool
	out         *pipe
	// draft is where the bytes come from now, if anywhere.
	draft *fetch.Draft
	// sum covers what has been delivered, and version is the last that this was found to be.
	sum     checksum.Stream
	version uint64
	ended   bool
}

func (c *Caller) startStream(ctx context.Context, s *stream, runs []string) (local.Outcome, *os.File, error) {
	out, readerEnd, err := c.node.streams.open(s.file.Path, runs)
	if err != nil {
		return 0, nil, err
	}
	s.out = out
	if !c.inAdvance(ctx, func(ctx context.Context, worker *Caller) {
		s.Caller, worker.fetch.Prefix, worker.fetch.HasOrigin = worker, true, false
		if err := out.serve(ctx, s.run); err != nil {
			worker.node.store.Log.Warn().Uint64("request", request.ID(ctx)).Int("pid", worker.pid).Msg(err.Error())
		}
	}) {
		_ = out.serve(ctx, func(context.Context) error { return failure.ErrStopped })
	}
	return local.Stream, readerEnd, nil
}

func (s *stream) run(ctx context.Context) error {
	for refreshed := false; !s.ended; refreshed = true {
		if s.draft != nil {
			if err := s.tail(ctx); err != nil {
				return err
			}
			refreshed = false
		}
		if !refreshed {
			if err := s.commitAndRefresh(ctx); err != nil {
				return err
			}
		}
		if err := s.await(ctx, s.file, true, func() error { return s.advance(ctx) }); err != nil {
			return err
		}
	}
	return nil
}

// tail delivers the bytes of the draft until that has ended, in a way that the catalog then tells.
func (s *stream) tail(ctx context.Context) error {
	draft, heard, backoff := *s.draft, time.Now(), retry.New(2*time.Millisecond, 400*time.Millisecond)
	draft.Consumer, s.draft = &s.fetch, nil
	before, _ := s.space.Lookup(s.file.Name)
	for {
		began := time.Now()
		bytes, err := draft.Read(ctx, s.sum.At)
		if len(bytes) > 0 {
			s.record(trace.Event{Kind: trace.Transfer, Name: s.file.Name, Peer: draft.Node, Size: int64(len(bytes)), Note: "as a stream"}, began)
		}
		refusal, _ := errors.AsType[peer.Refusal](err)
		switch {
		case err == nil:
			heard = time.Now()
			s.sum.Add(bytes)
			if err := s.out.deliver(ctx, bytes); err != nil {
				return err
			}
			continue
		case ctx.Err() != nil:
			return failure.Interrupted(ctx, "its writer on node "+draft.Node+" adds nothing")
		case refusal.Status == peer.Missing, refusal.Status == peer.Busy:
			return nil
		case refusal.Status == peer.Changing:
			return errRewritten
		case refusal.Status == peer.Broken:
			return writerFailure(draft.Node, refusal)
		}
		if now, _ := s.space.Lookup(s.file.Name); now.Version != before.Version {
			return nil
		} else if time.Since(heard) > fetch.GiveUpTime {
			return failure.New(unix.EIO, "cannot get it from node %s, where it is being written (%w): start that service again, and read it again", draft.Node, err)
		}
		_ = backoff.Pause(ctx)
	}
}

func writerFailure(node string, why peer.Refusal) error {
	return failure.New(unix.EIO, "its stream is incomplete, since on node %s %s: write it again, and read it again", node, why.Text)
}

// advance takes one step from what the mirror shows: it delivers the rest of a
// new version, finds the next draft, ends the stream, or is blocked.
func (s *stream) advance(ctx context.Context) error {
	// The seal is looked at first, so that every version from before it is seen.
	outcome := s.space.Outcome(s.file.Name)
	e, published := s.space.Lookup(s.file.Name)
	if published && e.Version != s.version {
		switch err := s.catchUp(ctx, e); {
		case err == nil:
			s.version, s.ended = e.Version, !s.untilSealed
			return nil
		case errors.Is(err, failure.ErrOutdated):
			return nil
		case !errors.Is(err, failure.ErrChanging):
			return err
		}
	} else if !published && (s.sum.At > 0 || s.version != 0) {
		return errVanished
	}
	draft, err := s.attach(ctx, s.file, s.sum.At)
	switch refusal, _ := errors.AsType[peer.Refusal](err); {
	case draft != nil:
		s.draft = draft
	case refusal.Status == peer.Broken:
		return writerFailure(cmp.Or(e.Owner, s.node.store.Node), refusal)
	case outcome.Failure != "":
		return taskFailure(outcome)
	case !published && refusal.Status != peer.Busy:
		// Its draft may have been published just now.
		err := s.commitAndRefresh(ctx)
		if _, published = s.space.Lookup(s.file.Name); !published {
			return cmp.Or(err, errVanished)
		}
	case outcome.Sealed && published && e.Version == s.version && refusal.Status != peer.Busy:
		s.ended = true
	default:
		return &blocked{reason: "nothing more is appended to it, and its directory is not sealed", polled: true}
	}
	return nil
}

// catchUp delivers the rest of a version, if that starts with what has been delivered.
func (s *stream) catchUp(ctx context.Context, e mirror.Entry) error {
	switch {
	case e.Kind != mirror.File:
		return errVanished
	case e.Size < s.sum.At:
		return errRewritten
	case e.Size == s.sum.At && e.Flags&mirror.Summed != 0 && s.sum.List().HasSum(e.Sum):
		return nil
	}
	ranges := s.fetch.Ranges(e)
	if here := s.file.Inspect(store.Reader{}); here.Has(e) {
		ranges.StartAt(s.node.store.Node)
	}
	list, err := ranges.Sums(ctx)
	if err != nil {
		return err
	} else if !list.Whole(s.sum.At).Equal(s.sum.Whole()) {
		return errRewritten
	}
	buffer := make([]byte, min(e.Size-s.sum.At, checksum.Block))
	// The first turn also checks a block that has been delivered in part.
	for more := s.sum.At < e.Size || s.sum.At%checksum.Block != 0; more; more = s.sum.At < e.Size {
		rest := buffer[:min(e.Size-s.sum.At, checksum.Block-s.sum.At%checksum.Block)]
		if _, stored := list.Find(s.sum.At / checksum.Block); !stored {
			clear(rest)
		} else if err := ranges.ReadAt(ctx, rest, s.sum.At); err != nil {
			return err
		}
		if s.sum.Add(rest); !list.Has(s.sum.Last()) {
			return errRewritten
		} else if err := s.out.deliver(ctx, rest); err != nil {
			return err
		}
	}
	return nil
}
