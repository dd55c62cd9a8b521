package session

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"dyad/internal/failure"
	"dyad/internal/local"
	"dyad/internal/proc"
	"dyad/internal/request"
	"dyad/internal/settings"
	"dyad/service/internal/node"
)

const (
	// listFrame is the size from which a listing starts another frame.
	listFrame = 60 << 10
	// versionWithInode is the first in which a placeholder may come with an inode.
	versionWithInode = 2
	// versionWithDirs is the first in which programs tell of directories.
	versionWithDirs = 3
	// versionWithMounts is the first in which a connection may be for another process.
	versionWithMounts = 5
)

func (s *session) dispatch(ctx context.Context, req *local.Request, res *result) (err error) {
	c, group := s.caller, s.server.Group
	if req.Op == local.OpHello {
		return s.hello(ctx, req, res)
	} else if c == nil {
		return failure.New(unix.EPROTO, "the first request must be HELLO")
	}
	if c.Stamp, c.Opening = 0, c.Opening[:0]; req.Op == local.OpOpen || req.Op == local.OpRelease {
		c.Stamp = req.Version
		for rest := req.Rest; len(rest) >= 8; rest = rest[8:] {
			c.Opening = append(c.Opening, binary.LittleEndian.Uint64(rest))
		}
	}
	c.Follows = req.Flags.Has(local.Follows) && (req.Op == local.OpOpen || req.Op == local.OpStat || req.Op == local.OpSetAttributes)
	if err := awaitChanges(ctx, c, req); err != nil {
		return err
	}
	switch req.Op {
	case local.OpOpen:
		res.Outcome, res.file, err = c.Open(ctx, req.Path, req.Flags)
		res.Value = int64(c.Opened)
	case local.OpStat:
		res.Outcome, res.placeholder, err = c.Stat(ctx, req.Path, req.Flags)
	case local.OpList:
		err = s.list(ctx, req, res)
	case local.OpHold:
		res.Outcome, err = c.Inherit(ctx, req.Path, req.Flags)
	case local.OpRelease:
		err = c.Release(ctx, req.Path, req.Flags)
	case local.OpExit:
		ending := proc.Exited(int(req.A))
		if req.Flags.Has(local.Failed) {
			ending.Status = syscall.WaitStatus(req.A)
		}
		err = c.Exit(ctx, ending)
	case local.OpChanged:
		err = c.Changed(ctx, req.Path)
	case local.OpRename:
		err = c.Renamed(ctx, req.Path, string(req.Rest), req.Flags.Has(local.Exchange))
	case local.OpRemove:
		err = c.Removed(ctx, req.Path, req.Flags)
	case local.OpMakeDir:
		res.Outcome, err = c.MakeDir(ctx, req.Path, uint32(req.A), req.Version)
	case local.OpUnlink:
		res.Outcome, err = c.Unlink(ctx, req.Path, req.Flags, req.Version)
	case local.OpMove:
		res.Outcome, err = c.Move(ctx, string(req.Rest), req.Path, req.Flags, req.Version)
	case local.OpLink:
		res.Outcome, err = c.Link(ctx, string(req.Rest), req.Path, req.Version)
	case local.OpReserve:
		res.Outcome, err = c.Reserve(ctx, req.Path)
	case local.OpSetAttributes:
		res.Outcome, err = c.SetAttributes(ctx, req.Path, req.A, req.B)
	case local.OpPublish:
		err = c.Publish(ctx, req.Path, req.Flags, s.sendProgress)
	case local.OpFetch:
		err = c.Fetch(ctx, req.Path, req.Flags, s.sendProgress)
	case local.OpLocate:
		var where local.Location
		if res.Outcome, where, err = c.Locate(ctx, req.Path, req.Flags); res.Outcome&local.Again == 0 {
			res.Payload = where.Append(nil)
		}
	case local.OpRead:
		err = s.read(ctx, req, res)
	case local.OpLook:
		var sight local.Sight
		res.Outcome, sight, res.file, err = c.Look(ctx, req.Path, req.Flags)
		res.Payload = sight.Append(nil)
	case local.OpMount:
		err = s.sendJSON(group.Mount(ctx, req.Path, string(req.Rest), req.Flags.Has(local.Abandon)))
	case local.OpFollow:
		res.Outcome, res.file, err = c.Follow(ctx, req.Path, req.Flags)
	case local.OpStreamError:
		err = s.server.Node.StreamError(uint64(req.A), string(req.Rest))
	case local.OpPrefetch:
		err = c.Prefetch(ctx, local.SplitStrings(req.Rest), req.Flags.Has(local.Wait))
	case local.OpSeal:
		err = c.Seal(ctx, req.Path)
	case local.OpTaskBegin:
		err = c.BeginTask(ctx, req.A)
	case local.OpTaskEnd:
		err = c.EndTask(ctx, syscall.WaitStatus(req.A), int(req.B))
	case local.OpDescribe:
		err = s.describe(ctx, req, res)
	case local.OpClean:
		err = s.clean(ctx, req)
	case local.OpStatus:
		err = s.sendJSON(group.Status(ctx))
	case local.OpProbe:
		err = s.sendJSON(group.Probe(ctx))
	case local.OpStop:
		err = s.stop(ctx, req)
	case local.OpKeep:
		err = s.keep(ctx, req)
	case local.OpKept:
		err = s.kept(ctx, req)
	case local.OpWhy:
		err = s.sendJSON(c.Why(ctx, req.Path))
	case local.OpTrace:
		err = group.Trace(ctx, s.sendData)
	case local.OpRoute:
		res.Payload, err = group.Route(ctx, string(req.Rest))
	default:
		err = failure.New(unix.EPROTO, "unknown request %d", req.Op)
	}
	return err
}

