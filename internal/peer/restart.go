package peer

import (
	"context"
	"sync/atomic"
	"time"

	"dyad/internal/retry"
)

// A call to an earlier run of a peer may get neither an answer nor an error: Margo,
// and UCX in shared memory, wait for the whole timeout. Reading the peer's card
// before each call would load the roster. So the Router reads it only while the
// peer is silent, and a new card then ends the calls to the old addresses.
const (
	// firstCheck is how long a peer may be silent before its card is read again.
	firstCheck = 100 * time.Millisecond
	// longestCheck is the pause between checks on a peer that stays silent.
	longestCheck = time.Second
)

// activity is what the calls to one peer report, without locking or allocating.
type activity struct {
	inFlight atomic.Int32
	// Since the last check: bytes have arrived; a call has ended without any.
	answered, unanswered atomic.Bool
	// watched says that a check is scheduled or running.
	watched atomic.Bool
}

// callBegins, callEnds and heard do nothing on a nil peer.
func (k *knownPeer) callBegins() {
	if k != nil {
		k.inFlight.Add(1)
		k.scheduleCheck()
	}
}

func (k *knownPeer) callEnds(answered bool) {
	if k == nil {
		return
	}
	if !answered {
		k.unanswered.Store(true)
		k.scheduleCheck()
	}
	k.inFlight.Add(-1)
}

func (k *knownPeer) heard() {
	if k != nil && !k.answered.Load() {
		k.answered.Store(true)
	}
}

func (k *knownPeer) scheduleCheck() {
	if !k.watched.Load() && k.watched.CompareAndSwap(false, true) {
		k.timer.Reset(firstCheck)
	}
}

// waiting reports whether any call is, or has been left, without an answer.
func (k *knownPeer) waiting() bool { return k.inFlight.Load() > 0 || k.unanswered.Load() }

// checkWhileSilent reads a peer's card for as long as calls to it get nothing.
func (r *Router) checkWhileSilent(k *knownPeer) {
	pauses := retry.New(firstCheck, longestCheck)
	for !k.answered.Swap(false) && k.waiting() {
		k.unanswered.Store(false)
		ctx, cancel := context.WithTimeout(r.ctx, r.Transport.Patience())
		_, _ = r.refresh(ctx, k.node)
		cancel()
		// A call may have begun on the old card just after that was replaced.
		r.mu.Lock()
		if now := r.peers[k.node]; now != k && k.inFlight.Load() > 0 {
			r.forgetAddresses(k, now)
		}
		r.mu.Unlock()
		if pauses.Pause(r.ctx) != nil {
			return
		}
	}
	k.unanswered.Store(false)
	k.watched.Store(false)
	if k.inFlight.Load() > 0 {
		k.scheduleCheck()
	}
}
