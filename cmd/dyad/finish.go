package main

// This file has `dyad stop` finish what `dyad keep` has outstanding.

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"

	"dyad/client"
	"dyad/internal/local"
	"dyad/internal/peer"
	"dyad/internal/request"
	"dyad/internal/settings"
)

// finishRounds is how often a stop waits anew for what programs have published meanwhile.
const finishRounds = 3

// keepMark is a file that exists while the group has a rule. It spares a stop the
// question, and tells it of results that may be unsaved when no service answers.
func keepMark(place settings.Place) string {
	if place.FluxURI != "" {
		return place.StateDir + "/keeping"
	}
	return place.Group + "/dyad/keeping"
}

// finishKeeping waits until the group's results, or with here this node's, are kept. It reports whether there is any rule.
func finishKeeping(ctx context.Context, env settings.Env, place settings.Place, here bool) (hasRules bool, err error) {
	_, unmarked := os.Stat(keepMark(place))
	var q peer.KeepQuery
	if here || unmarked != nil && place.FluxURI != "" {
		// Under Flux each rank has its own mark, which is up to date only if its service runs.
		c, err := dialIfReady(ctx, env)
		if err == nil {
			defer c.Close()
		}
		if unmarked != nil && (here || err == nil) {
			return false, nil
		} else if err == nil {
			q.Owner = c.Service().Node
		} else if here {
			q.Owner = nodeName(place)
		}
	} else if unmarked != nil {
		return false, nil
	}
	err = withControlRouter(ctx, env, place, func(router *peer.Router) error {
		if kept, _ := router.Kept(ctx, q); unmarked != nil && len(kept.Rules) == 0 {
			return nil
		}
		hasRules = true
		return awaitAllKept(ctx, env, router, q)
	})
	if err != nil && (hasRules || unmarked == nil) {
		return true, peer.Unsaved(err, "nothing was stopped")
	}
	return hasRules, nil
}

// nodeName is for a node whose service cannot be asked.
func nodeName(place settings.Place) string {
	if place.Node == "" && place.FluxURI != "" {
		rank, _ := broker{uri: place.FluxURI}.run("getattr", "rank")
		return strings.TrimSpace(rank)
	}
	return place.Node
}

func awaitAllKept(ctx context.Context, env settings.Env, router *peer.Router, q peer.KeepQuery) error {
	timeout, _ := settings.Get(env, "DYAD_TIMEOUT", settings.Duration)
	ctx, end := request.New(ctx, 0, timeout)
	defer end()
	said := map[string]bool{}
	notice := func(line string) {
		if !said[line] {
			said[line] = true
			warn("%s", line)
		}
	}
	for range finishRounds {
		err := withProgress(ctx, "keeping", "", func(ctx context.Context, _ string, show func(client.Progress)) error {
			return router.AwaitKept(ctx, peer.KeepWait{KeepQuery: q, Final: true, Notice: notice, Progress: func(p local.Progress) error {
				show(p)
				return nil
			}})
		})
		if err != nil {
			return err
		} else if kept, err := router.Kept(ctx, q); err != nil || !slices.ContainsFunc(kept.Rules, func(r local.Rule) bool { return r.Files > 0 }) {
			return err
		}
	}
	return errors.New("programs go on publishing files that are to be kept")
}

// endRules keeps a later job in the same place from writing to this one's destinations.
func endRules(ctx context.Context, env settings.Env, place settings.Place) error {
	return withControlRouter(ctx, env, place, func(router *peer.Router) error { return router.EndRules(ctx) })
}
