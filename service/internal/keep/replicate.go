package keep

// This file fetches replicas, and drops those that other nodes have taken over.

import (
	"context"
	"slices"
	"time"

	"dyad/client/fetch"
	"dyad/internal/mirror"
	"dyad/internal/peer"
	"dyad/internal/request"
	"dyad/internal/retry"
	"dyad/internal/text"
	"dyad/internal/trace"
	"dyad/service/internal/store"
)

// shedEvery is the pause between two looks for replicas that are not needed.
const shedEvery = 2 * time.Second

func (j *job) replicate(t *task) error {
	e, duty, err := j.current(t.name)
	if err != nil {
		return err
	} else if !duty {
		return j.passOn(t, e)
	}
	s, began := j.keeper.Store, time.Now()
	d := j.space.UseReplicas(j.keeper.Home)
	defer d.Release()
	var file *fetch.File
	err = d.File(e.Name).Replicate(j.ctx, e, &t.moved, func(progress *request.Progress) *fetch.File {
		file = j.fetch(e, progress)
		return file
	})
	if err == nil && file != nil {
		s.Metrics.FilesReplicated.Add(1)
		s.Trace.Add(trace.Event{Kind: trace.Replicate, Name: e.Name, Version: e.Version, Size: e.Size, Peer: file.Source()}, began)
	}
	return fetchFailure(err, e)
}

func (k *Keeper) shed(ctx context.Context) {
	k.mu.Lock()
	namespaces := k.surplus
	k.surplus = map[string]bool{}
	k.mu.Unlock()
	for namespace := range namespaces {
		if sp := k.Store.Find(namespace); sp == nil || k.shedIn(ctx, sp) {
			delete(namespaces, namespace)
		}
	}
	_ = retry.Sleep(ctx, shedEvery)
	k.mu.Lock()
	defer k.mu.Unlock()
	for namespace := range namespaces {
		k.surplus[namespace] = true
	}
	k.shedding = false
}

// shedIn drops a replica only once the nodes whose duty it is have its name's newest version. It reports whether none is left to drop.
func (k *Keeper) shedIn(ctx context.Context, sp *store.Space) (done bool) {
	d := sp.Replicas()
	if d == nil || k.shedAll(sp) {
		return true
	}
	done = true
	byOwner := map[*job]map[string][]version{}
	for _, name := range d.Replicated() {
		e, published := sp.Lookup(name)
		k.mu.Lock()
		j := k.replicating(sp.Namespace, name)
		needed := j != nil && (!published || j.isDuty(e))
		k.mu.Unlock()
		switch {
		case needed:
		case j == nil && slices.ContainsFunc(k.Store.Rules(), func(r mirror.Rule) bool { return r.Replicates && r.Covers(sp.Namespace, name) }):
			done = false
		case j == nil || e.Kind != mirror.File || e.Flags&mirror.FromOrigin != 0:
			d.File(name).DropReplica()
		default:
			if byOwner[j] == nil {
				byOwner[j] = map[string][]version{}
			}
			byOwner[j][e.Owner] = append(byOwner[j][e.Owner], version{sp.Namespace, text.Exact(name), e.Version})
		}
	}
	for j, owners := range byOwner {
		for owner, versions := range owners {
			done = j.shed(ctx, d, owner, versions) && done
		}
	}
	return done
}

// shedAll reports whether no rule of the namespace has replicas, and then removes them all.
func (k *Keeper) shedAll(sp *store.Space) bool {
	k.tending.Lock()
	defer k.tending.Unlock()
	wanted := func(r mirror.Rule) bool { return r.Replicates && r.Namespace == sp.Namespace }
	if slices.ContainsFunc(k.Store.Rules(), wanted) || slices.ContainsFunc(k.allJobs(), func(j *job) bool { return wanted(j.Rule) }) {
		return false
	}
	sp.RemoveReplicas()
	return true
}

func (k *Keeper) replicating(namespace, name string) *job {
	for _, j := range k.jobs {
		if j.Replicates && j.Covers(namespace, name) && j.ctx.Err() == nil {
			return j
		}
	}
	return nil
}

func (j *job) shed(ctx context.Context, d *store.Dir, owner string, versions []version) (done bool) {
	k := j.keeper
	k.mu.Lock()
	holders := k.ring.onDuty(j.Rule, owner)
	k.mu.Unlock()
	if len(holders) < j.Replicas || slices.Contains(holders, k.ring.self) {
		return false
	}
	done = true
	for some := range peer.Batches(versions, func(v version) int { return len(v.Namespace) + len(v.Name) }) {
		answers, _ := peer.Ask[[]bool](ctx, k.Fetcher.Router, holders, peer.Holds, some)
		for i, v := range some {
			now, _ := j.space.Lookup(string(v.Name))
			if now.Version != v.Version || slices.ContainsFunc(answers, func(held []bool) bool { return len(held) != len(some) || !held[i] }) {
				done = false
			} else {
				d.File(now.Name).DropReplica()
			}
		}
	}
	return done
}

// holds counts only the replicas that this node means to keep, lest two nodes each drop theirs for the other's.
func (k *Keeper) holds(_ context.Context, versions []version) ([]bool, error) {
	held := make([]bool, len(versions))
	for i, v := range versions {
		k.mu.Lock()
		j := k.replicating(v.Namespace, string(v.Name))
		var e mirror.Entry
		if j != nil {
			e, _ = j.space.Lookup(string(v.Name))
		}
		duty := e.Version == v.Version && j != nil && j.isDuty(e)
		k.mu.Unlock()
		if duty && j.space.Replicas() != nil {
			here := j.space.Replicas().File(e.Name).Inspect(store.Reader{})
			held[i] = here.Has(e)
		}
	}
	return held, nil
}
