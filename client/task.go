package client

import (
	"context"
	"maps"
	"math/rand/v2"
	"strconv"
	"strings"
	"syscall"

	"dyad/internal/local"
	"dyad/internal/settings"
)

// TaskOptions are the flags of "dyad run". The directories are names.
type TaskOptions struct {
	// In holds directories that other tasks produce.
	In []string
	// Out holds the directories that are sealed when all their writers have succeeded.
	Out []string
	// Writers is the number of tasks that produce Out, by default one.
	Writers int
	// PublishAtExit holds every file back until the task has succeeded.
	PublishAtExit bool
}

// Task is a command that this process runs and reports on, as "dyad run" does.
type Task struct {
	own settings.Env // the task's variables
	// env is what the service is told: the client's variables and the task's.
	env    settings.Env
	client *Client
}

// BeginTask tells the group that a command is about to run, and makes its
// directories. If this process ends without calling [Task.End], the task has failed.
func (c *Client) BeginTask(ctx context.Context, options TaskOptions) (*Task, error) {
	own := settings.Env{"DYAD_TASK": strconv.FormatUint(rand.Uint64()|1, 16), "DYAD_TASK_PUBLISH": "close"}
	if options.PublishAtExit {
		own["DYAD_TASK_PUBLISH"] = "exit"
	}
	for _, list := range []struct {
		key   string
		names []string
	}{{"DYAD_TASK_IN", options.In}, {"DYAD_TASK_OUT", options.Out}} {
		for _, name := range list.names {
			dir, err := c.resolveManaged(ctx, name, request{producing: list.key == "DYAD_TASK_OUT" && c.producer != ""})
			if err == nil && strings.Contains(dir, "\n") {
				err = syscall.EINVAL
			}
			if err != nil {
				return nil, failed("task", name, err)
			}
			own[list.key] = strings.TrimPrefix(own[list.key]+"\n"+dir, "\n")
		}
	}
	t := &Task{own: own, env: maps.Clone(c.env), client: c}
	// The directories of a surrounding task are not this one's to seal.
	delete(t.env, "DYAD_TASK_OUT")
	maps.Copy(t.env, own)
	if err := t.tell(ctx, local.Request{Op: local.OpTaskBegin, A: int64(max(options.Writers, 1))}); err != nil {
		return nil, err
	}
	return t, nil
}

// Environ returns the KEY=VALUE strings that make a program part of the task.
// They go after the rest of its environment.
func (t *Task) Environ() []string { return t.own.List() }

// End reports how the task's command, the process pid, ended. A status of 0
// publishes what is left in its directories and seals them, and any other fails
// those who wait there. So does a file whose writer died, which is an error here.
func (t *Task) End(ctx context.Context, pid int, status syscall.WaitStatus) error {
	return t.tell(ctx, local.Request{Op: local.OpTaskEnd, A: int64(status), B: int64(pid)})
}

// HelperEnded reports how another process of the task ended, which before Linux
// 6.15 only its parent can know. If that was by SIGTERM, its files count as complete.
func (t *Task) HelperEnded(ctx context.Context, pid int, status syscall.WaitStatus) error {
	if pid <= 0 || status.Signal() != syscall.SIGTERM {
		return nil
	}
	return t.tell(ctx, local.Request{Op: local.OpTaskEnd, A: int64(status), B: -int64(pid)})
}

func (t *Task) tell(ctx context.Context, req local.Request) error {
	conn, err := t.client.newConn(t.env)
	if err != nil {
		return err
	}
	defer conn.Close()
	return t.client.untilClosed(ctx, func(ctx context.Context) error {
		_, err := conn.Call(ctx, req, nil)
		return err
	})
}

// ReportExit tells the service that this process is about to exit with the
// given status. With 0, the managed files that it was writing are published. It
// is for a program that inherited such files, and has closed them.
func (c *Client) ReportExit(ctx context.Context, status int) error {
	return c.call(ctx, local.Request{Op: local.OpExit, A: int64(status)}, nil, nil)
}
