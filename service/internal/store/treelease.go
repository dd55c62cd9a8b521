package store

// A mount is asked about every part of every path. For a top-level directory in which
// nothing has changed for a while, the node takes a lease on the whole tree. The mount
// then repeats the answers that it has had, for as long as it has the node's promise.

import (
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"dyad/internal/mirror"
	"dyad/internal/proc"
	"dyad/service/internal/recent"
)

const (
	// A tree is leased after looksForLease questions, if it has not changed for quietTime.
	// So a lease holds up a writer at most once in that time.
	looksForLease = 32
	quietTime     = 5 * time.Second
	maxTrees      = 4096
)

// tree is what is known of one that a mount has asked about. logLeases.mu guards it.
type tree struct {
	// epoch is another after each change.
	epoch   uint64
	changed time.Time
	looks   int
}

func topOf(name string) string {
	top, _, _ := strings.Cut(name, "/")
	return top
}

// LeaseTree returns for how long from the call no change at or below the name's top-level
// directory can return, or zero. Answers that were given under the same epoch hold for that time.
func (f File) LeaseTree(ctx context.Context) (epoch uint64, lease time.Duration, err error) {
	sp := f.Dir.Space
	x, top, asked := &sp.leases, topOf(f.Name), proc.Uptime()
	kind := leaseKind{mirror.Listing | mirror.Tree, top}
	if top == "" || !sp.IsDir(top) {
		return 0, 0, nil
	}
	x.mu.Lock()
	if x.trees == nil {
		x.trees = recent.New[string](maxTrees, recent.One[*tree])
	}
	t := x.trees.Obtain(top, func() *tree { return &tree{epoch: rand.Uint64()} })
	t.looks++
	epoch, quiet, left := t.epoch, t.looks >= looksForLease && time.Since(t.changed) >= quietTime, x.listedUntil[kind.key()]-asked
	x.mu.Unlock()
	if !quiet {
		return 0, 0, nil
	} else if left > leaseTime/2 {
		return epoch, left, nil
	} else if slices.ContainsFunc(f.Dir.DraftNames(), func(name string) bool { return topOf(name) == top }) {
		// A draft shows to some programs and not to others.
		return 0, 0, nil
	}
	if lease, err = sp.leaseListing(ctx, kind, asked); lease == 0 {
		return 0, 0, err
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	// A change that came before the promise has not waited for it.
	if now, _ := x.trees.Get(top); now != t || t.epoch != epoch {
		return 0, 0, nil
	}
	return epoch, lease, nil
}

// outlastTrees makes commits wait for the mounts that have been told of a change's tree.
func (sp *Space) outlastTrees(c *mirror.Change) {
	x := &sp.leases
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.trees == nil {
		return
	}
	for name := range c.Names {
		if t, known := x.trees.Get(topOf(name)); known {
			*t = tree{epoch: rand.Uint64(), changed: time.Now()}
		}
		sp.delayCommitsUntil(x.listedUntil[leaseKind{mirror.Tree, topOf(name)}.key()])
	}
}

// forgetTrees is for a mirror that has been read anew, and so may have missed changes.
func (sp *Space) forgetTrees() {
	x := &sp.leases
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.trees != nil {
		x.trees = recent.New[string](maxTrees, recent.One[*tree])
	}
	for _, until := range x.listedUntil {
		sp.delayCommitsUntil(until)
	}
}
