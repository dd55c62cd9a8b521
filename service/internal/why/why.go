// Package why says what state a name is in, and what would end a wait for it.
// The catalog knows only what is published, so each node is asked what it has
// under the name (find.go), and the asking node puts the answers together.
package why

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"dyad/internal/local"
	"dyad/internal/mirror"
	"dyad/internal/peer"
	"dyad/internal/text"
	"dyad/service/internal/store"
	"dyad/service/internal/writers"
)

const (
	// findTime leaves time to answer a node that has asked for an explanation.
	findTime = 1200 * time.Millisecond
	// largeGroup is the size above which a wait asks only the nodes that the catalog
	// names. Otherwise a stall of every node would have each call all others.
	largeGroup = 64
)

// Explainer answers for one node.
type Explainer struct {
	Store   *store.Store
	Writers *writers.Writers
	Router  *peer.Router
	// Waiting lists what the node's programs wait for.
	Waiting func() []local.Pending

	queue queue
}

// Answerer returns that of a request of another node's, or nil if it is not the Explainer's.
func (x *Explainer) Answerer(op peer.Op) peer.Answerer {
	switch op {
	case peer.Find:
		return peer.Answering(x.find)
	case peer.Explain:
		return peer.Answering(func(ctx context.Context, q peer.Inquiry) ([]local.Reason, error) { return x.explain(ctx, q, true) })
	}
	return nil
}

// Explain asks every node about a name.
func (x *Explainer) Explain(ctx context.Context, q local.Question) (local.Reason, error) {
	reasons, err := x.explain(ctx, peer.Inquiry{Questions: []local.Question{q}}, true)
	if err != nil {
		return local.Reason{}, err
	}
	return reasons[0], nil
}

// subject is a name, and what the group knows of it.
type subject struct {
	local.Question
	name   string
	space  *store.Space
	found  []local.Reason
	silent []string
}

// explain takes no more questions than fit in one request.
func (x *Explainer) explain(ctx context.Context, inquiry peer.Inquiry, thorough bool) ([]local.Reason, error) {
	nodes, err := x.Router.Nodes(ctx)
	if err != nil {
		return nil, err
	}
	subjects, spaces := make([]subject, len(inquiry.Questions)), map[string]*store.Space{}
	for i, q := range inquiry.Questions {
		if spaces[q.Namespace] == nil {
			sp, err := x.Store.Use(q.Namespace)
			if err != nil {
				return nil, err
			}
			defer sp.Release()
			if spaces[q.Namespace], err = sp, sp.Refresh(ctx); err != nil {
				return nil, err
			}
		}
		subjects[i] = subject{Question: q, name: string(q.Name), space: spaces[q.Namespace]}
	}
	if thorough = thorough || len(nodes) <= largeGroup; !thorough {
		nodes = x.involved(subjects)
	}
	silent := x.ask(ctx, nodes, inquiry, subjects)
	reasons, spelling := make([]local.Reason, len(subjects)), speller{}
	for i, s := range subjects {
		s.silent = silent
		if reasons[i] = s.explain(spelling); !thorough && reasons[i].Cause == local.CauseAbsent {
			reasons[i].Text += " (`dyad why` asks every node)"
		}
	}
	return reasons, nil
}

func (x *Explainer) involved(subjects []subject) []string {
	nodes := []string{x.Store.Node}
	for _, s := range subjects {
		nodes = append(nodes, s.space.Writers(s.name)...)
		if e, published := s.space.Lookup(s.name); published {
			nodes = append(nodes, e.Owner)
		}
		for _, task := range s.space.Producers(s.name) {
			nodes = append(nodes, task.Owner)
		}
	}
	slices.SortFunc(nodes, peer.CompareNodes)
	return slices.Compact(nodes)
}

// ask gives each subject the nodes' findings, the weightiest first, and returns the nodes that do not answer.
func (x *Explainer) ask(ctx context.Context, nodes []string, inquiry peer.Inquiry, subjects []subject) (silent []string) {
	ctx, cancel := context.WithTimeout(ctx, findTime)
	defer cancel()
	silent = inquiry.Silent
	nodes = slices.DeleteFunc(nodes, func(node string) bool { return slices.Contains(silent, node) })
	answers, errs := peer.Ask[[][]local.Reason](ctx, x.Router, nodes, peer.Find, inquiry.Questions)
	for i, answer := range answers {
		if errs[i] != nil || len(answer) != len(subjects) {
			silent = append(silent, nodes[i])
			continue
		}
		for j := range subjects {
			subjects[j].found = append(subjects[j].found, answer[j]...)
		}
	}
	for _, s := range subjects {
		slices.SortStableFunc(s.found, func(a, b local.Reason) int {
			return cmp.Compare(slices.Index(byWeight, a.Cause), slices.Index(byWeight, b.Cause))
		})
	}
	return silent
}

// byWeight orders the causes that nodes find. Those up to CauseBlocked count even if the name is published.
var byWeight = []local.Cause{local.CauseWriting, local.CauseHeld, local.CauseUnfinished, local.CauseChanged, local.CauseBlocked,
	local.CauseUntracked, local.CauseNamespace}

