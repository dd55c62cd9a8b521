package service

// This file answers the requests that concern the node or its group, and no file.

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"dyad/catalog"
	"dyad/internal/ledger"
	"dyad/internal/local"
	"dyad/internal/peer"
	"dyad/internal/proc"
	"dyad/internal/settings"
	"dyad/internal/text"
	"dyad/internal/trace"
	"dyad/service/internal/metrics"
	"dyad/service/internal/store"
)

// maxListed bounds each list in a node's status.
const maxListed = 200

func (s *Service) status() local.NodeStatus {
	<-s.wired
	row := local.NodeStatus{Name: s.Node, PID: os.Getpid(), DTL: s.router.InUse(), Mode: s.Modes.String(), Reachable: true, Posix: s.Posix, Trace: s.Trace,
		Producer: s.Producer, Consumer: s.Consumer, BytesCached: s.store.CachedBytes(), BytesInReplicas: s.store.ReplicaBytes()}
	if s.exporter != nil {
		row.Metrics = s.exporter.Address
	}
	row.Mounts, row.Keeps = s.mountPoints(), s.keeper.Outstanding()
	total := sumOf(row.Keeps)
	row.OutstandingFiles, row.OutstandingBytes = total.Files, total.Bytes
	if hosted, ok := s.Catalog.(catalog.Hosted); ok {
		row.Leads, row.CatalogDTL = hosted.Role()
	}
	s.counts.Fill(&row)
	row.Writers, row.Writing = oldestFirst(s.writers.Writing())
	row.Waiters, row.Waiting = oldestFirst(s.node.Waiting())
	row.UnfinishedFiles, row.Unfinished = oldestFirst(s.writers.Unfinished())
	row.SetAsideFiles, row.SetAside = oldestFirst(s.store.SetAside())
	return row
}

func oldestFirst(all []local.Pending) (count int, listed []local.Pending) {
	slices.SortFunc(all, func(a, b local.Pending) int { return a.Since.Compare(b.Since) })
	listed = append([]local.Pending{}, all[:min(len(all), maxListed)]...)
	for i, p := range listed {
		if p.PID > 0 {
			listed[i].Command = text.Name(proc.Command(p.PID))
		}
	}
	return len(all), listed
}

func sumOf(rules []local.Rule) (total local.Rule) {
	for _, r := range rules {
		total.Files, total.Bytes, total.Failed = total.Files+r.Files, total.Bytes+r.Bytes, total.Failed+r.Failed
	}
	return total
}

func (s *Service) gauges() metrics.Gauges {
	return metrics.Gauges{CachedBytes: s.store.CachedBytes, ReplicaBytes: s.store.ReplicaBytes,
		OutstandingFiles: func() int64 { return sumOf(s.keeper.Outstanding()).Files },
		OutstandingBytes: func() int64 { return sumOf(s.keeper.Outstanding()).Bytes },
		FailedFiles:      func() int64 { return sumOf(s.keeper.Outstanding()).Failed }}
}

func (s *Service) mountPoints() []string {
	if s.Mounts == nil {
		return nil
	}
	return s.Mounts.Points()
}

// answerer holds a request until the service has joined the group, since the answers rest on its ledger and the catalog.
func (s *Service) answerer(op peer.Op) peer.Answerer {
	return func(ctx context.Context, question string) ([]byte, error) {
		select {
		case <-s.joined:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		if answer := s.keeper.Answerer(op); answer != nil {
			return answer(ctx, question)
		}
		return s.node.Explainer.Answerer(op)(ctx, question)
	}
}

func (s *Service) saved(sp *store.Space, name string, version uint64) (store.File, ledger.Record, string) {
	<-s.wired
	return s.keeper.Saved(sp, name, version)
}

func (s *Service) yield(ctx context.Context) {
	<-s.wired
	s.keeper.Yield(ctx)
}

func (s *Service) ongoing(visit func(trace.Event, time.Time)) {
	<-s.wired
	s.writers.Ongoing(visit)
	s.node.Ongoing(visit)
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

func (g group) Kept(ctx context.Context, q peer.KeepQuery) (local.Kept, error) {
	return g.router.Kept(ctx, q)
}

func (g group) Trace(ctx context.Context, send func([]byte) error) error {
	nodes, err := g.router.Nodes(ctx)
	if err != nil {
		return err
	}
	return trace.Gather(ctx, nodes, g.router.TracePage, send)
}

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
