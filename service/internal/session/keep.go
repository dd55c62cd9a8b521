package session

import (
	"context"
	"encoding/json"
	"errors"

	"golang.org/x/sys/unix"

	"dyad/internal/failure"
	"dyad/internal/local"
	"dyad/internal/peer"
	"dyad/internal/request"
	"dyad/internal/text"
)

func (s *session) notice(line string) { _ = s.Notice(line) }

func (s *session) keep(ctx context.Context, req *local.Request) error {
	namespace, name, err := s.caller.Scope(req.Path)
	var how local.Keeping
	switch {
	case err != nil:
		return err
	case req.Flags.Has(local.Abandon):
		return s.server.Keeper.Cancel(ctx, namespace, name)
	case json.Unmarshal(req.Rest, &how) != nil:
		return failure.New(unix.EPROTO, "the rule is malformed")
	}
	return s.server.Keeper.Add(ctx, namespace, name, how, s.notice)
}

func (s *session) kept(ctx context.Context, req *local.Request) error {
	q, err := s.keepQuery(req)
	if err != nil {
		return err
	} else if !req.Flags.Has(local.Wait) {
		return s.sendJSON(s.server.Group.Kept(ctx, q))
	}
	if err := s.awaitKept(ctx, s.server.Keeper.Await, peer.KeepWait{KeepQuery: q, Progress: s.sendProgress}); err != nil || req.Path == "" {
		return err
	}
	return s.caller.MustExist(ctx, req.Path)
}

// keepQuery takes local.Tree for every namespace.
func (s *session) keepQuery(req *local.Request) (q peer.KeepQuery, err error) {
	if req.Path == "" && req.Flags.Has(local.Tree) {
		return q, nil
	}
	namespace, name, err := s.caller.Scope(req.Path)
	q.Namespace, q.Name = namespace, text.Exact(name)
	return q, err
}

func (s *session) awaitKept(ctx context.Context, await func(context.Context, peer.KeepWait) error, w peer.KeepWait) error {
	ctx, stop := request.WhileWanted(ctx, func() bool { return !s.GaveUp() }, failure.ErrGaveUp)
	defer stop()
	w.Notice = s.notice
	return await(ctx, w)
}

// finishKeeping goes before a clean or a stop, whose replies have no room for progress.
func (s *session) finishKeeping(ctx context.Context, w peer.KeepWait, otherwise string) error {
	w.Progress = func(local.Progress) error { return nil }
	err := s.awaitKept(ctx, s.server.Keeper.Finish, w)
	if errors.Is(err, unix.EIO) {
		return peer.Unsaved(err, otherwise)
	}
	return err
}

func (s *session) stop(ctx context.Context, req *local.Request) error {
	all, q := req.Flags.Has(local.Tree), peer.KeepQuery{}
	if !all {
		q.Owner = s.server.Keeper.Store.Node
	}
	if !req.Flags.Has(local.Now) {
		if err := s.finishKeeping(ctx, peer.KeepWait{KeepQuery: q}, "nothing was stopped"); err != nil {
			return err
		}
	}
	return s.server.Group.Stop(ctx, all)
}
