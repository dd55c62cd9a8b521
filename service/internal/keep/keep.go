// Package keep carries out the rules of `dyad keep`: it writes files to their
// destinations, and fetches replicas.
//
// No node hands out the work. Each finds its own share from the mirror and from
// which nodes answer (ring.go), and queues a task for each name (job.go). A task
// looks at what is published when its turn comes, and does what is still missing
// (save.go, replicate.go). So a restart needs no record of what was outstanding, and
// nodes that disagree about who is lost only do some work twice.
package keep

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"dyad/client/fetch"
	"dyad/internal/mirror"
	"dyad/internal/peer"
	"dyad/service/internal/store"
)

// tendEvery is also about how long a file waits for its turn, which spares those that are renamed or replaced at once.
const tendEvery = 100 * time.Millisecond

// Config holds what a Keeper needs.
type Config struct {
	Store   *store.Store
	Fetcher *fetch.Fetcher
	// Home is the managed directory to hold replicas, if the service has one.
	Home   string
	Origin string
	// Mounts returns the node's mount points.
	Mounts func() []string
	// Mark, if set, is a file to be there while there is a rule.
	Mark string
}

// Keeper is the store.Keeper of a node.
type Keeper struct {
	Config
	pace pacer
	wake chan struct{}

	// tending is held while jobs are made and ended, and searched for work. It comes before every other lock.
	tending sync.Mutex
	// judged is the Watch's count of changes, and when, at the last look at who does what.
	judged   uint64
	judgedAt time.Time
	// marked says whether there was a rule when Mark was last seen to.
	marked bool

	// mu guards the rest, and the jobs. It comes after the locks of names, and before the mirror's and the ledger's.
	mu   sync.Mutex
	jobs map[mirror.Rule]*job
	ring ring
	// serial orders tasks and waits.
	serial uint64
	waits  map[uint64]*wait
	handed int64
	// surplus holds the namespaces in which this node may have replicas that it need not.
	surplus  map[string]bool
	shedding bool
}

// New returns a Keeper that takes note of changes, and does nothing until Start.
func New(config Config) *Keeper {
	return &Keeper{Config: config, pace: newPacer(config.Store.Metrics), wake: make(chan struct{}, 1), jobs: map[mirror.Rule]*job{},
		ring: ring{self: config.Store.Node, watch: config.Fetcher.Watch}, waits: map[uint64]*wait{}, surplus: map[string]bool{}}
}

// Start takes up the rules. The node must have joined the group.
func (k *Keeper) Start() {
	staged := k.Store.Staged()
	k.Store.Background.Go(func() {
		k.tending.Lock()
		k.removeStaged(staged)
		k.updateMark(true)
		k.tending.Unlock()
		k.run(k.Store.Background.Context())
	})
}

func (k *Keeper) run(ctx context.Context) {
	for {
		var tick <-chan time.Time
		if k.tend(ctx) {
			tick = time.After(tendEvery)
		}
		select {
		case <-tick:
		case <-k.wake:
		case <-ctx.Done():
			return
		}
	}
}

