package fetch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"dyad/internal/failure"
	"dyad/internal/mirror"
	"dyad/internal/peer"
	"dyad/internal/request"
	"dyad/internal/retry"
)

const (
	// maxDamaged is how often in a row one call takes bytes that fail their checksum.
	maxDamaged = 4
	// relayTime is how long a node that is passing a file on may have nothing new.
	relayTime = 5 * time.Second
	// smallRelayTime is the same for a small file, which costs its owner little.
	smallRelayTime = time.Second
	// stallNotice is how long an owner may fail before OnStall is called.
	stallNotice = 20 * time.Millisecond
)

// sources chooses the node from which the next bytes of one version come.
type sources struct {
	*Consumer
	entry    mirror.Entry
	current  string
	progress *request.Progress
	// began is not a mark of progress, or a call that starts over would never time out.
	began time.Time

	// block is the offset of the one block that is wanted, or -1.
	block int64
	// mayRedirect holds until the owner has answered once.
	mayRedirect bool
	failed      map[string]bool
	// damaged counts the tries that failed a checksum, and advanced says that
	// sound bytes have arrived since the last.
	damaged  int
	advanced atomic.Bool
	// ownerFailure is why the owner last failed, and ownerFailures how often it has.
	ownerFailure  error
	ownerFailures int
	backoff       retry.Backoff
	// confirmed says that the catalog has just named the version as the newest.
	confirmed bool
	// kept says that a rule covers the name. saved says that the current source is its
	// destination, and savedFailed that this has failed. older is where an older version is.
	kept, saved, savedFailed bool
	older                    string
}

func (c *Consumer) sourcesOf(e mirror.Entry, progress *request.Progress) *sources {
	return &sources{Consumer: c, began: time.Now(), entry: e, current: e.Owner, block: -1, progress: progress,
		backoff: retry.New(2*time.Millisecond, 400*time.Millisecond), kept: c.IsKept != nil && c.IsKept(c.Namespace, e.Name)}
}

func (s *sources) stalled() time.Duration { return min(time.Since(s.began), s.progress.Idle()) }

func (s *sources) atOwner() bool { return s.current == s.entry.Owner && !s.saved }

func (s *sources) flags() peer.Flags {
	switch {
	case s.saved:
		return peer.Saved
	case s.current != s.entry.Owner:
		return 0
	case s.mayRedirect:
		return peer.AsOwner | peer.MayRedirect | s.prefix()
	}
	return peer.AsOwner | s.prefix()
}

func (s *sources) received(bytes int64) {
	s.progress.Mark()
	s.advanced.Store(true)
	s.peer(s.current).sending.Mark()
	s.count(s.current, bytes)
}

// transfer runs work in one of the current source's slots.
func (s *sources) transfer(ctx context.Context, size int64, work func(context.Context, *peer.Route) error) error {
	state := s.peer(s.current)
	slots := state.small
	if size > largeFrom {
		slots = state.large
	} else if s.ownerFailures == 0 && s.current != s.entry.Owner {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, smallRelayTime)
		defer cancel()
	}
	select {
	case slots <- struct{}{}:
	default:
		if err := s.queue(ctx, state, slots); err != nil {
			return err
		}
	}
	defer func() { <-slots }()
	return s.Router.Use(ctx, s.current, s.Modes, size, func(route *peer.Route) error { return work(ctx, route) })
}

