package service

// This file answers the requests that concern the node or its group, and no file.

import (
	"context"
	"errors"
	"os"
	"slices"

	"dyad/catalog"
	"dyad/internal/local"
	"dyad/internal/settings"
)

// maxListed bounds each list in a node's status.
const maxListed = 200

func (s *Service) status() local.NodeStatus {
	<-s.wired
	row := local.NodeStatus{Name: s.Node, PID: os.Getpid(), DTL: s.router.InUse(), Mode: s.Modes.String(), Reachable: true, Posix: s.Posix,
		Producer: s.Producer, Consumer: s.Consumer, BytesCached: s.store.CachedBytes()}
	if s.exporter != nil {
		row.Metrics = s.exporter.Address
	}
	if s.Mounts != nil {
		row.Mounts = s.Mounts.Points()
	}
	if hosted, ok := s.Catalog.(catalog.Hosted); ok {
		row.Leads, row.CatalogDTL = hosted.Role()
	}
	s.counts.Fill(&row)
	row.Waiters, row.Waiting = oldestFirst(s.node.Waiting())
	row.UnfinishedFiles, row.Unfinished = oldestFirst(s.writers.Unfinished())
	row.SetAsideFiles, row.SetAside = oldestFirst(s.store.SetAside())
	return row
}

func oldestFirst(all []local.Pending) (count int, listed []local.Pending) {
	slices.SortFunc(all, func(a, b local.Pending) int { return a.Since.Compare(b.Since) })
	return len(all), append([]local.Pending{}, all[:min(len(all), maxListed)]...)
}

func (s *Service) raise(ctx context.Context, modes settings.Modes) ([]byte, error) {
	<-s.wired
	err := s.router.Admit(ctx, modes)
	return s.router.Card(), err
}

func (s *Service) mount(ctx context.Context, point, namespace string, undo bool) error {
	if s.Mounts == nil {
		return errors.New("its service was not started by `dyad start`, and makes no mounts")
	} else if undo {
		return s.Mounts.Unmount(ctx, point)
	}
	return s.Mounts.Mount(ctx, point, namespace)
}

// group is the session.Group of a Service.
type group struct{ *Service }

func (g group) Status(ctx context.Context) (local.Status, error) { return g.router.Status(ctx) }

func (g group) Probe(ctx context.Context) ([]local.Probe, error) { return g.router.Probe(ctx) }

func (g group) Mount(ctx context.Context, point, namespace string, undo bool) ([]local.NodeFailure, error) {
	return g.router.Mount(ctx, point, namespace, undo)
}

func (g group) Stop(ctx context.Context, all bool) (err error) {
	if all {
		_, err = g.router.StopOthers(ctx)
	}
	g.askStop()
	return err
}

func (g group) Route(ctx context.Context, node string) ([]byte, error) {
	secret, err := g.Catalog.Secret(ctx)
	if err != nil {
		return nil, err
	}
	card, err := g.Catalog.Member(ctx, node)
	return slices.Concat(secret, card), err
}
