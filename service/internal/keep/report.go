package keep

// This file tells what is outstanding, to `dyad keep`, `dyad status` and waits.

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"dyad/internal/ledger"
	"dyad/internal/local"
	"dyad/internal/mirror"
	"dyad/internal/peer"
	"dyad/internal/retry"
	"dyad/internal/settings"
	"dyad/internal/text"
	"dyad/service/internal/store"
)

// waitMemory is how long a wait counts after its last question.
const waitMemory = 15 * time.Second

// wait is this node's part in a wait of the group's.
type wait struct {
	// serial is that of the last task that it covers.
	serial uint64
	asked  time.Time
	// ready is closed once all that it covers has a task, and warnings is set.
	ready    chan struct{}
	warnings []string
}

// Answerer returns that of a request of another node's, or nil if it is not the Keeper's.
func (k *Keeper) Answerer(op peer.Op) peer.Answerer {
	switch op {
	case peer.KeptReport:
		return peer.Answering(k.report)
	case peer.CheckDest:
		return peer.Answering(k.checkDest)
	case peer.Holds:
		return peer.Answering(k.holds)
	case peer.Recheck:
		return peer.Answering(k.recheck)
	case peer.Inherit:
		return peer.Answering(k.inherit)
	case peer.EndRules:
		return peer.Answering(func(ctx context.Context, _ struct{}) (struct{}, error) { return struct{}{}, k.EndAll(ctx) })
	}
	return nil
}

// Outstanding returns the rules, each with this node's share.
func (k *Keeper) Outstanding() []local.Rule { return k.count(peer.KeepQuery{}, nil).Rules }

func (k *Keeper) report(ctx context.Context, q peer.KeepQuery) (peer.KeepReport, error) {
	if q.Wait == 0 {
		err := k.catchUp(ctx)
		return k.count(q, nil), err
	}
	k.pace.hurry()
	for _, node := range q.Lost {
		k.ring.watch.Declare(node)
	}
	w := k.join(q)
	ctx, cancel := context.WithTimeout(ctx, peer.KeepHoldTime)
	defer cancel()
	select {
	case <-w.ready:
	case <-ctx.Done():
		report := k.count(q, w)
		report.Busy = true
		return report, nil
	}
	k.declareStrangers()
	k.tend(k.Store.Background.Context())
	for pauses := retry.New(time.Millisecond, 20*time.Millisecond); ; {
		if report := k.count(q, w); !report.Busy || pauses.Pause(ctx) != nil {
			report.Warnings = slices.Concat(w.warnings, report.Warnings)
			return report, nil
		}
	}
}

// catchUp sends this node's entries, and then reads the rules and what they cover.
func (k *Keeper) catchUp(ctx context.Context) error {
	if err := k.Store.Home().Refresh(ctx); err != nil {
		return err
	}
	k.tend(ctx)
	for _, j := range k.allJobs() {
		if err := cmp.Or(j.space.Commit(ctx, false), j.space.Refresh(ctx)); err != nil {
			return err
		}
	}
	k.tend(ctx)
	return nil
}

// join returns a wait, and begins it if it is new. Every name then gets a task, so that a file which
// has gone from its destination, or a replica from its disk, is found.
func (k *Keeper) join(q peer.KeepQuery) *wait {
	k.mu.Lock()
	defer k.mu.Unlock()
	w := k.waits[q.Wait]
	if w == nil {
		w = &wait{ready: make(chan struct{}), serial: k.serial}
		k.waits[q.Wait] = w
		k.Store.Background.Go(func() { k.prepare(k.Store.Background.Context(), w, q) })
	}
	w.asked = time.Now()
	return w
}

func (k *Keeper) prepare(ctx context.Context, w *wait, q peer.KeepQuery) {
	for k.catchUp(ctx) != nil {
		if retry.Sleep(ctx, tendEvery) != nil {
			return
		}
	}
	k.readRoster(ctx)
	k.mu.Lock()
	w.serial = k.serial
	k.mu.Unlock()
	for _, j := range k.allJobs() {
		if top, concerned := j.within(q); concerned {
			k.mu.Lock()
			for t := range j.failed {
				j.add(mirror.Entry{Name: t.name, Owner: t.owner, Item: mirror.Item{Size: t.size}}, t.serial)
			}
			k.mu.Unlock()
			j.addBelow(top, func(owner string) bool { return q.Owner == "" || owner == q.Owner })
			if line := j.unpublished(top); line != "" && (q.Owner == "" || q.Owner == k.Store.Node) && !slices.Contains(w.warnings, line) {
				w.warnings = append(w.warnings, line)
			}
		}
	}
	close(w.ready)
}

// declareStrangers counts the owners that have left the group as lost at once, since no wait asks them.
func (k *Keeper) declareStrangers() {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, j := range k.jobs {
		for owner := range j.duties {
			if _, member := k.ring.cards[owner]; !member {
				k.ring.watch.Declare(owner)
			}
		}
	}
}

