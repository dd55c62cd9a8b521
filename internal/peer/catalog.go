package peer

// This file has what a Router does for the catalog.

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync/atomic"

	"dyad/catalog"
	"dyad/dtl"
)

// witnesses is how many nodes Isolated asks.
const witnesses = 3

// ConnectCatalog returns the way to a node's catalog, over the mode that small files take.
func (r *Router) ConnectCatalog(ctx context.Context, node string) (catalog.Call, error) {
	var link Link
	err := r.Use(ctx, node, nil, 0, func(route *Route) error {
		link = route.Links[0]
		_, err := link.Call(ctx, &Request{Op: Ping, From: r.Node}, nil)
		return err
	})
	// The catalog holds some calls for long, and watches for silence itself.
	link.peer = nil
	return func(ctx context.Context, request []byte) ([]byte, error) {
		answer, err := link.Call(ctx, &Request{Op: Catalog, Name: string(request)}, nil)
		return answer.Text, errors.Join(err, answer.Err())
	}, err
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
	cards, _ := r.Members(ctx)
	nodes := slices.DeleteFunc(Sorted(cards), func(node string) bool { return node == r.Node })
	if len(nodes) < 2 {
		return false
	}
	rand.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var reached atomic.Bool
	r.askAll(ctx, nodes[:min(len(nodes), witnesses)], Request{Op: Ping}, func(_ int, _ Answer, err error) {
		if err == nil || IsDown(err) {
			reached.Store(true)
			cancel()
		}
	})
	return !reached.Load()
}
