package peer

// This file has what a Router does for the catalog.

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"dyad/catalog"
	"dyad/dtl"
)

// witnesses is how many nodes reachAny asks.
const witnesses = 3

// ConnectCatalog returns the way to a node's catalog, over the mode that small files take.
func (r *Router) ConnectCatalog(ctx context.Context, node string) (_ catalog.Call, mode string, err error) {
	var link Link
	err = r.Use(ctx, node, nil, 0, func(route *Route) error {
		link, mode = route.Links[0], route.Mode
		_, err := link.Call(ctx, &Request{Op: Ping, From: r.Node}, nil)
		return err
	})
	// The catalog holds some calls for long, and watches for silence itself.
	link.peer = nil
	return link.CallCatalog, mode, err
}

// CallCatalog is a catalog.Call.
func (l Link) CallCatalog(ctx context.Context, request []byte) ([]byte, error) {
	answer, err := l.Call(ctx, &Request{Op: Catalog, Name: string(request)}, nil)
	return answer.Text, errors.Join(err, answer.Err())
}

// AnswerCatalog has a node's catalog answer a request of the op Catalog.
func AnswerCatalog(ctx context.Context, c catalog.Hosted, req *Request, reply *dtl.Reply) error {
	start := len(reply.Head)
	whole, err := c.Serve(ctx, []byte(req.Name), Head{}.Append(reply.Head))
	if err != nil {
		reply.Head = AppendText(reply.Head, Failed, err.Error())
		return nil
	}
	Head{Status: OK, Length: int64(len(whole) - start - headSize)}.Append(whole[:start])
	reply.Head = whole
	return nil
}

// Isolated reports whether the group has two other nodes or more, and none of a few of them can be reached.
func (r *Router) Isolated(ctx context.Context) bool {
	asked, reached := r.reachAny(ctx, r.Node, func(ctx context.Context, node string) bool {
		_, err := r.Control(ctx, node, &Request{Op: Ping})
		return err == nil || IsDown(err)
	})
	return asked >= 2 && !reached
}

// ReachesOthers reports whether ConnectCatalog works for any of a few nodes other than one.
func (r *Router) ReachesOthers(ctx context.Context, but string) bool {
	_, reached := r.reachAny(ctx, but, func(ctx context.Context, node string) bool {
		_, _, err := r.ConnectCatalog(ctx, node)
		return err == nil
	})
	return reached
}

func (r *Router) reachAny(ctx context.Context, but string, reach func(context.Context, string) bool) (asked int, reached bool) {
	cards, _ := r.Roster.Members(ctx)
	delete(cards, r.Node)
	delete(cards, but)
	ctx, cancel := context.WithTimeout(ctx, pingTime)
	defer cancel()
	var calls sync.WaitGroup
	var found atomic.Bool
	// A map's order is random, so a later call may ask others.
	for node := range cards {
		calls.Go(func() {
			if reach(ctx, node) {
				found.Store(true)
				cancel()
			}
		})
		if asked++; asked == witnesses {
			break
		}
	}
	calls.Wait()
	return asked, found.Load()
}
