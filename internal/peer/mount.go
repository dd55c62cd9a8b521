package peer

import (
	"context"
	"time"

	"dyad/internal/local"
	"dyad/internal/request"
)

// mountTime allows for the start of a process on a busy node.
const mountTime = 15 * time.Second

// NothingToDo is a node's answer, sent as Busy, if a mount is as it is asked to be.
// That is a failure only if every node says so.
type NothingToDo string

func (e NothingToDo) Error() string { return string(e) }

// Mount has every node that runs show a namespace at a path, or with undo cease
// to, and returns the failures. If a node cannot mount, those that have just done so undo it.
func (r *Router) Mount(ctx context.Context, point, namespace string, undo bool) ([]local.NodeFailure, error) {
	nodes, err := r.Nodes(ctx)
	if err != nil {
		return nil, err
	} else if len(nodes) == 0 {
		return nil, local.ErrNoService
	}
	req := Request{Op: Mount, Namespace: namespace, Name: point, ID: request.ID(ctx)}
	if undo {
		req.Flags = Unmount
	}
	answers := make([]Answer, len(nodes))
	r.askAllWithin(ctx, mountTime, nodes, req, func(i int, answer Answer, err error) {
		if answers[i] = answer; err != nil && !IsDown(err) {
			answers[i] = Answer{Head{Status: Failed}, []byte(err.Error())}
		}
		request.Advance(ctx)
	})
	said := map[Status][]local.NodeFailure{}
	var done []string
	for i, a := range answers {
		if said[a.Status] = append(said[a.Status], local.NodeFailure{Node: nodes[i], Error: string(a.Text)}); a.Status == OK {
			done = append(done, nodes[i])
		}
	}
	switch {
	case len(said[Failed]) > 0 && !undo:
		req.Flags = Unmount
		r.askAllWithin(ctx, mountTime, done, req, func(int, Answer, error) {})
	case len(said[Failed])+len(done) > 0:
	case len(said[Busy]) > 0:
		return said[Busy], nil
	default:
		return nil, local.ErrNoService
	}
	return said[Failed], nil
}
