package mount

// A request names only its thread. The settings of that thread's program are those in
// its environment, as `dyad run` has left them.

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"dyad/client"
	"dyad/internal/local"
	"dyad/internal/proc"
	"dyad/internal/settings"
)

const (
	// A thread is forgotten after idleTime, or after crowdedTime if there are more than crowd.
	idleTime, crowdedTime = 5 * time.Second, 50 * time.Millisecond
	crowd                 = 256
)

// heeded are the variables that a program may set for itself. The others would make the mount show it other files.
var heeded = []string{"DYAD_TIMEOUT", "DYAD_NO_WAIT", "DYAD_STREAM", "DYAD_RUN", "DYAD_TASK", "DYAD_TASK_PUBLISH",
	"DYAD_ASYNC_PUBLISH", "DYAD_FSYNC_WRITE", "DYAD_CACHE_CAPACITY", "DYAD_READ_AHEAD", "DYAD_DTL_MODE", "DYAD_MARGO_PROTO"}

// program is one process, from one exec to the next.
type program struct {
	client.Door
	fs  *fileSystem
	pid int
	env settings.Env
	// refusal is why it may not use the mount.
	refusal error
	users   atomic.Int64
	// warned says that it has been told that its calls are hidden.
	warned atomic.Bool
}

// thread is a thread that has made requests.
type thread struct {
	watch   proc.Watch
	image   proc.Image
	program *program
	used    time.Time
	// busy counts the readers of watch.
	busy int
}

type programs struct {
	fs *fileSystem

	mu      sync.Mutex
	threads map[int]*thread
	// sweepAt is the number of threads at which to look for idle ones.
	sweepAt int
}

func newPrograms(fs *fileSystem) *programs {
	return &programs{fs: fs, threads: map[int]*thread{}, sweepAt: crowd}
}

// of returns a thread's program, which the caller releases.
func (x *programs) of(id int) *program {
	if p := x.known(id); p != nil {
		return p
	}
	watch, err := proc.NewWatch(id)
	if err != nil {
		// It is in another process namespace, or the kernel itself.
		return x.fs.newProgram(os.Getpid(), nil)
	}
	t := &thread{watch: watch, used: time.Now()}
	t.image, _ = watch.Image()
	pid := cmp.Or(proc.Inspect(id).Process, id)
	if pid != id {
		t.program = x.known(pid)
	}
	if t.program == nil {
		t.program = x.fs.newProgram(pid, settings.FromList(proc.Environ(id)))
	}
	p := t.program.retain()
	x.mu.Lock()
	if old := x.threads[id]; old != nil && old.busy > 0 {
		defer t.forget()
	} else if x.threads[id] = t; old != nil {
		defer old.forget()
	}
	crowded := len(x.threads) >= x.sweepAt
	x.mu.Unlock()
	if crowded {
		x.sweep(crowdedTime)
	}
	return p
}

// known returns nil unless the thread still runs the program that it was last seen to.
func (x *programs) known(id int) (p *program) {
	x.mu.Lock()
	t := x.threads[id]
	if t == nil {
		x.mu.Unlock()
		return nil
	}
	t.busy++
	x.mu.Unlock()
	image, lives := t.watch.Image()
	x.mu.Lock()
	defer x.mu.Unlock()
	if t.busy--; !lives || image != t.image {
		return nil
	}
	t.used = time.Now()
	return t.program.retain()
}

func (x *programs) sweep(idle time.Duration) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for id, t := range x.threads {
		if t.busy == 0 && time.Since(t.used) > idle {
			delete(x.threads, id)
			t.forget()
		}
	}
	x.sweepAt = max(crowd, 2*len(x.threads))
}

func (t *thread) forget() {
	t.watch.Close()
	t.program.release()
}

// newProgram returns one that has one user.
func (fs *fileSystem) newProgram(pid int, own settings.Env) *program {
	env := settings.Env{"DYAD_PATH_PRODUCER": fs.Dir, "DYAD_PATH_CONSUMER": fs.Dir, "DYAD_KVS_NAMESPACE": fs.Namespace}
	for _, key := range heeded {
		if own[key] != "" {
			env[key] = own[key]
		}
	}
	for _, key := range []string{"DYAD_TASK_IN", "DYAD_TASK_OUT"} {
		for dir := range strings.FieldsFuncSeq(own[key], func(r rune) bool { return r == '\n' }) {
			for _, alias := range fs.Aliases {
				dir = moveBelow(dir, alias, fs.Dir)
			}
			env[key] = strings.TrimPrefix(env[key]+"\n"+dir, "\n")
		}
	}
	p := fs.programWith(pid, env)
	if namespace := own["DYAD_KVS_NAMESPACE"]; namespace != "" && namespace != fs.Namespace {
		p.refusal = &local.Error{Errno: unix.EINVAL, Text: fmt.Sprintf("%s shows the namespace %q, and this program has %q (DYAD_KVS_NAMESPACE): "+
			"unset that, or run `dyad mount` with it for another directory", fs.Point, fs.Namespace, namespace)}
	}
	return p
}

func (fs *fileSystem) programWith(pid int, env settings.Env) *program {
	p := &program{fs: fs, pid: pid, env: env}
	p.Door = client.NewDoor(fs.StateDir, env, pid, p.say)
	return p.retain()
}

// heir returns the program of a process that has inherited a file of this one's. The caller releases it.
func (p *program) heir(pid int) *program {
	if pid == p.pid {
		return p.retain()
	}
	return p.fs.programWith(pid, p.env)
}

func (p *program) retain() *program {
	p.users.Add(1)
	return p
}

func (p *program) release() {
	if p.users.Add(-1) == 0 {
		p.Close()
	}
}

// say logs a line, and puts it on the program's standard error where the kernel allows that.
func (p *program) say(line string) {
	line = strings.ReplaceAll(line, p.fs.Dir+"/", p.fs.Point+"/")
	p.fs.Log.Warn().Int("pid", p.pid).Msg(line)
	written := make(chan struct{})
	go func() {
		defer close(written)
		if out := p.standardError(); out != nil {
			_, _ = out.WriteString("dyad: " + line + "\n")
			out.Close()
		}
	}()
	// A pipe may be full, and the program in an exec.
	select {
	case <-written:
	case <-time.After(time.Second):
	}
}

func (p *program) standardError() *os.File {
	path := fmt.Sprintf("/proc/%d/fd/2", p.pid)
	var st unix.Statx_t
	// A write to the mount itself could wait for the very call that has failed.
	if p.pid == os.Getpid() || unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE, &st) != nil ||
		st.Dev_major == p.fs.major && st.Dev_minor == p.fs.minor {
		return nil
	}
	// Only this way reaches a socket, and moves the program's own offset in a file.
	if process, err := unix.PidfdOpen(p.pid, 0); err == nil {
		defer unix.Close(process)
		if fd, err := unix.PidfdGetfd(process, unix.Stderr, 0); err == nil {
			return os.NewFile(uintptr(fd), path)
		}
	}
	out, _ := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	return out
}

// failRuns has each `dyad run` above the program exit 1, for a failure that the program may not have seen.
func (p *program) failRuns(path string) {
	for _, marker := range p.runs() {
		_ = os.WriteFile(marker, []byte(moveBelow(path, p.fs.Dir, p.fs.Point)), 0o600)
	}
}