// within returns the name at or below which a query concerns the job.
func (j *job) within(q peer.KeepQuery) (top string, concerned bool) {
	if j.Covers(q.Namespace, string(q.Name)) {
		return string(q.Name), true
	}
	return j.Name, q.Namespace == "" || j.Meets(q.Namespace, string(q.Name))
}

// count reports the tasks that a query asks after and, unless that is nil, a wait covers.
func (k *Keeper) count(q peer.KeepQuery, w *wait) (report peer.KeepReport) {
	rules := k.Store.Rules()
	k.mu.Lock()
	defer k.mu.Unlock()
	report.Handed, report.Lost = k.handed, k.ring.watch.FoundLost()
	for _, rule := range rules {
		j := cmp.Or(k.jobs[rule], &job{Rule: rule, stale: true})
		top, concerned := j.within(q)
		if !concerned {
			continue
		}
		row := local.Rule{Namespace: rule.Namespace, Name: text.Exact(rule.Name), Failures: []local.Unkept{},
			Keeping: local.Keeping{Dest: text.Exact(rule.Dest), Delete: rule.Delete, Replicas: rule.Replicas}}
		report.Busy = report.Busy || j.stale || len(j.unsearched) > 0
		for t := range maps.Values(j.tasks) {
			if _, below := mirror.Below(top, t.name); !below || q.Owner != "" && t.owner != q.Owner || w != nil && t.serial > w.serial {
				continue
			}
			moved := t.moved.Load()
			if row.Files, row.Bytes = row.Files+1, row.Bytes+max(0, t.size-moved); t.err == nil || moved > 0 {
				report.Busy = true
			} else if row.Failed++; len(row.Failures) < peer.MaxFailures {
				row.Failures = append(row.Failures, local.Unkept{Node: k.Store.Node, Name: text.Exact(t.name), Reason: t.err.Error(), Passing: isPassing(t.err)})
			}
		}
		slices.SortFunc(row.Failures, func(a, b local.Unkept) int { return cmp.Compare(a.Name, b.Name) })
		if report.Rules = append(report.Rules, row); j.setAside > 0 {
			report.Warnings = append(report.Warnings, fmt.Sprintf("node %s: %s (%d such in all): remove what you do not need", k.Store.Node, j.firstAside, j.setAside))
		}
	}
	return report
}

// unpublished tells of the files on this node's disk that the rule would cover, if they were published.
func (j *job) unpublished(top string) (line string) {
	count := 0
	for _, d := range j.space.ManagedDirs() {
		_ = filepath.WalkDir(d.File(top).Path, func(path string, entry fs.DirEntry, err error) error {
			name, _ := settings.Below(d.Root, path)
			switch {
			case err != nil || j.ctx.Err() != nil, name != "" && !mirror.ValidName(name) && entry.IsDir():
				return filepath.SkipDir
			case !entry.Type().IsRegular() || !mirror.ValidName(name):
			default:
				if why := j.whyUnpublished(d.File(name)); why != "" {
					count++
					line = cmp.Or(line, fmt.Sprintf("node %s: %s is not kept, since %s", j.space.Node, text.Name(path), why))
				}
			}
			return nil
		})
	}
	if count > 1 {
		line += fmt.Sprintf(" (%d such in all)", count)
	}
	return line
}

func (j *job) whyUnpublished(f store.File) string {
	_, published := j.space.Lookup(f.Name)
	switch here := f.Inspect(store.Reader{}); {
	case here.Presence == store.Writing || here.Presence == store.Unfinished:
		return here.Reason
	case here.Presence == store.Untracked && j.isOtherNamespaces(f):
	case here.Presence == store.Untracked && !published, here.Presence == store.Edited:
		return "it was written without DYAD: `dyad publish` publishes it"
	case here.Presence == store.Own && !here.HasDraft && !here.Stamp.SameBytes(here.Record.Stamp()):
		return "it was changed without DYAD: `dyad publish` publishes it as it is now"
	}
	return ""
}

// isOtherNamespaces reports whether another namespace uses the same directory, and knows the file.
func (j *job) isOtherNamespaces(f store.File) bool {
	return slices.ContainsFunc(j.keeper.Store.Dirs(), func(d *store.Dir) bool {
		return d != f.Dir && d.Root == f.Dir.Root && d.File(f.Name).Record() != (ledger.Record{})
	})
}

// Await returns when all that is published at or below a name has arrived. An empty namespace stands for all.
func (k *Keeper) Await(ctx context.Context, w peer.KeepWait) error {
	return k.Fetcher.Router.AwaitKept(ctx, &w)
}

// Finish is Await before a stop or a clean.
func (k *Keeper) Finish(ctx context.Context, w peer.KeepWait) error {
	// A group without rules must not wait for a node that does not answer.
	if err := k.Store.Home().Refresh(ctx); err != nil || len(k.Store.Rules()) == 0 {
		return err
	}
	return k.Fetcher.Router.FinishKept(ctx, &w)
}
