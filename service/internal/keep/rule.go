package keep

// This file makes and ends rules.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"dyad/internal/failure"
	"dyad/internal/local"
	"dyad/internal/mirror"
	"dyad/internal/peer"
	"dyad/internal/settings"
	"dyad/internal/text"
)

// Add makes the rules for a name, and returns when the nodes that answer follow them.
func (k *Keeper) Add(ctx context.Context, namespace, name string, how local.Keeping, notice func(string)) error {
	var rules []mirror.Rule
	if how.Dest != "" {
		rules = append(rules, mirror.Rule{RuleID: mirror.RuleID{Namespace: namespace, Name: name}, Dest: filepath.Clean(string(how.Dest)), Delete: how.Delete})
	}
	if how.Replicas > 0 {
		rules = append(rules, mirror.Rule{RuleID: mirror.RuleID{Namespace: namespace, Name: name, Replicates: true}, Replicas: how.Replicas})
	}
	nodes, err := k.Fetcher.Router.Nodes(ctx)
	switch {
	case len(rules) == 0 || how.Replicas < 0 || how.Delete && how.Dest == "":
		return failure.New(unix.EINVAL, "a rule needs a destination, or at least one replica, and deletes only in a destination")
	case how.Dest != "" && (how.Dest[0] != '/' || len(how.Dest) >= unix.PathMax || strings.ContainsRune(string(how.Dest), 0)):
		return failure.New(unix.EINVAL, "the destination must be an absolute path of less than %d bytes", unix.PathMax)
	case err != nil:
		return err
	case how.Replicas >= len(nodes):
		return failure.New(unix.EINVAL, "%s would take %d nodes, and the group has %d (%s): start more, or ask for fewer",
			text.Count(how.Replicas, "replica"), uint64(how.Replicas)+1, len(nodes), text.List(nodes, len(nodes)))
	}
	if err := cmp.Or(k.Store.Home().Refresh(ctx), k.overlap(rules)); err != nil {
		return err
	} else if how.Dest != "" && !k.has(rules[0]) {
		if err := k.prepareDest(ctx, rules[0], nodes); err != nil {
			return err
		}
	}
	for _, rule := range rules {
		if k.has(rule) {
			continue
		} else if err := k.Store.SetRule(ctx, rule); err != nil {
			return cmp.Or(k.overlap(rules), err)
		}
	}
	kept, err := k.Fetcher.Router.Kept(ctx, peer.KeepQuery{})
	k.tending.Lock()
	defer k.tending.Unlock()
	// `dyad stop` relies on the mark.
	if k.updateMark(true); k.Mark != "" && k.marked && err == nil {
		_, err = os.Stat(k.Mark)
	}
	if len(kept.Silent) > 0 {
		notice(fmt.Sprintf("node %s does not answer, and follows the rule once it does", text.List(kept.Silent, len(kept.Silent))))
	}
	return err
}

func (k *Keeper) has(rule mirror.Rule) bool {
	return slices.ContainsFunc(k.Store.Rules(), func(other mirror.Rule) bool {
		rule.Serial = other.Serial
		return rule == other
	})
}

func (k *Keeper) overlap(rules []mirror.Rule) error {
	for _, other := range k.Store.Rules() {
		if slices.ContainsFunc(rules, other.Overlaps) {
			return failure.New(unix.EEXIST, "node %s refuses the rule, since it overlaps the one that %s: end that with `dyad keep --cancel`", k.Store.Node, describe(other))
		}
	}
	return nil
}

func describe(rule mirror.Rule) string {
	what := cmp.Or(text.Name(rule.Name), "the whole directory")
	if rule.Replicates {
		return fmt.Sprintf("keeps %s of %s", text.Count(rule.Replicas, "replica"), what)
	}
	return fmt.Sprintf("keeps %s in %s", what, text.Name(rule.Dest))
}

// Cancel ends the rules of a name.
func (k *Keeper) Cancel(ctx context.Context, namespace, name string) error {
	if err := k.Store.Home().Refresh(ctx); err != nil {
		return err
	}
	rules := k.Store.Rules()
	i := slices.IndexFunc(rules, func(r mirror.Rule) bool { return r.Meets(namespace, name) })
	switch ended, err := k.end(ctx, func(r mirror.Rule) bool { return r.Namespace == namespace && r.Name == name }); {
	case err != nil:
		return err
	case ended > 0:
		_, err = k.Fetcher.Router.Kept(ctx, peer.KeepQuery{})
		return err
	case i >= 0:
		return failure.New(unix.ENOENT, "no rule is for this very path, but one %s: name that", describe(rules[i]))
	}
	return failure.New(unix.ENOENT, "no rule keeps it: `dyad keep` lists them")
}

