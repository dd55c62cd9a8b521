package mount

// This file has what every request of the kernel's goes through.

import (
	"context"
	"errors"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"dyad/internal/local"
	"dyad/internal/proc"
	"dyad/internal/settings"
)

// signalPause is how long a request runs before signals are looked for, and how often they then are.
const signalPause = 20 * time.Millisecond

// errStale has the kernel look the path up again, and repeat the call once.
var errStale = unix.ESTALE

// fileSystem is a fuse.RawFileSystem.
type fileSystem struct {
	fuse.RawFileSystem
	Config
	// major and minor are the mount's device.
	major, minor uint32

	inodes   *inodes
	known    known
	handles  handles
	programs *programs
	retries  retries
	opens    opens
}

func newFileSystem(config Config) *fileSystem {
	fs := &fileSystem{RawFileSystem: fuse.NewDefaultRawFileSystem(), Config: config, inodes: newInodes(config.Dir), known: known{root: config.Dir}}
	fs.programs = newPrograms(fs)
	return fs
}

// call is one request, and the program that it is made for.
type call struct {
	*fileSystem
	*program
	ctx    context.Context
	thread int
}

// patience says which signals end a request. FUSE cannot restart a call after a
// handler, so a timer's or a child's signal never does.
type patience bool

const (
	untilKilled patience = false
	// untilAsked is for a wait, which also ends if a handler is about to run for Ctrl-C or its kin.
	untilAsked patience = true
)

// serve runs a request for the program that has made it.
func (fs *fileSystem) serve(cancel <-chan struct{}, header *fuse.InHeader, how patience, work func(c call) error) fuse.Status {
	p := fs.programs.of(int(header.Pid))
	defer p.release()
	if p.refusal != nil {
		return p.status(p.refusal)
	}
	return fs.serveFor(p, cancel, header, how, work)
}

// serveFor is serve for a request on an open file, which has the settings of whoever opened it.
func (fs *fileSystem) serveFor(p *program, cancel <-chan struct{}, header *fuse.InHeader, how patience, work func(c call) error) fuse.Status {
	ctx, stop := untilSignalled(cancel, int(header.Pid), how)
	defer stop()
	return p.status(work(call{fs, p, ctx, int(header.Pid)}))
}

// signalContext ends with a signal. Only a request that waits for something pays for watching them.
type signalContext struct {
	interrupted <-chan struct{}
	thread      int
	how         patience

	once   sync.Once
	inner  context.Context
	cancel context.CancelFunc
	timer  *time.Timer
}

func untilSignalled(interrupted <-chan struct{}, thread int, how patience) (ctx context.Context, stop func()) {
	s := &signalContext{interrupted: interrupted, thread: thread, how: how}
	return s, s.stop
}

func (s *signalContext) Deadline() (time.Time, bool) { return time.Time{}, false }
func (s *signalContext) Done() <-chan struct{}       { return s.begin().Done() }
func (s *signalContext) Err() error                  { return s.begin().Err() }
func (s *signalContext) Value(key any) any           { return s.begin().Value(key) }

func (s *signalContext) begin() context.Context {
	s.once.Do(func() {
		s.inner, s.cancel = context.WithCancel(context.Background())
		// Most calls of the service end first, and need no goroutine.
		s.timer = time.AfterFunc(signalPause, s.watch)
	})
	return s.inner
}

func (s *signalContext) watch() {
	select {
	case <-s.interrupted:
	case <-s.inner.Done():
	}
	// The kernel tells only of the first signal.
	for ; s.inner.Err() == nil; time.Sleep(signalPause) {
		if t := proc.Inspect(s.thread); t.Doomed() || s.how == untilAsked && t.AskedToEnd() {
			s.cancel()
		}
	}
}

func (s *signalContext) stop() {
	if s.once.Do(func() { s.inner = context.Background() }); s.timer != nil {
		s.timer.Stop()
		s.cancel()
	}
}

// status turns an error into an errno, and has the program's standard error show its line.
func (p *program) status(err error) fuse.Status {
	known, explained := errors.AsType[*local.Error](err)
	errno, plain := errors.AsType[syscall.Errno](err)
	switch {
	case err == nil:
		return fuse.OK
	case errors.Is(err, context.Canceled):
		return fuse.EINTR
	case errors.Is(err, local.ErrNoService):
		errno = unix.ECONNREFUSED
		p.say(local.ErrNoService.Error())
	case explained && known.Text != "":
		p.say(known.Text)
	case !plain:
		errno = unix.EIO
		p.say(err.Error())
	}
	// The kernel would take that to mean that no such request is ever answered.
	if errno == unix.ENOSYS {
		errno = unix.EOPNOTSUPP
	}
	return fuse.Status(errno)
}

// ask makes a request of the service.
func (c call) ask(op local.Op, flags local.Flags, path string) (local.Reply, error) {
	return c.Call(c.ctx, local.Request{Op: op, Flags: flags, Path: path}, nil)
}

// moveBelow returns a path with one directory in the place of another, or as it is if it lies elsewhere.
func moveBelow(path, from, to string) string {
	if _, below := settings.Below(from, path); below {
		return to + strings.TrimPrefix(path, from)
	}
	return path
}