// tend brings the jobs in line with the rules and the nodes, sets workers to their tasks, and reports whether there is any.
func (k *Keeper) tend(ctx context.Context) (needed bool) {
	k.tending.Lock()
	defer k.tending.Unlock()
	if k.updateMark(false); k.adoptRules() {
		k.readRoster(ctx)
	}
	k.judgeDuties()
	jobs := k.allJobs()
	for _, j := range jobs {
		j.search()
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, j := range jobs {
		j.dispatch()
	}
	if len(k.surplus) > 0 && !k.shedding {
		k.shedding = k.Store.Background.Go(func() { k.shed(k.Store.Background.Context()) })
	}
	maps.DeleteFunc(k.waits, func(_ uint64, w *wait) bool { return time.Since(w.asked) > waitMemory })
	return len(k.Store.Rules())+len(k.jobs)+len(k.surplus) > 0 || k.shedding
}

// updateMark with force also undoes what another node, which shares the file, did for older rules.
func (k *Keeper) updateMark(force bool) {
	wanted := len(k.Store.Rules()) > 0
	if k.Mark == "" || wanted == k.marked && !force {
		return
	} else if k.marked = wanted; !wanted {
		_ = os.Remove(k.Mark)
	} else if err := os.WriteFile(k.Mark, nil, 0o600); err != nil {
		k.Store.Log.Error().Err(err).Msg("cannot note that there are rules, so `dyad stop` may not wait for them")
	}
}

func (k *Keeper) allJobs() []*job {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.Collect(maps.Values(k.jobs))
}

// adoptRules reports whether it has made a job.
func (k *Keeper) adoptRules() (made bool) {
	rules := k.Store.Rules()
	for _, j := range k.allJobs() {
		if !slices.Contains(rules, j.Rule) {
			j.end()
		}
	}
	for _, rule := range rules {
		k.mu.Lock()
		// A rule that is ending must have left its files to its successor.
		exists := slices.ContainsFunc(slices.Collect(maps.Keys(k.jobs)), func(other mirror.Rule) bool { return other.RuleID == rule.RuleID })
		k.mu.Unlock()
		if !exists {
			made = k.begin(rule) || made
		}
	}
	return made
}

func (k *Keeper) readRoster(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	// An old roster only makes this node do more than its share.
	if cards, err := k.Fetcher.Router.Members(ctx); err == nil {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.ring.cards, k.ring.nodes, k.judgedAt = cards, peer.Sorted(cards), time.Time{}
	}
}

// judgeDuties works out anew whose files are this node's to keep, if that may have changed.
// It also does so now and then, which keeps the nodes that matter under watch.
func (k *Keeper) judgeDuties() {
	k.mu.Lock()
	defer k.mu.Unlock()
	changes := k.ring.watch.Changes()
	if changes == k.judged && time.Since(k.judgedAt) < 10*time.Second {
		return
	}
	k.judged, k.judgedAt = changes, time.Now()
	for _, j := range k.jobs {
		for owner, had := range j.duties {
			has := k.ring.isDuty(j.Rule, owner)
			if j.duties[owner] = has; has && !had {
				j.unsearched[owner] = true
			} else if had && !has && j.Replicates {
				k.surplus[j.Namespace] = true
			}
		}
	}
}

// Yield pauses while programs are at work, unless somebody waits for the Keeper.
func (k *Keeper) Yield(ctx context.Context) { k.pace.yield(ctx) }

// RulesChanged implements store.Keeper.
func (k *Keeper) RulesChanged() {
	select {
	case k.wake <- struct{}{}:
	default:
	}
}

// Rebuilt implements store.Keeper.
func (k *Keeper) Rebuilt(sp *store.Space) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, j := range k.jobs {
		j.stale = j.stale || j.space == sp
	}
	if sp.Replicas() != nil {
		k.surplus[sp.Namespace] = true
		k.RulesChanged()
	}
}