// queue waits for a slot. That counts as progress for as long as this same node
// is sending other files.
func (s *sources) queue(ctx context.Context, state *peerState, slots chan struct{}) error {
	defer s.progress.Merge(&state.sending)
	for ticks := time.Tick(request.Grace / 2); s.stalled() < GiveUpTime; s.progress.Merge(&state.sending) {
		select {
		case slots <- struct{}{}:
			return nil
		case <-ticks:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return errors.New("it does not answer earlier requests")
}

// run repeats try, from one source after another, until it succeeds.
func (s *sources) run(ctx context.Context, try func() error) error {
	defer request.Follow(ctx, s.progress)()
	for {
		err := errSilent
		if !s.atOwner() || !s.ownerIsSilent() {
			err = try()
		}
		refusal, _ := errors.AsType[peer.Refusal](err)
		redirected := refusal.Status == peer.Redirect && s.mayRedirect
		s.mayRedirect = s.mayRedirect && refusal.Status == peer.Working
		switch {
		case err == nil:
			return nil
		case redirected:
			s.current = string(refusal.Text)
		case refusal.Status == peer.Working:
			s.progress.Mark()
		default:
			if err = s.recover(ctx, err); err != nil {
				return err
			}
			s.Counters.Retries.Add(1)
		}
	}
}

// recover returns nil if another try may help.
func (s *sources) recover(ctx context.Context, err error) error {
	refusal, _ := errors.AsType[peer.Refusal](err)
	sink, cannotStore := errors.AsType[*peer.SinkError](err)
	_, noRoute := errors.AsType[peer.NoRouteError](err)
	fromOwner := s.atOwner()
	switch {
	case ctx.Err() != nil:
		return interrupted(ctx, s.current, s.withOlder(s.ownerFailure))
	case cannotStore:
		return failure.Disk("store it", sink.Err)
	case noRoute && fromOwner:
		return failure.New(unix.EPROTONOSUPPORT, "%w", err)
	case errors.Is(err, peer.ErrDamaged), refusal.Status == peer.Damaged:
		return s.recoverDamage(ctx)
	case refusal.Status == peer.Changing && fromOwner:
		return failure.ErrChanging
	case refusal.Status == peer.Denied && fromOwner:
		return failure.New(unix.EACCES, "its owner, node %s, may not read it: run chmod u+r there", s.entry.Owner)
	case refusal.Status == peer.Busy && s.stalled() < relayTime:
		return nil
	case !fromOwner:
		s.backToOwner()
		return nil
	}
	return s.recoverOwner(ctx, err, refusal.Status)
}

func (s *sources) backToOwner() {
	if s.failed == nil {
		s.failed = map[string]bool{}
	}
	s.failed[s.current] = s.failed[s.current] || !s.saved
	s.current, s.saved, s.savedFailed = s.entry.Owner, false, s.savedFailed || s.saved
}

var errSilent = errors.New("it does not answer")

// ownerIsSilent spares each kept file of a lost node the wait that the first has had.
// Once the others have been searched in vain, the owner is worth a try after all.
func (s *sources) ownerIsSilent() bool {
	return s.kept && s.Watch.Failing(s.entry.Owner) && (s.ownerFailures == 0 || s.Yield != nil)
}

func (s *sources) withOlder(cause error) error {
	if s.older == "" || cause == nil {
		return cause
	}
	return fmt.Errorf("%w; %s", cause, s.older)
}

// findElsewhere reports whether it has made a copy, a replica or else the destination the current source.
func (s *sources) findElsewhere(ctx context.Context) bool {
	req := s.Request(ctx, peer.Check, s.entry)
	if s.block >= 0 {
		req.Flags, req.Offset = peer.OneBlock, s.block
	}
	holder, older := s.Router.FindCopy(ctx, req, func(node string) bool {
		return node == s.entry.Owner || s.failed[node] || s.kept && s.Watch.Failing(node)
	})
	if holder == "" && s.kept && !s.savedFailed {
		answer, err := s.check(ctx, s.Router.Node, s.entry, peer.Saved)
		if s.saved = err == nil && answer.Status == peer.OK; s.saved {
			holder = s.Router.Node
		}
		older = cmp.Or(string(answer.Text), older)
	}
	s.current, s.older = cmp.Or(holder, s.current), cmp.Or(older, s.older)
	return holder != ""
}

func (s *sources) recoverDamage(ctx context.Context) error {
	// The bytes are not damaged if a writer changed the file during the transfer.
	if s.AskOwner(ctx, s.entry) != Current {
		if err := s.checkNewest(ctx); err != nil {
			return err
		}
		if s.AskOwner(ctx, s.entry) == Changing {
			return failure.ErrChanging
		}
	}
	s.Counters.ChecksumFailures.Add(1)
	s.Log.Warn().Uint64("request", request.ID(ctx)).Str("name", s.entry.Name).Str("peer", s.current).Msg("bytes arrived damaged; fetching them again")
	if s.advanced.Swap(false) {
		s.damaged = 0
	}
	s.damaged++
	if s.damaged >= maxDamaged {
		return failure.New(unix.EIO, "its bytes failed their checksum %d times, last from node %s: check that node and the network, and publish it again",
			s.damaged, s.current)
	}
	s.backToOwner()
	return nil
}

// checkNewest returns ErrOutdated if the catalog has something newer. A catalog
// that is out of reach is tried again with the next failure.
func (s *sources) checkNewest(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, checkTime)
	defer cancel()
	s.confirmed = s.Catalog.Sync(ctx) == nil
	if now, _ := s.Catalog.Lookup(s.entry.Name); now.Version != s.entry.Version || now.Owner != s.entry.Owner {
		return failure.ErrOutdated
	}
	return nil
}

// recoverOwner is for an owner that is out of reach, or lacks the version.
func (s *sources) recoverOwner(ctx context.Context, cause error, status peer.Status) error {
	if err := s.checkNewest(ctx); err != nil {
		return err
	}
	s.ownerFailure = cause
	s.ownerFailures++
	reloadable := s.entry.Flags&mirror.FromOrigin != 0 && s.HasOrigin
	if reloadable && status == peer.Missing {
		return ErrLost
	}
	if s.kept && peer.LinkFailed(cause) && s.entry.Owner != s.Router.Node {
		s.Watch.Lost(s.entry.Owner)
	}
	// The first failure is mostly a newer version on its way to the catalog.
	searched := s.confirmed && (s.ownerFailures > 1 || errors.Is(cause, errSilent))
	if searched && s.findElsewhere(ctx) {
		return nil
	}
	switch stalled := s.stalled(); {
	case reloadable && stalled > StallTime:
		return ErrLost
	case stalled > GiveUpTime, s.Yield != nil && searched:
		return failure.New(unix.EIO, "%w: start that service again, or produce the file again",
			s.withOlder(fmt.Errorf("cannot get it from its owner, node %s (%w), and %w", s.entry.Owner, cause, ErrNoCopy)))
	case stalled > stallNotice && s.ownerFailures > 1 && s.OnStall != nil:
		s.OnStall()
	}
	if s.backoff.Pause(ctx) != nil {
		return interrupted(ctx, s.entry.Owner, s.withOlder(cause))
	}
	return nil
}
