// Package serve answers other nodes. It serves only what the ledger has under
// the name and version that are asked for. docs/peer-protocol.md specifies the
// messages.
package serve

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"dyad/catalog"
	"dyad/dtl"
	"dyad/internal/disk"
	"dyad/internal/ledger"
	"dyad/internal/local"
	"dyad/internal/mirror"
	"dyad/internal/peer"
	"dyad/internal/settings"
	"dyad/service/internal/store"
)

// stopDelay lets the answer to Stop get out first.
const stopDelay = 20 * time.Millisecond

// Control is what the requests that carry no file ask of the service.
type Control struct {
	Status      func() local.NodeStatus
	Stop        func()
	TaskRunning func(begin uint64) bool
	// Raise brings up one of the modes, and returns the node's new card.
	Raise func(context.Context, settings.Modes) ([]byte, error)
	// Listing returns a part of a listing of the origin.
	Listing func(key uint64, first int64) ([]byte, peer.Status)
	// Mount shows a namespace at a path, or ceases to.
	Mount func(ctx context.Context, point, namespace string, undo bool) error
	// Changed publishes a file whose mode or time has been set.
	Changed func(context.Context, store.File) error
	// Saved finds a version in the destination of `dyad keep`, or else may say what is there.
	Saved func(sp *store.Space, name string, version uint64) (f store.File, r ledger.Record, older string)
	// Yield pauses while programs are at work.
	Yield func(context.Context)
	// Answerer returns that of a request with JSON.
	Answerer func(peer.Op) peer.Answerer
}

// Server answers for one node.
type Server struct {
	store    *store.Store
	control  Control
	relays   *relayTrees
	register *register
	writes   disk.Notifier
	// cleanJobs holds each *cleanJob by the number that its caller chose.
	cleanJobs sync.Map
}

// New returns a Server.
func New(s *store.Store, control Control) *Server {
	return &Server{store: s, control: control, relays: newRelayTrees(), register: newRegister()}
}

// Close releases a Server that no transport calls any more.
func (s *Server) Close() { s.writes.Close() }

// answer is a reply that carries no file. Its zero value means that the reply
// has been filled in.
type answer struct {
	status peer.Status
	text   string
}

var (
	sent    = answer{}
	missing = answer{status: peer.Missing}
	ok      = answer{status: peer.OK}
	busy    = answer{status: peer.Busy}
	// notYet is never sent: the request must be looked at again.
	notYet = answer{text: "not yet"}
)

func failed(err error) answer { return answer{peer.Failed, err.Error()} }

// Handle is the dtl.Handler for nodes that have proven the group's secret.
func (s *Server) Handle(ctx context.Context, message []byte, reply *dtl.Reply) error {
	req, err := peer.ParseRequest(message)
	if err != nil {
		return err
	}
	a, err := s.dispatch(ctx, &req, reply)
	if event := s.store.Log.Debug(); event != nil && req.Op != peer.Catalog {
		event.Uint64("request", req.ID).Str("peer", req.From).Uint8("op", uint8(req.Op)).Uint8("status", uint8(a.status)).Msg("served")
	}
	if err == nil && a != sent {
		reply.Head = peer.AppendText(reply.Head, a.status, a.text)
	}
	return err
}

func (s *Server) dispatch(ctx context.Context, req *peer.Request, reply *dtl.Reply) (answer, error) {
	if req.Flags&peer.AsOwner != 0 || req.Op == peer.Bundle {
		if sp := s.store.Find(req.Namespace); sp != nil && !sp.Trusted() && sp.Sync(ctx) != nil {
			return answer{peer.Failed, "it cannot reach the catalog, so the file may have been replaced"}, nil
		}
	}
	switch req.Op {
	case peer.Check, peer.Get, peer.Range, peer.Sums, peer.Early, peer.Tail:
		if !mirror.ValidName(req.Name) || req.Op == peer.Range && req.Length > peer.MaxRange {
			return sent, fmt.Errorf("the bad name %q, or too long a range of it", req.Name)
		} else if req.Op == peer.Early || req.Op == peer.Tail {
			return s.draft(ctx, req, reply), nil
		}
		return s.file(ctx, req, reply), nil
	case peer.Bundle:
		s.store.Metrics.Requests.Add(1)
		return sent, s.bundle(ctx, req, reply)
	case peer.Join:
		if req.Flags&peer.Following != 0 && !s.register.has(req.Version) {
			return missing, nil
		} else if parent := s.register.join(req.Version, req.From); parent != "" {
			return answer{peer.Redirect, parent}, nil
		}
	case peer.Listing:
		page, status := s.control.Listing(req.Version, req.Offset)
		if status != peer.OK {
			return answer{status: status}, nil
		}
		return sendSummed(reply, page), nil
	case peer.Mount:
		if err := s.control.Mount(ctx, req.Name, req.Namespace, req.Flags&peer.Unmount != 0); errors.As(err, new(peer.NothingToDo)) {
			return answer{peer.Busy, err.Error()}, nil
		} else if err != nil {
			return failed(err), nil
		}
	case peer.Expect:
		return missing, nil
	case peer.Catalog:
		if hosted, ok := s.store.Catalog.(catalog.Hosted); ok {
			return sent, peer.AnswerCatalog(ctx, hosted, req, reply)
		}
		return answer{peer.Failed, "its catalog answers no other node"}, nil
	case peer.CatchUp:
		if sp := s.store.Find(req.Namespace); sp != nil {
			if err := sp.CatchUp(ctx, req.Flags&peer.EndLeases != 0); err != nil {
				return failed(err), nil
			}
		}
	case peer.SetAttributes:
		return s.setAttributes(ctx, req), nil
	case peer.Clean:
		return s.clean(ctx, *req), nil
	case peer.Ping:
		return sent, peer.AnswerPing(*req, reply)
	case peer.Report:
		row, _ := json.Marshal(s.control.Status())
		return answer{peer.OK, string(row)}, nil
	case peer.Stop:
		s.store.Background.After(stopDelay, s.control.Stop)
	case peer.Raise:
		return s.raise(ctx, req.Name), nil
	case peer.Running:
		if !s.control.TaskRunning(req.Version) {
			return missing, nil
		}
	case peer.Trace:
		return answer{peer.OK, string(s.store.Trace.Page(req.Offset))}, nil
	default:
		body, err := s.control.Answerer(req.Op)(ctx, req.Name)
		if err != nil {
			return failed(err), nil
		}
		return answer{peer.OK, string(body)}, nil
	}
	return ok, nil
}

func (s *Server) setAttributes(ctx context.Context, req *peer.Request) answer {
	sp, mode := s.store.Find(req.Namespace), req.Length
	if sp == nil || !mirror.ValidName(req.Name) {
		return missing
	} else if req.Flags&peer.SetsTime != 0 {
		mode = -1
	}
	for _, d := range sp.DirsWith(req.Name) {
		f := d.File(req.Name)
		set, err := f.SetAttributes(req.Version, mode, req.Offset)
		if !set {
			continue
		}
		if err = cmp.Or(err, s.control.Changed(ctx, f), sp.Commit(ctx, false)); err != nil {
			return failed(err)
		}
		return ok
	}
	return missing
}

func (s *Server) raise(ctx context.Context, mode string) answer {
	modes, err := settings.ParseModes(mode, "")
	if err != nil {
		return failed(err)
	}
	card, err := s.control.Raise(ctx, modes)
	if err != nil {
		return failed(err)
	}
	return answer{peer.OK, string(card)}
}
