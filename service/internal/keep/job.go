package keep

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"dyad/internal/failure"
	"dyad/internal/mirror"
	"dyad/internal/peer"
	"dyad/internal/retry"
	"dyad/internal/text"
	"dyad/service/internal/store"
)

const (
	// saveWorkers mostly wait for flushes. replicaWorkers leave half of a peer's slots to programs.
	saveWorkers, replicaWorkers = 16, 4
	// freshness is how far the mirror may lag when a task acts on it. An owner is told of a takeover anyway.
	freshness = 500 * time.Millisecond
	// everyWait is the serial of a task that all waits cover.
	everyWait = 0
)

// job is this node's work for one rule. Keeper.mu guards it.
type job struct {
	mirror.Rule
	keeper *Keeper
	space  *store.Space
	ctx    context.Context
	cancel context.CancelFunc

	// duties says, by owner, whether its files are this node's to keep. stale has all of
	// those searched for, and unsearched some.
	duties, unsearched map[string]bool
	stale              bool

	// tasks has every task. Each is in queue, in failed, or running.
	tasks   map[string]*task
	queue   []*task
	failed  map[*task]bool
	workers int
	// retryAt is when the failed ones are queued again.
	retryAt time.Time
	backoff retry.Backoff

	departures map[string]store.Departure
	// following keeps two tasks from following one departure.
	following sync.Mutex
	// setAside counts the files that were in the way in the destination, and firstAside tells of one.
	setAside   int
	firstAside string
}

// task stands for a name that may need work.
type task struct {
	name, owner string
	size        int64
	// from is the name that it had before a rename.
	from string
	// serial tells which waits cover it: those that began later.
	serial uint64
	due    time.Time

	running bool
	// again says that the name has changed since it began to run, first at the serial in next.
	again bool
	next  uint64
	moved atomic.Int64
	err   error
}

// begin reports whether it has made a rule's job.
func (k *Keeper) begin(rule mirror.Rule) bool {
	sp, err := k.Store.Use(rule.Namespace)
	if err != nil {
		return false
	}
	j := &job{Rule: rule, keeper: k, space: sp, duties: map[string]bool{}, unsearched: map[string]bool{}, stale: true,
		tasks: map[string]*task{}, failed: map[*task]bool{}, backoff: newBackoff(), departures: map[string]store.Departure{}}
	j.ctx, j.cancel = context.WithCancel(k.Store.Background.Context())
	k.mu.Lock()
	defer k.mu.Unlock()
	k.jobs[rule] = j
	for name, d := range sp.Departures() {
		if rule.Delete && rule.Covers(sp.Namespace, name) {
			j.departures[name] = d
			j.add(mirror.Entry{Name: name, Owner: sp.Node}, everyWait)
		}
	}
	return true
}

func newBackoff() retry.Backoff { return retry.New(time.Second, 30*time.Second) }

// end is called again until no worker is left.
func (j *job) end() {
	k := j.keeper
	j.cancel()
	k.mu.Lock()
	defer k.mu.Unlock()
	if j.workers > 0 {
		return
	}
	delete(k.jobs, j.Rule)
	for name := range j.departures {
		j.space.NoteDeparture(name, store.Departure{})
	}
	if j.Replicates {
		k.surplus[j.Namespace] = true
	}
	j.space.Release()
}

// isDuty reports whether an entry is this node's to keep. The origin has its own files already.
func (j *job) isDuty(e mirror.Entry) bool {
	if e.Version == 0 || e.Flags&mirror.FromOrigin != 0 || j.Replicates && e.Kind != mirror.File {
		return false
	}
	duty, known := j.duties[e.Owner]
	if !known {
		duty = j.keeper.ring.isDuty(j.Rule, e.Owner)
		j.duties[e.Owner] = duty
	}
	return duty
}

// search adds a task for each name that is this node's to keep, if some may have been missed.
func (j *job) search() {
	k := j.keeper
	k.mu.Lock()
	all, owners := j.stale, j.unsearched
	j.stale, j.unsearched = false, map[string]bool{}
	k.mu.Unlock()
	if all || len(owners) > 0 {
		j.addBelow(j.Name, func(owner string) bool { return all || owners[owner] })
	}
}

func (j *job) addBelow(top string, chosen func(owner string) bool) {
	for _, d := range j.space.ManagedDirs() {
		d.NoteDisk()
	}
	// A close must not wait for all of it.
	for some := range slices.Chunk(j.space.Entries(top), 1024) {
		j.keeper.mu.Lock()
		for _, e := range some {
			if chosen(e.Owner) && j.isDuty(e) {
				j.add(e, everyWait)
			}
		}
		j.keeper.mu.Unlock()
	}
}

func (j *job) add(e mirror.Entry, serial uint64) *task {
	t := j.tasks[e.Name]
	switch {
	case t == nil:
		t = &task{name: e.Name, serial: serial}
		j.tasks[e.Name] = t
		j.push(t)
	case t.running && !t.again:
		t.again, t.next = true, serial
	case t.running:
		t.next = min(t.next, serial)
	case j.failed[t]:
		delete(j.failed, t)
		j.push(t)
	}
	t.owner, t.size, t.serial, t.err = e.Owner, e.Size, min(t.serial, serial), nil
	return t
}

