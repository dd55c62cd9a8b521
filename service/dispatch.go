package service

import (
	"encoding/json"

	"golang.org/x/sys/unix"

	"dyad/internal/local"
	"dyad/internal/proc"
)

// call is one request of a program, or one worker's part of it.
type call struct {
	*program
	// session is nil for a worker, which has no connection to wait on.
	session *session
}

func (s *session) dispatch(req *local.Request, res *result) error {
	if req.Op == local.OpHello {
		return s.hello(req, res)
	}
	if s.program == nil {
		return fail(unix.EPROTO, "the first request must be HELLO")
	}
	c := call{s.program, s}
	switch req.Op {
	case local.OpExit:
		return c.svc.exited(c.pid, proc.Exited(int(req.A)))
	case local.OpRename:
		return c.rename(req.Path, string(req.Rest), req.Flags.Has(local.Exchange))
	case local.OpPrefetch:
		return c.prefetch(local.SplitStrings(req.Rest), req.Flags.Has(local.Wait))
	case local.OpTaskBegin:
		return c.beginTask(req.A)
	case local.OpTaskEnd:
		return c.endTask(int(req.A), int(req.B))
	case local.OpStatus:
		return s.sendJSON(c.svc.router.Status(c.svc.ctx))
	case local.OpProbe:
		return s.sendJSON(c.svc.router.Probe(c.svc.ctx))
	case local.OpStop:
		return c.svc.stop(req.Flags.Has(local.Tree))
	case local.OpRoute:
		return c.svc.route(string(req.Rest), res)
	}
	t, ok := c.target(req.Path)
	switch {
	case ok:
		return c.dispatchPath(t, req, res)
	case req.Op >= local.OpOpen && req.Op <= local.OpRemove:
		// The program's own call gives the kernel's answer.
		return nil
	case req.Op >= local.OpPublish && req.Op <= local.OpSeal:
		return c.unmanaged(req.Path)
	}
	return fail(unix.EPROTO, "unknown request %d", req.Op)
}

func (c call) dispatchPath(t target, req *local.Request, res *result) error {
	switch req.Op {
	case local.OpOpen:
		return c.open(t, req.Flags, res)
	case local.OpStat:
		return c.stat(t, req.Flags, res)
	case local.OpList:
		return c.list(t, req.Flags)
	case local.OpHold:
		return c.hold(t, req.Flags, false, res)
	case local.OpRelease:
		return c.release(t, req.Flags)
	case local.OpChanged:
		return c.changed(t)
	case local.OpRemove:
		return c.removed(t, req.Flags.Has(local.Failed))
	case local.OpPublish:
		return c.publishByHand(t, req.Flags.Has(local.Tree))
	case local.OpFetch:
		return c.fetchByHand(t, req.Flags)
	case local.OpLocate:
		return c.locate(t, req.Flags, res)
	case local.OpRead:
		return c.read(t, req, res)
	case local.OpSeal:
		return c.seal(t)
	}
	return fail(unix.EPROTO, "unknown request %d", req.Op)
}

func (s *session) sendJSON(value any, err error) error {
	if err != nil {
		return err
	}
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return s.sendData(text)
}

func (s *Service) stop(group bool) (err error) {
	if group {
		_, err = s.router.StopOthers(s.ctx)
	}
	s.askStop()
	return err
}

func (s *Service) route(node string, res *result) error {
	secret, err := s.Catalog.Secret(s.ctx)
	if err != nil {
		return err
	}
	card, err := s.Catalog.Member(s.ctx, node)
	res.Payload = append(append([]byte(nil), secret...), card...)
	return err
}
