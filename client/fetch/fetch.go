// Package fetch is the consumer's side of a transfer. It gets the bytes of one
// version from whichever node can give them, and checks them. A node's service
// fetches with it, and package client reads ranges with it; programs use client.
//
// The first source is the version's owner, or the node that the owner names. It
// gives the sums of the version's blocks, and then those blocks that are neither
// holes nor here already. A source that fails is replaced by the owner, and an
// owner that fails by any node with a copy. Blocks that have arrived are kept.
// Between attempts the catalog is asked whether the version is still the newest.
//
// A file that is still being written has no version and no sums. draft.go gets
// its bytes unchecked, and the caller compares them once it is published.
package fetch

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"dyad/internal/failure"
	"dyad/internal/mirror"
	"dyad/internal/peer"
	"dyad/internal/request"
	"dyad/internal/settings"
)

const (
	// StallTime is how long a transport waits for a peer that makes no progress.
	StallTime = 5 * time.Second
	// GiveUpTime is how long a call goes on trying without progress. With a
	// last stall, its error comes within 30 s.
	GiveUpTime = 20 * time.Second
	// checkTime is how long an owner gets before the catalog is asked instead.
	checkTime = time.Second

	// Fetches from one node at once. Each size has slots of its own, so that
	// neither large files nor a frozen peer hold up other fetches.
	smallSlots = 64
	largeSlots = 8
	largeFrom  = 1 << 20
)

// ErrLost means that no node has a version that the origin can supply again.
var ErrLost = errors.New("no node has it")

// ErrNoCopy is part of the error of a fetch whose owner has failed.
var ErrNoCopy = errors.New("no other node has a copy")

// Counters count a node's fetching.
type Counters struct{ Bytes, Summed, Retries, ChecksumFailures atomic.Int64 }

// Fetcher holds what the fetches of one node share.
type Fetcher struct {
	Router   *peer.Router
	Counters *Counters
	// NoChecksum leaves whole files unchecked.
	NoChecksum bool
	Log        zerolog.Logger
	// IsKept reports whether a rule of `dyad keep` covers a name. Watch then remembers an owner that has failed.
	IsKept func(namespace, name string) bool
	Watch  *peer.Watch

	peers     sync.Map // of *peerState, by node
	registrar registrar
}

// Catalog is what a fetch asks of the node's mirror.
type Catalog interface {
	Sync(ctx context.Context) error
	Lookup(name string) (mirror.Entry, bool)
}

// Consumer fetches for one program, with that program's settings.
type Consumer struct {
	*Fetcher
	Namespace string
	Catalog   Catalog
	Modes     settings.Modes
	// HasOrigin lets a fetch end with ErrLost.
	HasOrigin bool
	// Prefix takes a version from an owner that is appending to its file.
	Prefix bool
	// OnStall, if set, is called when a fetch has to wait for a node to return.
	OnStall func()
	// Yield is set for a fetch that no program waits for, and is called before each of its requests.
	// Such a fetch does not wait for an owner that is down.
	Yield func(context.Context)
}

// peerState is what is kept of each node that is fetched from.
type peerState struct {
	small, large chan struct{}
	// sending is marked whenever a transfer from the node moves.
	sending request.Progress
	// silentUntil spares cached opens the wait for an owner that is down.
	silentUntil atomic.Pointer[time.Time]
}

func (f *Fetcher) peer(node string) *peerState {
	state, ok := f.peers.Load(node)
	if !ok {
		state, _ = f.peers.LoadOrStore(node, &peerState{small: make(chan struct{}, smallSlots), large: make(chan struct{}, largeSlots)})
	}
	return state.(*peerState)
}

// count is for bytes that have arrived and been summed.
func (f *Fetcher) count(source string, bytes int64) {
	f.Counters.Summed.Add(bytes)
	if source != f.Router.Node {
		f.Counters.Bytes.Add(bytes)
	}
}

// Request returns a message about an entry, on behalf of the call of ctx.
func (c *Consumer) Request(ctx context.Context, op peer.Op, e mirror.Entry) peer.Request {
	return peer.Request{Op: op, Version: e.Version, From: c.Router.Node, Namespace: c.Namespace, Name: e.Name, ID: request.ID(ctx)}
}

// ask makes one short exchange. size is about what the reply will carry.
func (c *Consumer) ask(ctx context.Context, node string, req peer.Request, size int64) (answer peer.Answer, err error) {
	ctx, cancel := context.WithTimeout(ctx, checkTime)
	defer cancel()
	err = c.Router.Use(ctx, node, c.Modes, size, func(route *peer.Route) (err error) {
		answer, err = route.Links[0].Call(ctx, &req, nil)
		return err
	})
	return answer, err
}

func (c *Consumer) check(ctx context.Context, node string, e mirror.Entry, flags peer.Flags) (peer.Answer, error) {
	req := c.Request(ctx, peer.Check, e)
	req.Flags = flags | c.prefix()
	return c.ask(ctx, node, req, 0)
}

func (c *Consumer) prefix() peer.Flags {
	if c.Prefix {
		return peer.Prefix
	}
	return 0
}

// Verdict is an owner's word on a version.
type Verdict uint8

// The verdicts.
const (
	// Unconfirmed: only the catalog can tell whether it is the newest.
	Unconfirmed Verdict = iota
	// Current: it is the newest.
	Current
	// Changing: it is the newest, but the owner no longer has its bytes.
	Changing
)

// AskOwner confirms an entry of the mirror without a call to the catalog.
func (c *Consumer) AskOwner(ctx context.Context, e mirror.Entry) Verdict {
	state := c.peer(e.Owner)
	if until := state.silentUntil.Load(); until != nil && time.Now().Before(*until) {
		return Unconfirmed
	}
	// A call with little time must keep some for the catalog.
	if left, limited := request.Left(ctx); limited && left < 2*checkTime {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, (left+request.Grace)/2)
		defer cancel()
	}
	answer, err := c.check(ctx, e.Owner, e, peer.AsOwner)
	switch {
	case err != nil && ctx.Err() == nil:
		state.silentUntil.Store(new(time.Now().Add(StallTime)))
	case err != nil:
	case answer.Status == peer.OK:
		return Current
	case answer.Status == peer.Changing:
		return Changing
	}
	return Unconfirmed
}

// interrupted is the error of a fetch whose context has ended.
func interrupted(ctx context.Context, node string, cause error) error {
	stuckOn := "node " + node + " does not send it"
	if cause != nil {
		stuckOn = "cannot get it from node " + node + ": " + cause.Error()
	}
	return failure.Interrupted(ctx, stuckOn)
}
