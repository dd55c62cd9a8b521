package why

// This file says what one node has under a name.

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"dyad/internal/disk"
	"dyad/internal/local"
	"dyad/internal/mirror"
	"dyad/internal/proc"
	"dyad/internal/text"
	"dyad/service/internal/draft"
	"dyad/service/internal/store"
	"dyad/service/internal/writers"
)

func (x *Explainer) find(_ context.Context, questions []local.Question) ([][]local.Reason, error) {
	// These waits know their own reason.
	blocked := map[string]string{}
	for _, w := range x.Waiting() {
		if w.Question == nil {
			blocked[w.Path] = w.Reason
		}
	}
	spaces, all := x.Store.Spaces(), make([][]local.Reason, len(questions))
	for i, q := range questions {
		if mirror.ValidName(string(q.Name)) {
			all[i] = x.findName(spaces, q, blocked)
		}
	}
	return all, nil
}

func (x *Explainer) findName(spaces []*store.Space, q local.Question, blocked map[string]string) (found []local.Reason) {
	node, name := x.Store.Node, string(q.Name)
	add := func(cause local.Cause, format string, args ...any) {
		found = append(found, local.Reason{Cause: cause, Node: node, Text: fmt.Sprintf(format, args...)})
	}
	var untracked, known []string
	for _, sp := range spaces {
		e, published := sp.Lookup(name)
		for _, d := range sp.ManagedDirs() {
			f := d.File(name)
			here := f.Inspect(store.Reader{})
			activity, active := x.Writers.Activity(f)
			if active || here.Presence == store.Own || here.Presence == store.Copied {
				known = append(known, f.Path)
			} else if here.Presence == store.Untracked || here.Presence == store.Edited {
				untracked = append(untracked, f.Path)
			}
			switch {
			case sp.Namespace != q.Namespace && (active || published && e.Owner == node):
				add(local.CauseNamespace, "but node %s has it in the namespace %s, and this is %s: set DYAD_KVS_NAMESPACE alike on both sides",
					node, text.Name(sp.Namespace), text.Name(q.Namespace))
			case sp.Namespace != q.Namespace:
			case active:
				found = append(found, describeActivity(node, activity))
			case here.Record.Owned() && here.Presence == store.Absent:
				add(local.CauseChanged, "its file on node %s was removed without DYAD: produce it again", node)
			case here.Presence == store.Own && !here.Stamp.SameBytes(here.Record.Stamp()):
				add(local.CauseChanged, "its file on node %s was changed without DYAD: `dyad publish` there publishes it as it is now", node)
			case blocked[f.Path] != "":
				add(local.CauseBlocked, "a program on node %s waits for it, since %s", node, blocked[f.Path])
			}
		}
	}
	if i := slices.IndexFunc(untracked, func(path string) bool { return !slices.Contains(known, path) }); i >= 0 {
		was := "was"
		if disk.HasWriter(untracked[i]) {
			was = "is being"
		}
		add(local.CauseUntracked, "but %s on node %s %s written without DYAD, or in a directory that is only consumed: "+
			"`dyad publish` there publishes it, as `dyad run` does from the start", text.Name(untracked[i]), node, was)
	}
	return found
}

func describeActivity(node string, a writers.Activity) local.Reason {
	r, since := local.Reason{Node: node, Cause: local.CauseHeld}, text.Clock(a.Since)
	switch {
	case a.Failure != "" && a.State == draft.Unreadable:
		r.Cause, r.Text = local.CauseUnfinished, fmt.Sprintf("it is complete on node %s, but not published: %s", node, a.Failure)
	case a.Failure != "":
		r.Cause, r.Text = local.CauseUnfinished, fmt.Sprintf("it is unfinished on node %s since %s, where %s: a rerun ends the wait, or `dyad publish` there publishes it as it is",
			node, since, a.Failure)
	case len(a.Open) > 0:
		r.Cause, r.Text = local.CauseWriting, fmt.Sprintf("%s on node %s is writing it since %s", programs(a.Open), node, since)
		if len(a.Closed) > 0 {
			r.Text += fmt.Sprintf(", and %d of its %d writers finished", len(a.Closed), len(a.Closed)+len(a.Open))
		}
		r.Text += ": a wait ends when it is closed"
	case a.State == draft.HeldForTask:
		r.Text = fmt.Sprintf("it is complete on node %s, and held for the end of its `dyad run` task: a wait ends when that exits 0", node)
	case a.State == draft.Closing || a.State == draft.Writing:
		r.Cause, r.Text = local.CauseWriting, fmt.Sprintf("its writer on node %s has closed it, but another process there, such as a child, still has it open for writing: a wait ends when that closes it", node)
	default:
		r.Text = fmt.Sprintf("it is closed on node %s, and about to be published", node)
	}
	return r
}

func programs(pids []int) string {
	first := "a program whose pid cannot be seen"
	if pids[0] > 0 {
		first = fmt.Sprintf("%s (pid %d)", cmp.Or(text.Name(proc.Command(pids[0])), "a program"), pids[0])
	}
	if len(pids) > 1 {
		first += fmt.Sprintf(", with %d more,", len(pids)-1)
	}
	return first
}
