package node

import (
	"context"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"dyad/internal/failure"
	"dyad/internal/proc"
	"dyad/service/internal/store"
	"dyad/service/internal/writers"
)

// BeginTask starts the program's task, as one of so many writers of its outputs.
func (c *Caller) BeginTask(ctx context.Context, writers int64) error {
	if c.Task == 0 || c.space == nil {
		return failure.New(unix.EINVAL, "a task needs DYAD_TASK and a managed directory")
	}
	for _, dir := range slices.Concat(c.In, c.Out) {
		t, err := c.mustManage(dir)
		if err == nil {
			err = t.MakeDir()
		}
		if err != nil {
			return failure.At(dir, err)
		}
	}
	if err := c.node.writers.BeginTask(c.space, c.writer(), c.outputs(), writers, c.sharesStorage()); err != nil {
		return err
	}
	return c.space.Commit(ctx, false)
}

func (c *Caller) outputs() (dirs []store.File) {
	for _, dir := range c.Out {
		if t, managed := c.target(dir); managed {
			dirs = append(dirs, t.File)
		}
	}
	return dirs
}

// EndTask takes the wait status of the task's command, whose pid was child. A
// negative child is some other process of the task, which goes on.
func (c *Caller) EndTask(ctx context.Context, status syscall.WaitStatus, child int) error {
	ending := proc.Ending{Known: true, Status: status}
	if child < 0 {
		c.node.writers.HelperEnded(c.Task, -child, ending)
		return nil
	}
	end := writers.TaskEnd{Program: c.writer(), Child: child, Ending: ending, Outputs: c.outputs(), Async: c.Async, SharesStorage: c.sharesStorage(),
		Waiting: c.node.Waiting, Notice: func(line string) { _ = c.conn.Notice(line) }}
	if err := c.node.writers.EndTask(ctx, end); err != nil || c.space == nil {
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
