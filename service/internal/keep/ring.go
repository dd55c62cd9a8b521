package keep

// The nodes stand in a ring, in the order of their names. An owner's replicas are
// on the living nodes that follow it, and the first of those saves its files if it
// is lost. So a rename moves no replica, and a node need watch only its neighbours.

import (
	"slices"

	"dyad/internal/mirror"
	"dyad/internal/peer"
)

type ring struct {
	self  string
	watch *peer.Watch
	nodes []string
	cards map[string]peer.Card
}

// line returns the nodes that follow an owner. Those on its machine come last, since they would be lost with it.
func (r *ring) line(owner string) []string {
	start, member := slices.BinarySearchFunc(r.nodes, owner, peer.CompareNodes)
	var apart, near []string
	for _, node := range slices.Concat(r.nodes[start:], r.nodes[:start]) {
		switch {
		case node == owner:
		case member && r.cards[node].Machine == r.cards[owner].Machine:
			near = append(near, node)
		default:
			apart = append(apart, node)
		}
	}
	return append(apart, near...)
}

func (r *ring) isLost(node string) bool { return node != r.self && r.watch.Lost(node) }

// isDuty reports whether an owner's files are this node's to keep. A lost owner's place goes to one more node.
func (r *ring) isDuty(rule mirror.Rule, owner string) bool {
	if owner == r.self {
		return !rule.Replicates
	}
	line, ahead := r.line(owner), 0
	for i := slices.Index(line, r.self) - 1; i >= 0 && ahead <= rule.Replicas; i-- {
		if !r.isLost(line[i]) {
			ahead++
		}
	}
	return ahead < rule.Replicas || ahead == rule.Replicas && r.isLost(owner)
}

// onDuty returns the nodes of which isDuty holds.
func (r *ring) onDuty(rule mirror.Rule, owner string) (nodes []string) {
	count := rule.Replicas
	if r.isLost(owner) {
		count++
	} else if !rule.Replicates {
		return []string{owner}
	}
	for _, node := range r.line(owner) {
		if len(nodes) < count && !r.isLost(node) {
			nodes = append(nodes, node)
		}
	}
	return nodes
}
