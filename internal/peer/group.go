package peer

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"dyad/internal/local"
	"dyad/internal/settings"
)

// answerTime is how long a node that does not answer may delay the rest.
const answerTime = 1800 * time.Millisecond

// noAnswer words a deadline for users, and keeps it for errors.Is.
type noAnswer struct {
	cause error
	limit time.Duration
}

func (e noAnswer) Error() string { return fmt.Sprintf("no answer in %v", e.limit) }
func (e noAnswer) Unwrap() error { return e.cause }

// Sorted puts nodes in the order that people expect: 2 before 10.
func Sorted(cards map[string]Card) []string { return slices.SortedFunc(maps.Keys(cards), CompareNodes) }

// CompareNodes is the order of Sorted.
func CompareNodes(a, b string) int { return cmp.Or(len(a)-len(b), cmp.Compare(a, b)) }

// Nodes returns the group's, in order.
func (r *Router) Nodes(ctx context.Context) ([]string, error) {
	cards, err := r.Members(ctx)
	if err != nil {
		return nil, fmt.Errorf("cannot reach the catalog: %w: see `dyad status`", err)
	}
	return Sorted(cards), nil
}

// askAll sends one control request to each of nodes, all at once.
func (r *Router) askAll(ctx context.Context, nodes []string, req Request, heard func(i int, answer Answer, err error)) {
	r.askAllWithin(ctx, answerTime, nodes, req, heard)
}

func (r *Router) askAllWithin(ctx context.Context, limit time.Duration, nodes []string, req Request, heard func(i int, answer Answer, err error)) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var calls sync.WaitGroup
	for i, node := range nodes {
		calls.Go(func() {
			req := req
			answer, err := r.Control(ctx, node, &req)
			if errors.Is(err, context.DeadlineExceeded) {
				err = noAnswer{err, limit}
			}
			heard(i, answer, errors.Join(err, answer.Err()))
		})
	}
	calls.Wait()
}

// Status gathers a row from every node.
func (r *Router) Status(ctx context.Context) (local.Status, error) {
	cards, err := r.Members(ctx)
	nodes := Sorted(cards)
	rows := make([]local.NodeStatus, len(nodes))
	r.askAll(ctx, nodes, Request{Op: Report}, func(i int, answer Answer, err error) {
		if err == nil {
			err = json.Unmarshal(answer.Text, &rows[i])
		}
		if card := cards[nodes[i]]; err != nil {
			rows[i] = local.NodeStatus{Name: nodes[i], PID: card.PID, DTL: card.modeNames(), Error: err.Error()}
		}
	})
	r.explainWaits(ctx, rows)
	return local.Status{Nodes: rows}, err
}

// StopOthers stops every other node, and returns why some did not answer.
func (r *Router) StopOthers(ctx context.Context) (silent map[string]error, err error) {
	cards, err := r.Members(ctx)
	delete(cards, r.Node)
	nodes := Sorted(cards)
	var mu sync.Mutex
	silent = map[string]error{}
	r.askAll(ctx, nodes, Request{Op: Stop}, func(i int, _ Answer, err error) {
		if err != nil {
			mu.Lock()
			defer mu.Unlock()
			silent[nodes[i]] = err
		}
	})
	return silent, err
}

// FindCopy returns a node, other than those to skip, that has the version. Copies are not in the
// catalog, since that would make every read a write. Without one, older may say where an older version is kept.
func (r *Router) FindCopy(ctx context.Context, req Request, skip func(node string) bool) (holder, older string) {
	cards, _ := r.Members(ctx)
	nodes := slices.DeleteFunc(Sorted(cards), skip)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var mu sync.Mutex
	req.Op, req.Flags = Check, req.Flags&OneBlock
	r.askAll(ctx, nodes, req, func(i int, answer Answer, err error) {
		mu.Lock()
		defer mu.Unlock()
		if err == nil && answer.Status == OK {
			holder = cmp.Or(holder, nodes[i])
			cancel()
		} else if answer.Status == Missing {
			older = cmp.Or(older, string(answer.Text))
		}
	})
	return holder, older
}

// Probe makes a small transfer over each route to each node, itself included.
func (r *Router) Probe(ctx context.Context) ([]local.Probe, error) {
	cards, err := r.Members(ctx)
	nodes := Sorted(cards)
	results := make([][]local.Probe, len(nodes))
	var probes sync.WaitGroup
	for i, node := range nodes {
		probes.Go(func() {
			routes, err := r.Routes(ctx, node)
			if err != nil {
				results[i] = []local.Probe{{Node: node, Mode: r.Modes.String(), Error: err.Error()}}
			}
			for _, route := range routes {
				began, result := time.Now(), local.Probe{Node: node, Mode: route.Mode}
				limit := pingTime
				if route.Mode != settings.TCP {
					limit = trialTime
				}
				for _, link := range route.Links {
					if err := r.ping(ctx, link, limit); err != nil {
						result.Error = err.Error()
					}
				}
				result.Seconds = time.Since(began).Seconds()
				results[i] = append(results[i], result)
			}
		})
	}
	probes.Wait()
	return slices.Concat(results...), err
}
