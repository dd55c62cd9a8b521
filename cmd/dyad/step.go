package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"dyad/internal/settings"
)

const reportSuffix = ".report"

// stepCommand is the task that a launcher runs on each node. It stays for as
// long as the node's service does, because schedulers kill what a task leaves behind.
func stepCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "step LAUNCH-DIR", Short: "Keep this node's service running", Hidden: true, Args: cobra.ExactArgs(1)}
	packed := cmd.Flags().String("settings", "", "what `dyad start` was given, packed")
	stateDir := cmd.Flags().String("state-dir", "", "the state directory of `dyad start`")
	job := cmd.Flags().String("job", "", "the job to link the group to")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		// A launcher may pass on all of the starter's variables, or none.
		os.Unsetenv("FLUX_URI")
		os.Setenv("DYAD_GROUP", filepath.Dir(filepath.Dir(args[0])))
		os.Setenv("DYAD_STATE_DIR", *stateDir)
		s := step{env: settings.FromOS(), launchDir: args[0]}
		err := unpack(*packed, s.env)
		if err == nil {
			s.place, err = settings.Locate(s.env)
		}
		if cmd.Flags().Changed("job") {
			s.jobs = []string{*job, s.env.JobID()}
		}
		if err == nil {
			s.run(cmd.Context())
		}
		return err
	}
	return cmd
}

type step struct {
	env       settings.Env
	place     settings.Place
	launchDir string
	// jobs are the IDs under which this node's programs look for the group.
	jobs []string
	// service is the one that this task supervises, unless another task does.
	service child
	flags   []string
}

// run never fails, since some launchers end every task when one does.
func (s *step) run(ctx context.Context) {
	if err := s.tell(outcome{Node: s.place.Node}, false); err != nil {
		warn("node %s: cannot write to the group directory %s: set DYAD_GROUP to a directory that all nodes see", s.place.Node, s.place.Group)
		return
	}
	ending, stop := signal.NotifyContext(ctx, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	defer stop()
	// Schedulers send these to every task, to warn a job of its end.
	signal.Ignore(syscall.SIGUSR1, syscall.SIGUSR2)
	for _, id := range s.jobs {
		if _, err := linkJob(s.place, id); err != nil {
			_ = s.tell(outcome{Node: s.place.Node}.failing(err), true)
			return
		}
	}
	defer s.unlink()
	_ = s.tell(startWith(s.env, s.place, s.spawn), true)
	if s.service.Cmd != nil {
		s.keep(ending)
	}
}

// unlink removes a job link that has no job ID in its name, which later jobs
// would follow too. On the node where the launch began, `dyad stop` still needs it.
func (s *step) unlink() {
	if _, began := launcherOf(s.launchDir); slices.Contains(s.jobs, "") && !began && !isRunning(s.place) {
		os.Remove(s.place.LinkOfJob(""))
	}
}

func (s *step) tell(result outcome, done bool) error {
	text, _ := json.Marshal(taskReport{result, taskCount(s.env), done})
	path := filepath.Join(s.launchDir, fmt.Sprintf("%s.%d", s.place.Node, os.Getpid()))
	if err := os.WriteFile(path, text, 0o600); err != nil {
		return err
	}
	return os.Rename(path, path+reportSuffix)
}

func (s *step) spawn(flags ...string) error {
	service, err := spawnService(s.place, s.env, append(flags, "--lifeline=3")...)
	if err == nil {
		s.service, s.flags = service, flags
	}
	return err
}

// keep starts the service again when it dies, as the Flux module does.
func (s *step) keep(ctx context.Context) {
	for {
		service := s.service
		release := context.AfterFunc(ctx, func() { service.lifeline.Close() })
		err := service.Wait()
		release()
		service.lifeline.Close()
		// `dyad stop` kills a service that hangs, and then removes its socket.
		if err == nil || within(500*time.Millisecond, func() bool {
			_, err := os.Stat(s.place.Socket())
			return err != nil || ctx.Err() != nil
		}) {
			return
		}
		if err := s.spawn(s.flags...); err != nil {
			warn("the service of node %s died and does not start again: %v", s.place.Node, err)
			return
		}
	}
}
