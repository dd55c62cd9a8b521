package service

import (
	"cmp"
	"errors"
	"sync"

	"golang.org/x/sys/unix"

	"dyad/internal/disk"
	"dyad/internal/local"
	"dyad/internal/mirror"
	"dyad/internal/peer"
)

var rangeBuffers = sync.Pool{New: func() any { return new([peer.MaxRange]byte) }}

// read sends a range of one version, moving no more than that.
func (c call) read(t target, req *local.Request, res *result) error {
	if req.A < 0 || req.B < 0 {
		return fail(unix.EINVAL, "the offset and length must not be negative")
	}
	q := query{need: needSource, waits: c.waits(t, roleBoth, req.Flags) && req.Version == 0}
	for {
		at, f, err := c.bring(t, q)
		if err == nil && req.Version != 0 && (!f.published || req.Version != cmp.Or(f.entry.Version, f.record.Version)) {
			err = errAbsent
		}
		if err == nil {
			err = c.await(at, q.waits, func() error {
				if f.remote {
					return c.explain(at, f.entry, c.readRemote(at, f.entry, req, res))
				}
				return c.readLocal(at, f, req, res)
			})
		}
		// The mirror may not have heard yet of a version that the program has.
		switch {
		case req.Version != 0 && errors.Is(err, errAbsent) && !q.synced:
			if q.synced, err = true, c.sync(); err != nil {
				return err
			}
		case req.Version != 0 && (errors.Is(err, errAbsent) || errors.Is(err, unix.EBUSY)):
			return fail(unix.ESTALE, "the version that was being read has been replaced: open it again")
		case !errors.Is(err, errMovedOn):
			return err
		}
	}
}

// sendRange sends the part of the range that lies within size, piece by piece.
func (c call) sendRange(req *local.Request, size int64, res *result, fill func(p []byte, offset int64) error) error {
	buffer := rangeBuffers.Get().(*[peer.MaxRange]byte)
	defer rangeBuffers.Put(buffer)
	length := max(0, min(req.B, size-req.A))
	for res.Value = 0; ; {
		piece := buffer[:min(peer.MaxRange, length-res.Value)]
		err := fill(piece, min(req.A, size)+res.Value)
		if err != nil {
			return err
		}
		frame := local.Reply{Kind: local.Data, Value: res.Value, Payload: piece}
		if res.Value += int64(len(piece)); res.Value == length {
			res.sent = true
			return c.session.sendLast(&frame, &res.Reply)
		}
		if err := c.session.send(&frame); err != nil {
			return err
		}
	}
}

func (c call) readRemote(t target, e mirror.Entry, req *local.Request, res *result) error {
	if now, _ := c.space.Lookup(t.name); now.Version != e.Version {
		return errMovedOn
	}
	s := c.newSourcing(e)
	ask := c.request(peer.Range, e)
	err := c.sendRange(req, e.Size, res, func(p []byte, offset int64) error {
		return s.run(func() error {
			ask.Offset, ask.Flags = offset, s.flags()
			return s.use(int64(len(p)), func(route *peer.Route) error {
				status, err := route.Links[0].Read(c.svc.ctx, ask, p)
				if err == nil && status != peer.OK {
					return peer.Refusal{Answer: peer.Answer{Head: peer.Head{Status: status}}}
				} else if err == nil {
					s.progress()
					c.svc.metrics.bytesFetched.Add(int64(len(p)))
				}
				return err
			})
		})
	})
	if errors.Is(err, errLost) {
		return c.loadFromOrigin(t, e.Version)
	}
	return err
}

func (c call) readLocal(t target, f found, req *local.Request, res *result) error {
	fd, stamp, err := disk.OpenToRead(t.path)
	switch {
	case err != nil && f.published && isAbsent(err):
		return errMovedOn
	case err != nil:
		return plain(err)
	}
	defer unix.Close(fd)
	if r := t.store.Get(t.name); stamp.IsDir() {
		return plain(unix.EISDIR)
	} else if f.published && (!r.Matches(stamp) || r.Version != cmp.Or(f.entry.Version, f.record.Version)) {
		return errMovedOn
	}
	return c.sendRange(req, stamp.Size, res, func(p []byte, offset int64) error {
		err := disk.ReadAt(fd, p, offset)
		if now, _ := disk.Fstat(fd); !now.SameBytes(stamp) && (f.published || err != nil) {
			return errMovedOn
		} else if err != nil {
			return diskFailure("read it", err)
		}
		return nil
	})
}
