package peer

// A node cleans in the background, since that may take longer than a call may
// be silent. The caller names the job in Version, and repeats its request, with
// the bytes that it has had so far in Offset, for as long as the answer is Busy.

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"dyad/internal/request"
)

// The flags that qualify Clean. An empty Namespace stands for all.
const (
	// OnlyCopies leaves what the node has published.
	OnlyCopies Flags = SetsTime << (iota + 1)
	// DryRun removes nothing, and answers with what would go.
	DryRun
	// Remains asks for the catalog's part: the names of nodes that are not
	// running, and the directories that have become empty.
	Remains
)

const (
	// CleanHoldTime is how long a node keeps a Clean request before it answers Busy.
	CleanHoldTime = 100 * time.Millisecond
	// cleanAnswerTime is how long a node may be silent while it cleans.
	cleanAnswerTime = 5 * time.Second
)

// Clean has every node remove what it has published or copied at or below a
// name. It goes on past a node that fails. With DryRun it returns the records
// of local.Cleaned.
func (r *Router) Clean(ctx context.Context, namespace, name string, flags Flags) (listed []byte, err error) {
	nodes, err := r.Nodes(ctx)
	if err != nil {
		return nil, err
	}
	req := Request{Op: Clean, Flags: flags, Namespace: namespace, Name: name, ID: request.ID(ctx)}
	lists, errs := make([][]byte, len(nodes)), make([]error, len(nodes))
	var calls sync.WaitGroup
	for i, node := range nodes {
		calls.Go(func() { lists[i], errs[i] = r.cleanNode(ctx, node, req) })
	}
	calls.Wait()

	req.Flags |= Remains
	for i, node := range nodes {
		if errs[i] != nil || flags&OnlyCopies != 0 {
			continue
		}
		var remains []byte
		remains, errs[i] = r.cleanNode(ctx, node, req)
		lists = append(lists, remains)
		// One node can do this for a namespace, but none knows of all namespaces.
		if errs[i] == nil && (namespace != "" || flags&DryRun != 0) {
			break
		}
	}
	if errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil }); len(errs) > 1 {
		err = fmt.Errorf("%w (%d nodes failed in all)", errs[0], len(errs))
	} else if len(errs) == 1 {
		err = errs[0]
	}
	return slices.Concat(lists...), err
}

func (r *Router) cleanNode(ctx context.Context, node string, req Request) (listed []byte, err error) {
	req.Version = rand.Uint64()
	for {
		req.Offset = int64(len(listed))
		asking, cancel := context.WithTimeout(ctx, cleanAnswerTime)
		answer, err := r.Control(asking, node, &req)
		cancel()
		if errors.Is(err, context.DeadlineExceeded) {
			err = fmt.Errorf("silent for %v", cleanAnswerTime)
		}
		switch {
		case err != nil:
			return nil, fmt.Errorf("node %s does not answer (%w), and keeps its files: see `dyad status`, and clean again once it runs", node, err)
		case answer.Status == Missing:
			// Its service has restarted.
			listed = nil
			continue
		case answer.Status == Failed:
			return nil, fmt.Errorf("node %s: %w", node, answer.Err())
		}
		request.Advance(ctx)
		if listed = append(listed, answer.Text...); answer.Status == OK {
			return listed, nil
		}
	}
}