// EndAll ends every rule.
func (k *Keeper) EndAll(ctx context.Context) error {
	_, err := k.end(ctx, func(mirror.Rule) bool { return true })
	return err
}

func (k *Keeper) end(ctx context.Context, chosen func(mirror.Rule) bool) (ended int, err error) {
	for _, rule := range k.Store.Rules() {
		if chosen(rule) && err == nil {
			ended, err = ended+1, k.Store.SetRule(ctx, mirror.Rule{RuleID: rule.RuleID})
		}
	}
	return ended, err
}

// destCheck is the question of peer.CheckDest.
type destCheck struct {
	Dest text.Exact `json:"dest"`
	// Probe, if set, is the name of a file that the asking node has made there.
	Probe string `json:"probe,omitempty"`
}

// prepareDest makes the destination, and sees to it that every node has that very directory and can write there.
func (k *Keeper) prepareDest(ctx context.Context, rule mirror.Rule, nodes []string) error {
	check := destCheck{Dest: text.Exact(rule.Dest)}
	if err := k.checkOn(ctx, nodes, check); err != nil {
		return err
	}
	err := os.MkdirAll(rule.Root(), 0o777)
	if err == nil {
		check.Probe, err = makeProbe(rule.Root())
	}
	if err != nil {
		return failure.At("node "+k.Store.Node, unwritable(rule, err))
	}
	defer os.Remove(rule.Root() + "/" + check.Probe)
	return k.checkOn(ctx, nodes, check)
}

func makeProbe(dir string) (base string, err error) {
	probe, err := os.CreateTemp(dir, local.TempPrefix+"probe-")
	if err != nil {
		return "", err
	}
	_, err = probe.WriteString("dyad")
	if err = cmp.Or(err, probe.Close()); err != nil {
		os.Remove(probe.Name())
	}
	return filepath.Base(probe.Name()), err
}

func unwritable(rule mirror.Rule, err error) error {
	return failure.Disk("write to the destination "+text.Name(rule.Root()), failure.Plain(err))
}

// checkOn leaves the nodes that do not answer to find out later.
func (k *Keeper) checkOn(ctx context.Context, nodes []string, check destCheck) (first error) {
	_, errs := peer.Ask[struct{}](ctx, k.Fetcher.Router, nodes, peer.CheckDest, check)
	var failed []string
	for i, err := range errs {
		if peer.IsRefusal(err) {
			first, failed = cmp.Or(first, err), append(failed, nodes[i])
		}
	}
	if len(failed) > 1 {
		return failure.New(unix.EINVAL, "node %s: %w (%d nodes failed in all)", failed[0], first, len(failed))
	} else if first != nil {
		return failure.New(unix.EINVAL, "node %s: %w", failed[0], first)
	}
	return nil
}

func (k *Keeper) checkDest(_ context.Context, check destCheck) (none struct{}, err error) {
	rule := mirror.Rule{Dest: string(check.Dest)}
	if !filepath.IsAbs(rule.Dest) {
		return none, errors.New("the destination is not an absolute path")
	} else if err := k.checkApart(settings.ForNode(rule.Dest, k.Store.Node)); err != nil || check.Probe == "" {
		return none, err
	}
	root, err := openRoot(rule)
	if err != nil {
		return none, err
	} else if _, err := os.Lstat(root + "/" + filepath.Base(check.Probe)); err != nil {
		return none, fmt.Errorf("%s is another directory there than on the node that asks (%w): name one that all nodes share", text.Name(root), failure.Plain(err))
	}
	probe, err := makeProbe(root)
	if err != nil {
		return none, unwritable(rule, err)
	}
	return none, os.Remove(root + "/" + probe)
}

func (k *Keeper) checkApart(dest string) error {
	others := map[string]string{k.Origin: "origin", k.Home: "managed directory"}
	for _, sp := range k.Store.Spaces() {
		for _, d := range sp.ManagedDirs() {
			others[d.Root] = "managed directory"
		}
	}
	for _, point := range k.Mounts() {
		others[point] = "mount"
	}
	real, _ := settings.RealPath(dest)
	for dir, kind := range others {
		if settings.Overlap(dir, dest) || settings.Overlap(dir, real) {
			return fmt.Errorf("the destination %s overlaps the %s %s: name one that lies apart", text.Name(dest), kind, text.Name(dir))
		}
	}
	return nil
}