// Changed implements store.Keeper. It is on the way of every close.
func (k *Keeper) Changed(sp *store.Space, c *mirror.Change) {
	if len(k.Store.Rules()) == 0 {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	switch c.Kind {
	case mirror.File, mirror.Link, mirror.Dir:
		for name := range c.Names {
			e := c.Entry
			e.Name = name
			k.published(sp, e, c.Replaced.Owner, "")
		}
	case mirror.Remove, mirror.RemoveDir:
		if c.Owner == sp.Node || c.Replaced.Owner == sp.Node {
			gone := c.Replaced
			gone.Name = c.Name
			if c.Kind == mirror.RemoveDir {
				gone.Kind = mirror.Dir
			}
			k.departs(sp, gone, sp.Moves())
		}
	case mirror.Move, mirror.HardLink:
		if m := c.Moved; m != nil {
			if k.moved(sp, m, m.From, m.To, c.Replaced.Owner); m.Exchange {
				k.moved(sp, m, m.To, m.From, "")
			}
		}
	}
}

// published takes note of a name's new version. before is its last owner, and from the name that the version has had.
func (k *Keeper) published(sp *store.Space, e mirror.Entry, before, from string) {
	for _, j := range k.jobs {
		switch {
		case j.space != sp:
		case j.Covers(sp.Namespace, e.Name) && j.isDuty(e):
			// A wait that covered it under its old name still does.
			j.add(e, k.serialOf(sp, from)).from = from
		case j.Replicates && (before != "" && j.duties[before] || from != ""):
			k.surplus[sp.Namespace] = true
		}
	}
}

// serialOf returns the earliest of the tasks for a name, or a new one.
func (k *Keeper) serialOf(sp *store.Space, name string) uint64 {
	k.serial++
	serial := k.serial
	for _, j := range k.jobs {
		if t := j.tasks[name]; t != nil && j.space == sp && name != "" {
			serial = min(serial, t.serial)
		}
	}
	return serial
}

func (k *Keeper) meetsRule(sp *store.Space, name string, test func(mirror.Rule) bool) bool {
	return slices.ContainsFunc(k.Store.Rules(), func(r mirror.Rule) bool { return r.Meets(sp.Namespace, name) && test(r) })
}

func (k *Keeper) moved(sp *store.Space, m *mirror.Moved, from, to, before string) {
	anyRule := func(mirror.Rule) bool { return true }
	if !k.meetsRule(sp, from, anyRule) && !k.meetsRule(sp, to, anyRule) {
		return
	}
	for _, e := range sp.Entries(to) {
		old := e
		old.Name = from + e.Name[len(to):]
		if k.published(sp, e, before, old.Name); !m.Link && (m.By == sp.Node || e.Owner == sp.Node) {
			k.departs(sp, old, m.Number-1)
		}
	}
}

// Leaving implements store.Keeper. Changed would hear of it too, but not if the
// service is killed first, or the mirror is read anew.
func (k *Keeper) Leaving(sp *store.Space, name string) {
	if !k.meetsRule(sp, name, func(r mirror.Rule) bool { return r.Delete }) {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	moves := sp.Moves()
	for _, e := range sp.Entries(name) {
		k.departs(sp, e, moves)
	}
}

// IsUnsaved implements store.Keeper.
func (k *Keeper) IsUnsaved(sp *store.Space, name string, unheard bool) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.ContainsFunc(k.Store.Rules(), func(r mirror.Rule) bool {
		j := k.jobs[r]
		return !r.Replicates && r.Covers(sp.Namespace, name) && (unheard || j == nil || j.stale || j.tasks[name] != nil)
	})
}

// departs takes note of a name that a program has removed or renamed. Only this removes anything from a
// destination. That a name is absent does not, since it may have been cleaned, or lost with its node.
func (k *Keeper) departs(sp *store.Space, e mirror.Entry, moves int) {
	for _, rule := range k.Store.Rules() {
		if !rule.Delete || !rule.Covers(sp.Namespace, e.Name) || e.Name == rule.Name && e.Kind == mirror.Dir {
			continue
		}
		d := store.Departure{Before: k.Store.NewVersion(max(e.Version, sp.Newest(e.Name))), Moves: moves, Owner: e.Owner}
		if j := k.jobs[rule]; j != nil {
			if earlier, pending := j.departures[e.Name]; pending {
				d.Moves = earlier.Moves
			}
			j.departures[e.Name] = d
			j.add(mirror.Entry{Name: e.Name, Owner: sp.Node}, k.serialOf(sp, ""))
		}
		sp.NoteDeparture(e.Name, d)
	}
}

// passing marks a failure that often goes by itself.
type passing struct{ error }

func (p passing) Unwrap() error { return p.error }

func isPassing(err error) bool { return errors.As(err, new(passing)) }
