package peer

// This file asks a group what `dyad keep` has outstanding, and waits for that. Each
// node reports its own share. Those that stay silent are declared lost to the
// rest, which then take over their shares.

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"dyad/internal/failure"
	"dyad/internal/local"
	"dyad/internal/request"
	"dyad/internal/retry"
	"dyad/internal/text"
)

const (
	// KeepHoldTime is how long a node keeps the KeptReport of a wait while it has work.
	KeepHoldTime = 200 * time.Millisecond
	// MaxFailures bounds those that a rule lists.
	MaxFailures = 20
	// passingTime is how long a wait puts up with failures that often go by themselves.
	passingTime = 5 * time.Second
	// stuckTime is how long a wait stands still before it says so.
	stuckTime = 30 * time.Second
	// finishRounds is how often FinishKept waits.
	finishRounds = 3
)

// KeepQuery is the question of KeptReport.
type KeepQuery struct {
	// Namespace, unless it is empty, limits it to what is at or below Name, and Owner to that node's files.
	Namespace string     `json:"namespace,omitempty"`
	Name      text.Exact `json:"name,omitempty"`
	Owner     string     `json:"owner,omitempty"`
	// Wait names a wait. It covers what was published when the node first heard of it.
	Wait uint64   `json:"wait,omitempty"`
	Lost []string `json:"lost,omitempty"`
}