// awaitChanges leaves out the reports of what a program has done, which must always be heard.
func awaitChanges(ctx context.Context, c *node.Caller, req *local.Request) error {
	switch req.Op {
	case local.OpHold, local.OpRelease, local.OpChanged, local.OpRename, local.OpRemove:
		return nil
	case local.OpMove, local.OpLink:
		if err := c.AwaitChanges(ctx, string(req.Rest)); err != nil {
			return err
		}
	}
	return c.AwaitChanges(ctx, req.Path)
}

func (s *session) hello(ctx context.Context, req *local.Request, res *result) error {
	if s.refusal != nil {
		return s.refusal
	}
	if req.A != local.Version {
		return failure.New(unix.EPROTO, "this program speaks protocol version %d, the service %d: use the libraries of the service's release", req.A, local.Version)
	}
	chosen, err := settings.ParseProgram(settings.FromList(local.SplitStrings(req.Rest)))
	if err != nil {
		return failure.New(unix.EINVAL, "%w", err)
	}
	ctx, end := request.New(ctx, request.ID(ctx), chosen.Timeout)
	defer end()
	pid, door := s.pid, 0
	if req.B >= versionWithMounts && req.Version != 0 {
		pid, door = int(req.Version), s.pid
	}
	caller, err := s.server.Node.Admit(ctx, pid, door, chosen, s)
	if err != nil {
		return err
	}
	if s.caller != nil {
		s.caller.Close()
	}
	caller.TakesInode, caller.ReportsDirs = req.B >= versionWithInode, req.B >= versionWithDirs
	s.caller, res.Payload = caller, local.JoinStrings(s.server.Greeting)
	return nil
}

func (s *session) read(ctx context.Context, req *local.Request, res *result) error {
	r := node.Range{Offset: req.A, Length: req.B, Version: req.Version,
		Deliver: func(position int64, piece []byte, last bool) error { return s.sendPiece(res, position, piece, last) }}
	if req.Flags.Has(local.TakesFile) && req.Version != 0 {
		r.Lend = func(file *os.File, loan local.Loan) {
			res.Outcome, res.file, res.Payload = local.Lent, file, loan.Append(nil)
		}
	}
	return s.caller.Read(ctx, req.Path, req.Flags, r)
}

func (s *session) list(ctx context.Context, req *local.Request, res *result) error {
	var frames [][]byte
	inode, err := s.caller.List(ctx, req.Path, req.Flags, func(kind byte, base string) {
		if n := len(frames); n == 0 || len(frames[n-1]) > listFrame {
			frames = append(frames, nil)
		}
		last := &frames[len(frames)-1]
		*last = append(append(append(*last, kind), base...), 0)
	})
	res.Value = int64(inode)
	for _, frame := range frames {
		if err == nil {
			err = s.sendData(frame)
		}
	}
	return err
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