func (j *job) push(t *task) {
	t.due, j.queue = time.Now().Add(tendEvery/2), append(j.queue, t)
}

// dispatch starts workers, which end when no task is due.
func (j *job) dispatch() {
	hurried := j.keeper.pace.hurried()
	if len(j.failed) > 0 && (time.Now().After(j.retryAt) || hurried && len(j.queue)+j.workers == 0) {
		for t := range j.failed {
			if time.Now().After(j.retryAt) || isPassing(t.err) {
				delete(j.failed, t)
				j.push(t)
			}
		}
	}
	most := saveWorkers
	if j.Replicates {
		most = replicaWorkers
	}
	for j.workers < min(most, len(j.queue)) && j.ctx.Err() == nil && j.keeper.Store.Background.Go(j.work) {
		j.workers++
	}
}

func (j *job) work() {
	for t, from := j.take(nil, nil); t != nil; {
		j.keeper.pace.yield(j.ctx)
		var err error
		if j.Replicates {
			err = j.replicate(t)
		} else {
			err = j.save(t, from)
		}
		if errors.Is(err, failure.ErrOutdated) {
			_ = retry.Sleep(j.ctx, time.Millisecond)
		}
		t, from = j.take(t, err)
	}
}

// take is given a worker's last task and how that went, and returns its next, if any.
func (j *job) take(last *task, err error) (t *task, from string) {
	k := j.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	if last != nil {
		j.finish(last, err)
	}
	if len(j.queue) == 0 || j.ctx.Err() != nil || time.Now().Before(j.queue[0].due) && !k.pace.hurried() {
		j.workers--
		return nil, ""
	}
	t, j.queue[0], j.queue = j.queue[0], nil, j.queue[1:]
	t.running, t.again = true, false
	return t, t.from
}

func (j *job) finish(t *task, err error) {
	t.running = false
	t.moved.Store(0)
	switch {
	case err == nil && !t.again:
		if delete(j.tasks, t.name); len(j.tasks) == 0 {
			j.tasks, j.backoff = map[string]*task{}, newBackoff()
		}
	case err == nil:
		t.serial, t.err = t.next, nil
		j.push(t)
	case t.again, errors.Is(err, failure.ErrOutdated), j.ctx.Err() != nil:
		j.push(t)
	default:
		if len(j.failed) == 0 && time.Now().After(j.retryAt) {
			j.retryAt = time.Now().Add(j.backoff.Next())
			if t.err == nil && !isPassing(err) {
				j.keeper.Store.Log.Warn().Err(err).Str("name", t.name).Msg("cannot keep a file; trying again")
			}
		}
		t.err, j.failed[t] = err, true
	}
}

// current returns what is published under a name, and whether that is this node's to keep.
func (j *job) current(name string) (e mirror.Entry, duty bool, err error) {
	sp := j.space
	if !sp.FreshWithin(freshness) {
		if err := sp.Refresh(j.ctx); err != nil {
			return e, false, passing{err}
		}
	}
	e, published := sp.Lookup(name)
	if !published {
		e, _ = sp.LookupDir(name)
	}
	j.keeper.mu.Lock()
	defer j.keeper.mu.Unlock()
	return e, j.isDuty(e), nil
}

// passOn ends a task whose name has gone, or is another node's to keep.
func (j *job) passOn(t *task, e mirror.Entry) error {
	// The task of its new name, if any, takes over the waits for this one.
	j.space.Observed()
	k := j.keeper
	k.mu.Lock()
	awaited := false
	for _, w := range k.waits {
		awaited = awaited || t.serial <= w.serial
	}
	k.mu.Unlock()
	if !awaited {
		return nil
	}
	return j.handOver(e)
}

// handOver has the nodes whose duty an entry is look at it, as a part of every wait.
func (j *job) handOver(e mirror.Entry) error {
	k := j.keeper
	if e.Version == 0 || e.Flags&mirror.FromOrigin != 0 {
		return nil
	}
	k.mu.Lock()
	nodes := slices.DeleteFunc(k.ring.onDuty(j.Rule, e.Owner), func(node string) bool { return node == k.ring.self })
	k.mu.Unlock()
	_, errs := peer.Ask[struct{}](j.ctx, k.Fetcher.Router, nodes, peer.Recheck, version{Namespace: j.Namespace, Name: text.Exact(e.Name)})
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.handed += int64(len(nodes)); cmp.Or(errs...) != nil {
		return passing{fmt.Errorf("it is now for node %s to keep, which does not answer: %w", text.List(nodes, len(nodes)), cmp.Or(errs...))}
	}
	return nil
}

// version is a name, or one version of it, in a request.
type version struct {
	Namespace string     `json:"namespace"`
	Name      text.Exact `json:"name"`
	Version   uint64     `json:"version,omitempty,string"`
}

// recheck is the other side of handOver.
func (k *Keeper) recheck(ctx context.Context, v version) (struct{}, error) {
	for _, j := range k.allJobs() {
		if !j.Covers(v.Namespace, string(v.Name)) {
			continue
		} else if err := j.space.Sync(ctx); err != nil {
			return struct{}{}, err
		}
		e, _ := j.space.Lookup(string(v.Name))
		k.mu.Lock()
		if j.isDuty(e) {
			j.add(e, everyWait)
		}
		k.mu.Unlock()
	}
	return struct{}{}, nil
}