// KeepReport is its answer.
type KeepReport struct {
	Rules []local.Rule `json:"rules"`
	// Busy says that some of the work has not failed, or is yet to be found.
	Busy bool `json:"busy,omitempty"`
	// Handed counts the names that the node has passed on to others.
	Handed   int64    `json:"handed,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
	// Lost spares a wait the time that this node has taken to find others lost.
	Lost []string `json:"lost,omitempty"`
}

// tally is the sum of one round of reports.
type tally struct {
	KeepReport
	errs  map[string]error
	heard int
	// working names the nodes that are Busy.
	working []string
}

func without(nodes, lost []string) []string {
	return slices.DeleteFunc(slices.Clone(nodes), func(node string) bool { return slices.Contains(lost, node) })
}

func (r *Router) tallyKept(ctx context.Context, nodes []string, q KeepQuery) tally {
	nodes = without(nodes, q.Lost)
	reports, errs := Ask[KeepReport](ctx, r, nodes, KeptReport, q)
	t := tally{errs: map[string]error{}, KeepReport: KeepReport{Rules: []local.Rule{}}}
	for i, report := range reports {
		if t.errs[nodes[i]] = errs[i]; errs[i] != nil {
			continue
		} else if report.Busy {
			t.working = append(t.working, nodes[i])
		}
		t.heard, t.Handed, t.Warnings = t.heard+1, t.Handed+report.Handed, append(t.Warnings, report.Warnings...)
		t.Lost = append(t.Lost, report.Lost...)
		for _, share := range report.Rules {
			t.add(share)
		}
	}
	return t
}

func (t *tally) add(share local.Rule) {
	i := slices.IndexFunc(t.Rules, func(r local.Rule) bool {
		return r.Namespace == share.Namespace && r.Name == share.Name && r.Keeping == share.Keeping
	})
	if i < 0 {
		t.Rules = append(t.Rules, share)
		return
	}
	r := &t.Rules[i]
	r.Files, r.Bytes, r.Failed = r.Files+share.Files, r.Bytes+share.Bytes, r.Failed+share.Failed
	r.Failures = append(r.Failures, share.Failures[:min(len(share.Failures), max(1, MaxFailures-len(r.Failures)))]...)
}

// Kept lists the rules, with what they have outstanding. It also has each node
// send its entries to the catalog, and learn the newest rules.
func (r *Router) Kept(ctx context.Context, q KeepQuery) (kept local.Kept, err error) {
	nodes, err := r.Nodes(ctx)
	t := r.tallyKept(ctx, nodes, q)
	return local.Kept{Rules: t.Rules, Silent: slices.DeleteFunc(nodes, func(node string) bool { return t.errs[node] == nil })}, err
}

// KeepWait is one wait for what is outstanding.
type KeepWait struct {
	KeepQuery
	// Once has FinishKept leave what is published meanwhile, as a clean does.
	Once bool
	// Progress, whose error ends the wait, and Notice are told how it goes.
	Progress func(local.Progress) error
	Notice   func(line string)

	// final is for a stop or a clean, to which it is no fault that there is no rule, or that nodes are too few.
	final   bool
	said    map[string]bool
	outages map[string]*outage
	most    local.Progress
	last    local.Progress
	moved   time.Time
}

// AwaitKept returns when all that is published has arrived, or says what has not. It adds to w.Lost.
func (r *Router) AwaitKept(ctx context.Context, w *KeepWait) error {
	nodes, err := r.Nodes(ctx)
	if err != nil {
		return err
	}
	if w.said == nil {
		w.said = map[string]bool{}
	}
	w.outages, w.moved, w.Wait = map[string]*outage{}, time.Now(), 0
	// The first round is no part of the wait: every node's entries must be in the catalog before any looks there.
	for handed := int64(-1); ; {
		began := time.Now()
		t := r.tallyKept(ctx, nodes, w.KeepQuery)
		settled := w.noteOutages(began, t)
		nodes = without(nodes, w.Lost)
		switch {
		case ctx.Err() != nil:
			return failure.Interrupted(ctx, w.stuckOn(t))
		case len(nodes) == 0:
			return failure.New(unix.EIO, "no node answers (%w): see `dyad status`", cmp.Or(append(slices.Collect(maps.Values(t.errs)), local.ErrNoService)...))
		case t.heard > 0 && len(t.Rules) == 0 && w.final:
			return nil
		case t.heard > 0 && len(t.Rules) == 0:
			return failure.New(unix.EINVAL, "no rule keeps it, so there is nothing to wait for: make one with `dyad keep PATH DEST`")
		case w.Wait == 0:
			w.Wait = rand.Uint64()>>11 | 1
			continue
		}
		if err := w.report(ctx, t); err != nil {
			return err
		}
		switch idle := settled && len(t.working) == 0; {
		case idle && w.last.Files > 0:
			if err := w.judge(t); err != nil {
				return err
			}
		case idle && t.Handed == handed:
			// Two rounds agree, so no name was on its way from one node to another.
			return w.conclude(t)
		case idle:
			handed = t.Handed
			continue
		}
		handed = -1
		_ = retry.Sleep(ctx, KeepHoldTime/2-time.Since(began))
	}
}

// FinishKept is AwaitKept before a stop or a clean, which must also cover what is published meanwhile.
func (r *Router) FinishKept(ctx context.Context, w *KeepWait) error {
	w.final = true
	for range finishRounds {
		if err := r.AwaitKept(ctx, w); err != nil || w.Once {
			return err
		}
		q := w.KeepQuery
		q.Wait = 0
		if kept, err := r.Kept(ctx, q); err != nil || !slices.ContainsFunc(kept.Rules, func(r local.Rule) bool { return r.Files > 0 }) {
			return err
		}
	}
	return failure.New(unix.EIO, "programs go on publishing files that are to be kept")
}

// noteOutages reports whether every node that was asked has answered.
func (w *KeepWait) noteOutages(began time.Time, t tally) (settled bool) {
	for node, err := range t.errs {
		if w.outages[node] == nil {
			w.outages[node] = new(outage)
		}
		if w.outages[node].note(began, err); w.outages[node].lost || err != nil && slices.Contains(t.Lost, node) {
			w.Lost = append(w.Lost, node)
		}
	}
	if settled = t.heard == len(t.errs); !settled {
		w.moved = time.Now()
	}
	return settled
}

func (w *KeepWait) report(ctx context.Context, t tally) error {
	var left local.Progress
	for _, rule := range t.Rules {
		left.Files, left.Bytes = left.Files+rule.Files, left.Bytes+rule.Bytes
	}
	w.most.Files, w.most.Bytes = max(w.most.Files, left.Files), max(w.most.Bytes, left.Bytes)
	if left != w.last {
		w.last, w.moved = left, time.Now()
		request.Advance(ctx)
	} else if time.Since(w.moved) > stuckTime {
		w.moved = time.Now()
		w.Notice(fmt.Sprintf("nothing has arrived for %v: %s", stuckTime, w.stuckOn(t)))
	}
	return w.Progress(local.Progress{Files: w.most.Files - left.Files, AllFiles: w.most.Files, Bytes: w.most.Bytes - left.Bytes, AllBytes: w.most.Bytes})
}

func (w *KeepWait) stuckOn(t tally) string {
	for node, err := range t.errs {
		if err != nil {
			t.working = append(t.working, node)
		}
	}
	return fmt.Sprintf("%s still to be kept, by node %s", text.Count(w.last.Files, "file"), text.List(t.working, len(t.working)))
}

// judge is for a round in which all that is left has failed. It returns nil if that may yet change.
func (w *KeepWait) judge(t tally) error {
	var failures []local.Unkept
	for _, rule := range t.Rules {
		failures = append(failures, rule.Failures...)
	}
	lasting := slices.IndexFunc(failures, func(f local.Unkept) bool { return !f.Passing })
	if len(failures) == 0 || lasting < 0 && time.Since(w.moved) < passingTime {
		return nil
	}
	first := failures[max(lasting, 0)]
	line := fmt.Sprintf("node %s has not kept %s: %s", first.Node, first.Name, first.Reason)
	if w.last.Files > 1 {
		var others []string
		for _, f := range failures {
			if f != first {
				others = append(others, f.Name.String())
			}
		}
		line += fmt.Sprintf("; also not kept: %s, as `dyad keep` lists", text.List(others, int(w.last.Files)-1))
	}
	return failure.New(unix.EIO, "%s", line)
}

func (w *KeepWait) conclude(t tally) error {
	for _, line := range t.Warnings[:min(len(t.Warnings), MaxFailures)] {
		if !w.said[line] {
			w.Notice(line)
		}
		w.said[line] = true
	}
	for _, rule := range t.Rules {
		if rule.Replicas >= t.heard && !w.final {
			return failure.New(unix.EIO, "it is to have %s, but the group is down to %s: start more, or ask for fewer replicas",
				text.Count(rule.Replicas, "replica"), text.Count(t.heard, "node"))
		}
	}
	return nil
}

// Inherit has the holders of replicas take over the files of the nodes that a wait has found lost.
func (r *Router) Inherit(ctx context.Context, lost []string) error {
	nodes, err := r.Nodes(ctx)
	nodes = without(nodes, lost)
	for again := err == nil; again; {
		more, errs := Ask[bool](ctx, r, nodes, Inherit, lost)
		if i := slices.IndexFunc(errs, func(err error) bool { return err != nil }); i >= 0 {
			return fmt.Errorf("node %s: %w", nodes[i], errs[i])
		}
		again = slices.Contains(more, true)
	}
	return err
}

// EndRules ends every rule, for a group that is about to stop.
func (r *Router) EndRules(ctx context.Context, lost []string) error {
	nodes, err := r.Nodes(ctx)
	for _, node := range without(nodes, lost) {
		if _, errs := Ask[struct{}](ctx, r, []string{node}, EndRules, struct{}{}); errs[0] != nil {
			err = fmt.Errorf("node %s cannot end the rules of `dyad keep`: %w", node, errs[0])
			continue
		}
		// So that each ledger has it.
		_, err = r.Kept(ctx, KeepQuery{Lost: lost})
		break
	}
	return err
}

// Unsaved words the failure of FinishKept. otherwise says what has not been done for it.
func Unsaved(err error, otherwise string) error {
	return failure.New(unix.EIO, "%w. So %s: try again once that is mended, or give up those results with --now", err, otherwise)
}
