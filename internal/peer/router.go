package peer

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"

	"dyad/dtl"
	"dyad/dtl/trust"
	"dyad/internal/settings"
)

// Roster is the part of the catalog through which nodes find one another.
type Roster interface {
	Secret(ctx context.Context) ([]byte, error)
	Announce(ctx context.Context, node string, card []byte) error
	Member(ctx context.Context, node string) ([]byte, error)
	Members(ctx context.Context) (map[string][]byte, error)
}

// Config holds what a Router needs.
type Config struct {
	Node     string
	Roster   Roster
	Backends []dtl.Backend
	// ControlMode is the one transport that all nodes of the group run.
	ControlMode string
	Modes       settings.Modes
	Rails       []string
	// FastInterface, if set, carries TCP between the nodes that it connects.
	FastInterface string
	// Transport is given to each back end. Without a Handler, the Router only
	// makes control calls.
	Transport dtl.Config
}

// Router holds a node's transports and chooses among them for each peer.
type Router struct {
	Config
	key     *trust.Key
	control dtl.Transport
	self    Card
	inUse   atomic.Pointer[string]
	// failedFabrics holds the modes whose proof has failed with some peer.
	failedFabrics sync.Map

	raising sync.Mutex
	closed  bool

	mu      sync.Mutex
	running []*running
	peers   map[string]*known
}

// NewRouter brings up the transports. Peers find them after Announce.
func NewRouter(ctx context.Context, config Config) (*Router, error) {
	secret, err := config.Roster.Secret(ctx)
	if err != nil {
		return nil, err
	}
	r := &Router{Config: config, key: trust.NewKey(secret), peers: map[string]*known{}}
	r.self = Card{Protocol: trust.Version, Node: r.Node, Run: rand.Uint64(), PID: os.Getpid(), Machine: thisMachine(), Auto: len(r.Modes) == 0}
	r.Transport.Moved = r.moved
	serving := r.Transport.Handler != nil
	if serving {
		r.Transport.Handler = r.key.Guard(r.self.Run, r.Transport.Log, r.Transport.Handler)
	}
	backend, err := CheckBuilt(r.Backends, r.ControlMode)
	if err == nil {
		r.control, err = backend.Open(r.Transport)
	}
	if err != nil {
		return nil, err
	}
	r.self.Control = r.control.Addr()
	if serving && r.self.Auto {
		err = r.openAuto()
	} else if serving {
		err = r.openNamed()
	}
	if err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// Close closes every transport.
func (r *Router) Close() {
	r.raising.Lock()
	r.closed = true
	r.raising.Unlock()
	for _, up := range r.running {
		r.closeRails(up)
	}
	r.control.Close()
}

// InUse names the mode that last carried a file to this node, or before that
// the one that it would choose for another machine.
func (r *Router) InUse() string {
	if mode := r.inUse.Load(); mode != nil {
		return *mode
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, up := range r.running {
		if !up.Near || up.Fabric {
			return up.Mode
		}
	}
	return r.ControlMode
}

// IsNear reports whether a node is on this machine.
func (r *Router) IsNear(card Card) bool { return card.Machine == r.self.Machine }

// known is a peer's card and what has been worked out from it.
type known struct {
	card   Card
	routes map[string][]*Route // by the modes asked for, under Router.mu
}

func (r *Router) peer(ctx context.Context, node string) (*known, error) {
	r.mu.Lock()
	k := r.peers[node]
	r.mu.Unlock()
	if k != nil {
		return k, nil
	}
	return r.refresh(ctx, node)
}

// refresh reads a peer's card again. The result is the same value as before
// unless the peer has changed.
func (r *Router) refresh(ctx context.Context, node string) (*known, error) {
	text, err := r.Roster.Member(ctx, node)
	if err != nil {
		return nil, fmt.Errorf("node %s: %w", node, err)
	}
	return r.learn(node, text)
}

func (r *Router) learn(node string, text []byte) (*known, error) {
	card, err := ParseCard(text)
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if k := r.peers[node]; k != nil && k.card.Run == card.Run && k.card.Revision >= card.Revision {
		return k, nil
	}
	r.peers[node] = &known{card, map[string][]*Route{}}
	return r.peers[node], nil
}

// Control makes a call that carries no file data.
func (r *Router) Control(ctx context.Context, node string, req *Request) (Answer, error) {
	req.From = r.Node
	if node == r.Node {
		return r.loopback().Call(ctx, req, nil)
	}
	k, err := r.peer(ctx, node)
	if err != nil {
		return Answer{}, err
	}
	answer, err := Link{r.control, r.key, k.card.Control, k.card.Run}.Call(ctx, req, nil)
	if err != nil {
		if again, _ := r.refresh(context.WithoutCancel(ctx), node); again != nil && again.card.Run != k.card.Run {
			return Link{r.control, r.key, again.card.Control, again.card.Run}.Call(ctx, req, nil)
		}
	}
	return answer, err
}

// Members returns the cards of the group's nodes, by name. A card that cannot
// be read is empty.
func (r *Router) Members(ctx context.Context) (map[string]Card, error) {
	texts, err := r.Roster.Members(ctx)
	cards := map[string]Card{}
	for node, text := range texts {
		if k, err := r.learn(node, text); err == nil {
			cards[node] = k.card
		} else {
			cards[node] = Card{}
		}
	}
	return cards, err
}

// loopback reaches this node's own Handler, for a program whose consumer
// directory is not the one that the file was written in.
func (r *Router) loopback() Link {
	return Link{Transport: loopback(r.Transport.Handler), Key: r.key, Audience: r.self.Run}
}

type loopback dtl.Handler

var loopbackBuffers = sync.Pool{New: func() any { return new([256 << 10]byte) }}

func (loopback) Addr() string { return "" }
func (loopback) Close() error { return nil }

func (serve loopback) Fetch(ctx context.Context, _ string, request []byte, dst io.Writer) error {
	var reply dtl.Reply
	err := serve(ctx, request, &reply)
	if err != nil {
		return err
	}
	defer reply.Finish(0)
	buffer := loopbackBuffers.Get().(*[256 << 10]byte)
	defer loopbackBuffers.Put(buffer)
	for at := int64(0); at < reply.Size() && err == nil; at += int64(len(buffer)) {
		piece := buffer[:min(int64(len(buffer)), reply.Size()-at)]
		if err = reply.Fill(piece, at); err == nil {
			_, err = dst.Write(piece)
		}
	}
	return err
}
