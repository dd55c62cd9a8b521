package node

import (
	"context"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"dyad/internal/failure"
	"dyad/internal/proc"
)

// BeginTask starts the program's task, as one of so many writers of its outputs.
func (c *Caller) BeginTask(ctx context.Context, writers int64) error {
	if c.Task == 0 || c.space == nil {
		return failure.New(unix.EINVAL, "a task needs DYAD_TASK and a managed directory")
	}
	var outputs []string
	for i, dir := range slices.Concat(c.In, c.Out) {
		t, err := c.mustManage(dir)
		if err == nil {
			err = t.MakeDir()
		}
		if err != nil {
			return failure.At(dir, err)
		}
		if i >= len(c.In) {
			outputs = append(outputs, t.Name)
		}
	}
	if err := c.node.writers.BeginTask(c.space, c.writer(), outputs, writers); err != nil {
		return err
	}
	return c.space.Commit(ctx, false)
}

// EndTask takes the wait status of the task's command, whose pid was child.
func (c *Caller) EndTask(ctx context.Context, status syscall.WaitStatus, child int) error {
	ending := proc.Ending{Known: true, Status: status}
	if err := c.node.writers.EndTask(ctx, c.Task, child, ending, c.Async); err != nil || c.space == nil {
		return err
	}
	return c.space.Commit(ctx, c.Async && len(c.Out) == 0)
}

// Seal says that a directory is complete.
func (c *Caller) Seal(ctx context.Context, path string) error {
	t, err := c.mustManage(path)
	if err == nil {
		err = c.space.Seal(t.Name)
	}
	if err != nil {
		return err
	}
	return c.space.Commit(ctx, false)
}
