package bench

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// grace is how long a command has to exit once it is asked to.
const grace = 3 * time.Second

// job is a command for a node.
type job struct {
	// rank is where in the user's Flux instance it runs, or empty for here.
	rank string
	// gated says that it reads its input to the end before it goes on.
	gated bool
	env   []string
	args  []string
	// dir is the working directory here; LLNL's DYAD leaves logs in it.
	dir     string
	timeout time.Duration
}

func (j job) with(env ...string) job {
	j.env = slices.Concat(j.env, env)
	return j
}

// process is a job that has started.
type process struct {
	// greeting is its first line.
	greeting string
	cancel   context.CancelFunc

	job    job
	ctx    context.Context
	cmd    *exec.Cmd
	input  io.Closer
	output *os.File
	lines  *bufio.Reader
	errors bytes.Buffer
}

// inherited leaves out the user's settings that would change what is measured,
// or lead to the user's own services.
func inherited() []string {
	return slices.DeleteFunc(os.Environ(), func(setting string) bool {
		name, _, _ := strings.Cut(setting, "=")
		return name == "LD_PRELOAD" || strings.HasPrefix(name, "DYAD_")
	})
}

// start returns when the job has printed a line or ended well.
func (j job) start(ctx context.Context) (*process, error) {
	p := &process{job: j}
	if j.timeout > 0 {
		p.ctx, p.cancel = context.WithTimeout(ctx, j.timeout)
	} else {
		p.ctx, p.cancel = context.WithCancel(ctx)
	}
	if err := p.launch(); err != nil {
		p.cancel()
		return nil, err
	}
	line, err := p.lines.ReadString('\n')
	if p.greeting = strings.TrimSpace(line); err != nil {
		if _, err := p.finish(); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// commandLine keeps the settings from flux exec, which must not be preloaded.
func (j job) commandLine() []string {
	var launcher []string
	if j.rank != "" {
		// Left alone, flux exec holds back what it prints to a pipe.
		launcher = []string{"stdbuf", "-oL", "flux", "exec", "--rank=" + j.rank, "--dir=/"}
		if !j.gated {
			launcher = append(launcher, "--noinput")
		}
	}
	return slices.Concat(launcher, []string{"env", "-u", "LD_PRELOAD"}, j.env, j.args)
}

func (p *process) launch() (err error) {
	args := p.job.commandLine()
	cmd := exec.CommandContext(p.ctx, args[0], args[1:]...)
	cmd.Env, cmd.Dir, cmd.Stderr, cmd.WaitDelay = inherited(), p.job.dir, &p.errors, grace
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	if p.input, err = cmd.StdinPipe(); err != nil {
		return err
	}
	output, theirs, err := os.Pipe()
	if err != nil {
		return err
	}
	defer theirs.Close()
	cmd.Stdout, p.cmd, p.output, p.lines = theirs, cmd, output, bufio.NewReader(output)
	if err := cmd.Start(); err != nil {
		output.Close()
		return err
	}
	// A descendant that hangs must not hold up the reading.
	context.AfterFunc(p.ctx, func() { output.Close() })
	return nil
}

// finish ends the process's input, waits for it and returns all that it printed.
func (p *process) finish() (string, error) {
	if p.cmd.ProcessState != nil {
		return p.greeting, nil
	}
	defer p.cancel()
	p.input.Close()
	rest, _ := io.ReadAll(p.lines)
	err := p.cmd.Wait()
	if p.ctx.Err() != nil {
		_ = syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL)
	}
	name := filepath.Base(p.job.args[0])
	if len(p.job.args) > 1 {
		name += " " + p.job.args[1]
	}
	switch {
	case err == nil:
		return strings.TrimSpace(p.greeting + "\n" + string(rest)), nil
	case errors.Is(p.ctx.Err(), context.DeadlineExceeded):
		return "", fmt.Errorf("%s did not end within %v", name, p.job.timeout)
	}
	complaint, _, _ := strings.Cut(strings.TrimSpace(p.errors.String()), "\n")
	return "", fmt.Errorf("%s: %w: %s", name, err, complaint)
}

func (j job) run(ctx context.Context) (string, error) {
	p, err := j.start(ctx)
	if err != nil {
		return "", err
	}
	return p.finish()
}
