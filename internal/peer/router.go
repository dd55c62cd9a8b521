package peer

import (
	"context"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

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
	Posix       bool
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
	// failedFabrics holds the modes whose trial has failed with some peer.
	failedFabrics sync.Map

	// ctx ends when the Router closes, which then waits for background.
	ctx        context.Context
	cancel     context.CancelFunc
	background sync.WaitGroup

	// The locks, in the order in which they are taken. The first two are held
	// across slow calls, so a caller whose context ends can stop waiting for them.
	// opening admits one caller that brings up a mode.
	opening *semaphore.Weighted
	// announcing keeps changes to this node's card in order, and guards left.
	announcing *semaphore.Weighted
	left       bool

	mu      sync.Mutex
	running []*running
	peers   map[string]*knownPeer
}

// NewRouter brings up the transports. Peers find them after Announce.
func NewRouter(ctx context.Context, config Config) (*Router, error) {
	secret, err := config.Roster.Secret(ctx)
	if err != nil {
		return nil, err
	}
	r := &Router{Config: config, key: trust.NewKey(secret), peers: map[string]*knownPeer{},
		opening: semaphore.NewWeighted(1), announcing: semaphore.NewWeighted(1)}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	r.self = Card{Protocol: oldestProtocol, Newest: newestProtocol, Node: r.Node, Run: rand.Uint64(),
		PID: os.Getpid(), Machine: thisMachine(), Auto: len(r.Modes) == 0, Posix: r.Posix}
	r.Transport.Moved, r.Transport.Lost = r.moved, r.lost
	serving := r.Transport.Handler != nil
	if serving {
		r.Transport.Handler = r.key.Guard(r.self.Run, r.Transport.Log, r.Transport.Handler)
	}
	backend, err := CheckBuilt(r.Backends, r.ControlMode)
	if err == nil {
		r.control, err = backend.Open(r.Transport)
	}
	if err != nil {
		r.cancel()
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
	r.mu.Lock()
	r.cancel()
	r.mu.Unlock()
	r.background.Wait()
	for _, up := range r.running {
		r.closeRails(up)
	}
	r.control.Close()
}

// spawn runs work in the background. It reports false if the Router is closed.
func (r *Router) spawn(work func()) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ctx.Err() != nil {
		return false
	}
	r.background.Go(work)
	return true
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
	answer, err := r.link(r.control, k.card.Control, k).Call(ctx, req, nil)
	if err != nil && ctx.Err() == nil {
		if again, _ := r.refresh(ctx, node); again != nil && again.card.Run != k.card.Run {
			return r.link(r.control, again.card.Control, again).Call(ctx, req, nil)
		}
	}
	return answer, err
}

func (r *Router) link(transport dtl.Transport, addr string, k *knownPeer) Link {
	return Link{Transport: transport, Key: r.key, Addr: addr, Audience: k.card.Run, Protocol: k.card.Newest, peer: k}
}
