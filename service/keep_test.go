package service

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"dyad/internal/local"
	"dyad/internal/text"
	"dyad/internal/trace"
)

// programKeep has the calls of `dyad keep`, `dyad why` and `dyad trace`.
func (s *script) programKeep(p *program, verb, path string, args []string) (string, error) {
	switch verb {
	case "saves", "replicates":
		how := local.Keeping{Delete: args[2] == "deleting"}
		if verb == "saves" {
			how.Dest = text.Exact(s.path(p.node, args[1]))
		} else {
			how.Replicas = s.number(args[1])
		}
		rule, _ := json.Marshal(how)
		_, err := p.call(local.Request{Op: local.OpKeep, Path: path, Rest: rule})
		return done, err
	case "cancels":
		return done, p.tell(local.OpKeep, local.Abandon, path)
	case "awaits-kept":
		return done, p.tell(local.OpKept, local.Wait, path)
	case "cleans":
		return done, p.tell(local.OpClean, 0, path)
	case "stops-group":
		return done, p.tell(local.OpStop, local.Tree, "")
	case "counts-rules":
		var kept local.Kept
		err := p.askJSON(local.OpKept, path, &kept)
		return fmt.Sprint(len(kept.Rules)), err
	case "asks-why":
		// The words that follow must be in the sentence.
		var reason local.Reason
		err := p.askJSON(local.OpWhy, path, &reason)
		if !strings.Contains(reason.Text, strings.TrimSpace(strings.Join(args[1:], " "))) {
			return strings.ReplaceAll(reason.Text, ":", ","), err
		}
		return string(reason.Cause), err
	case "sees-reason":
		var status local.Status
		var reason local.Reason
		if err := cmp.Or(p.askJSON(local.OpStatus, "", &status), p.askJSON(local.OpWhy, path, &reason)); err != nil {
			return "", err
		}
		return fmt.Sprint(slices.ContainsFunc(status.Nodes, func(n local.NodeStatus) bool {
			return slices.ContainsFunc(n.Waiting, func(w local.Pending) bool { return w.Reason == reason.Text && w.Command == "sleep 3600" })
		})), nil
	case "traces":
		return p.traced(args[0])
	}
	return s.programGrowth(p, verb, path, args)
}

func (p *program) askJSON(op local.Op, path string, answer any) error {
	r, err := p.call(local.Request{Op: op, Path: path})
	if err != nil {
		return err
	}
	return json.Unmarshal(r.data, answer)
}

// traced lists the events of a name, each as its node and its kind.
func (p *program) traced(name string) (string, error) {
	r, err := p.call(local.Request{Op: local.OpTrace})
	if err != nil {
		return "", err
	}
	timeline, err := trace.Parse(r.data)
	if err != nil {
		return "", err
	}
	var events []string
	for _, n := range timeline.Nodes {
		for _, e := range n.Events {
			if e.Name == name {
				events = append(events, n.Name+"-"+e.Kind.String())
			}
		}
	}
	return strings.Join(events, " "), nil
}