func (s *subject) explain(spelling speller) local.Reason {
	e, published := s.space.Lookup(s.name)
	tasks, hasTasks := s.space.Progress(s.name)
	var first local.Reason
	if len(s.found) > 0 {
		first = s.found[0]
	}
	rank := slices.Index(byWeight, first.Cause)
	switch {
	case s.Seal || s.name == "" || !published && (s.space.IsDir(s.name) || hasTasks && tasks.Dir == s.name):
		return s.directory(tasks, hasTasks)
	case rank >= 0 && rank <= slices.Index(byWeight, local.CauseBlocked) && (!published || s.holdsUp(e)):
		return s.inProgress()
	case published:
		return s.published(e)
	}
	if claim, claimed := s.space.Claimed(s.name); claimed {
		return local.Reason{Cause: local.CauseOrigin, Node: claim.Owner, Text: "node " + claim.Owner + " is reading it from the origin, and a wait ends when that is done"}
	} else if node, begun := s.space.Writer(s.name); begun && slices.Contains(s.silent, node) {
		return silentNode(node, "node "+node+" was writing it")
	}
	r := s.unpublished(first, tasks, hasTasks, spelling)
	if r.Text = "nobody has published it, " + r.Text; len(s.silent) > 0 {
		r.Text += "; no answer from node " + text.List(s.silent, len(s.silent)) + ", whose files are not known"
	}
	return r
}

// holdsUp drops the findings that do not keep a published version from its readers, and reports whether any is left.
func (s *subject) holdsUp(e mirror.Entry) bool {
	s.found = slices.DeleteFunc(s.found, func(r local.Reason) bool {
		waitsThere := r.Node == e.Owner || r.Cause == local.CauseWriting || r.Cause == local.CauseHeld || r.Cause == local.CauseBlocked
		return !waitsThere && r.Node != s.space.Node || slices.Index(byWeight, r.Cause) > slices.Index(byWeight, local.CauseBlocked)
	})
	return len(s.found) > 0
}

func (s *subject) inProgress() local.Reason {
	r := s.found[0]
	var others []string
	for _, other := range s.found[1:] {
		if other.Cause == r.Cause && other.Node != r.Node && r.Cause != local.CauseBlocked {
			others = append(others, other.Node)
		}
	}
	if len(others) > 0 {
		r.Text += "; the same holds on node " + text.List(others, len(others))
	}
	return r
}

func silentNode(node, did string) local.Reason {
	return local.Reason{Cause: local.CauseSilent, Node: node, Text: did + ", and does not answer: start its service again, or produce the file again"}
}

func (s *subject) published(e mirror.Entry) local.Reason {
	did := fmt.Sprintf("node %s has published it (%s, written at %s)", e.Owner, text.Bytes(e.Size), text.Clock(time.Unix(0, e.Mtime)))
	if !slices.Contains(s.silent, e.Owner) {
		return local.Reason{Cause: local.CausePublished, Node: e.Owner, Text: did + ", so an open does not wait"}
	}
	r := silentNode(e.Owner, did)
	r.Text = strings.Replace(r.Text, ": start", ": unless a copy, a replica or a destination has it, start", 1)
	return r
}

// unpublished words what follows "nobody has published it".
func (s *subject) unpublished(found local.Reason, tasks mirror.Progress, hasTasks bool, spelling speller) local.Reason {
	r := found
	if r.Cause == "" {
		if near := spelling.closest(s.space, s.name); near != "" {
			r = local.Reason{Cause: local.CauseSpelling, Text: "but " + text.Name(near) + " is published: check the spelling on both sides"}
		}
	}
	switch {
	case hasTasks && r.Cause != "":
		r.Text += "; " + describeTasks(tasks, s.silent).Text
	case hasTasks:
		r = describeTasks(tasks, s.silent)
		r.Text = "and " + r.Text
	case r.Cause == "":
		r = local.Reason{Cause: local.CauseAbsent, Text: "and no program has it open for writing: a wait ends when one writes and closes it under DYAD"}
	}
	return r
}

func (s *subject) directory(tasks mirror.Progress, hasTasks bool) local.Reason {
	r := local.Reason{Cause: local.CauseUnsealed, Text: "no task has begun it: a listing under --in waits for the end of a `dyad run --out` task, or for `dyad seal`"}
	if hasTasks {
		r = describeTasks(tasks, s.silent)
	}
	r.Text = fmt.Sprintf("it is a directory with %s directly in it, and %s", text.Count(s.space.CountFiles(s.name), "published file"), r.Text)
	return r
}

func describeTasks(p mirror.Progress, silent []string) local.Reason {
	dir := cmp.Or(text.Name(p.Dir), "the whole directory")
	switch {
	case p.Failure != "":
		return local.Reason{Cause: local.CauseTaskFailed, Text: fmt.Sprintf("the task that produces %s %s: run that task again", dir, p.Failure)}
	case p.Sealed:
		return local.Reason{Cause: local.CauseSealed, Text: dir + " is sealed, so nothing waits for a name that it lacks"}
	}
	r := local.Reason{Cause: local.CauseTasks, Text: fmt.Sprintf("%d of %s of %s finished", p.Done, text.Count(p.Writers, "writer"), dir)}
	running := int64(len(p.Running))
	if nodes := slices.Compact(p.Running); running > 0 {
		r.Node = nodes[0]
		r.Text += fmt.Sprintf(", %d still running on node %s", running, text.List(nodes, len(nodes)))
		if i := slices.IndexFunc(nodes, func(node string) bool { return slices.Contains(silent, node) }); i >= 0 {
			r.Text += " (node " + nodes[i] + " does not answer)"
		}
	}
	if missing := p.Writers - p.Done - running; missing > 0 {
		r.Text += fmt.Sprintf(", %d not yet started", missing)
	}
	r.Text += ": a wait ends when all have, or with `dyad seal`"
	return r
}
