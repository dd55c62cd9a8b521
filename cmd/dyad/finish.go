package main

// This file has `dyad stop` finish what `dyad keep` has outstanding.

import (
	"context"
	"os"
	"strings"

	"dyad/client"
	"dyad/internal/local"
	"dyad/internal/peer"
	"dyad/internal/request"
	"dyad/internal/settings"
)

// keepMark is a file that exists while the group has a rule. It spares a stop the
// question, and tells it of results that may be unsaved when no service answers.
func keepMark(place settings.Place) string {
	if place.FluxURI != "" {
		return place.StateDir + "/keeping"
	}
	return place.Group + "/dyad/keeping"
}

// finish is a stop's wait for what is outstanding.
type finish struct {
	env   settings.Env
	place settings.Place
	// here limits it to this node's files.
	here bool
	peer.KeepWait
	// endsGroup says that there are rules, and that they end with this stop.
	endsGroup bool
}

func (f *finish) run(ctx context.Context) error {
	_, err := os.Stat(keepMark(f.place))
	marked := err == nil
	if !marked && (f.here || f.place.FluxURI == "") {
		return nil
	} else if c, err := dialIfReady(ctx, f.env); err == nil {
		// Under Flux each rank has its own mark, which is up to date only if its service runs.
		if c.Close(); !marked {
			return nil
		}
	}
	nested, hasRules := isNested(f.place), marked
	if f.here && nested {
		return nil
	} else if f.here {
		f.Owner = nodeName(f.place)
	}
	err = withControlRouter(ctx, f.env, f.place, func(router *peer.Router) error {
		if !marked {
			if kept, _ := router.Kept(ctx, f.KeepQuery); len(kept.Rules) == 0 {
				return nil
			}
		}
		hasRules, f.endsGroup = true, !f.here && !nested
		if err := f.await(ctx, router); err != nil || !f.endsGroup {
			return err
		}
		return router.Inherit(ctx, f.Lost)
	})
	if err != nil && hasRules {
		return peer.Unsaved(err, "nothing was stopped")
	}
	return nil
}

// isNested reports whether the services are an enclosing Flux instance's, which a stop leaves running.
func isNested(place settings.Place) bool {
	if place.FluxURI == "" {
		return false
	}
	b, err := askBroker(place.FluxURI)
	return err == nil && b.groupBroker().uri != b.uri
}

func nodeName(place settings.Place) string {
	if place.Node == "" && place.FluxURI != "" {
		rank, _ := broker{uri: place.FluxURI}.run("getattr", "rank")
		return strings.TrimSpace(rank)
	}
	return place.Node
}

func (f *finish) await(ctx context.Context, router *peer.Router) error {
	timeout, _ := settings.Get(f.env, "DYAD_TIMEOUT", settings.Duration)
	ctx, end := request.New(ctx, 0, timeout)
	defer end()
	f.Notice = func(line string) { warn("%s", line) }
	return withProgress(ctx, "keeping", "", func(ctx context.Context, _ string, show func(client.Progress)) error {
		f.Progress = func(p local.Progress) error {
			show(p)
			return nil
		}
		return router.FinishKept(ctx, &f.KeepWait)
	})
}

// endRules keeps a later job in the same place from writing to this one's destinations.
func (f *finish) endRules(ctx context.Context) error {
	return withControlRouter(ctx, f.env, f.place, func(router *peer.Router) error { return router.EndRules(ctx, f.Lost) })
}
