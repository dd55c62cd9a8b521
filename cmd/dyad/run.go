package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"dyad/client"
	"dyad/internal/proc"
	"dyad/internal/settings"
)

type runFlags struct {
	in, out []string
	// fetchedIn are those of in that were not named by way of a mount.
	fetchedIn []string
	stream    []string
	writers   int
	publish   string
}

func runCommand() *cobra.Command {
	var flags runFlags
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARG...]",
		Short: "Run a program with DYAD preloaded",
		Long: `Runs COMMAND with the service's directories, unless the environment names others,
and passes on signals and its exit status.`,
		Example: `  dyad run --out /dev/shm/job/frames -- ./simulation
  dyad run --in /dev/shm/job/frames -- python3 analysis.py
  dyad run --stream '*.lammpstrj' -- ./follow /dev/shm/job/melt.lammpstrj`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if flags.publish, err = settings.OneOf("close", "exit")(flags.publish); err != nil {
				return fmt.Errorf("--publish: %w", err)
			}
			if cmd.Flags().Changed("writers") && (flags.writers < 1 || len(flags.out) == 0) {
				return errors.New("--writers needs --out, and a number from 1 up")
			} else if !cmd.Flags().Changed("writers") && len(flags.out) > 0 {
				warnOfPartners()
			}
			for _, pattern := range flags.stream {
				if _, err := settings.Patterns(pattern); err != nil {
					return fmt.Errorf("--stream: %w", err)
				}
			}
			return run(cmd.Context(), flags, args)
		},
	}
	cmd.Flags().SetInterspersed(false)
	cmd.Flags().StringArrayVar(&flags.in, "in", nil, "a `DIR` that other tasks produce: stat waits for its names, and a listing for its seal")
	cmd.Flags().StringArrayVar(&flags.out, "out", nil, "a `DIR` that this task produces, sealed when all its writers have exited 0")
	cmd.Flags().StringArrayVar(&flags.stream, "stream", nil, "read the files that match `PATTERN` while they are written, as from a pipe (DYAD_STREAM)")
	cmd.Flags().IntVar(&flags.writers, "writers", 1, "the number of tasks that produce the --out directories")
	cmd.Flags().StringVar(&flags.publish, "publish", "close", "publish each file at its `close`, or all at a clean exit")
	return cmd
}

func warnOfPartners() {
	for _, variable := range []string{"FLUX_JOB_SIZE", "SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"} {
		if tasks, _ := strconv.Atoi(os.Getenv(variable)); tasks > 1 {
			warn("this is one task of %d, but --out expects one writer and may seal early: give --writers %d", tasks, tasks)
			return
		}
	}
}

func run(ctx context.Context, flags runFlags, args []string) error {
	n, err := connect(ctx)
	if err != nil {
		return err
	}
	if n.producerDir() == "" {
		return errors.New("the service was started without a directory: set DYAD_PATH_PRODUCER or DYAD_PATH_CONSUMER")
	}
	// A command that reads its inputs in a mount needs none of them fetched for it.
	flags.fetchedIn = slices.DeleteFunc(slices.Clone(flags.in), n.isInMount)
	if err := n.declare("DYAD_TASK_IN", flags.fetchedIn); err != nil {
		return err
	}
	for variable, dirs := range map[string][]string{"DYAD_TASK_IN": flags.in, "DYAD_TASK_OUT": flags.out} {
		if err := n.declare(variable, dirs); err != nil {
			return err
		}
	}
	if err := n.addStreams(flags.stream); err != nil {
		return err
	}
	if err := n.export(); err != nil {
		return err
	}
	if err := n.fetchCommand(ctx, args[0]); err != nil {
		return err
	}
	marker := n.exportConflictMarker()
	if len(flags.out) > 0 || flags.publish == "exit" {
		return n.runTask(ctx, flags, args, marker)
	}
	if err := n.prepareIfUnseen(ctx, flags, args[0]); err != nil {
		return err
	}
	if n.env["DYAD_STREAM"] != "" || len(n.mounts) > 0 {
		// A command that takes a failed stream for its end, or ignores a close in a mount, may have no preload to say so.
		_, status := n.supervise(args, false, nil)
		return endLike(n.withHiddenFailures(ctx, marker, status))
	}
	// With nothing to do at its end, the command can take this process over.
	path, err := findCommand(args[0])
	if err == nil {
		err = withShellFallback(path, args, func(path string, args []string) error { return syscall.Exec(path, args, os.Environ()) })
	}
	return cannotRun(args[0], err)
}

func (n *node) isInMount(typed string) bool {
	path, _ := settings.RealPath(settings.ForNode(typed, n.Service().Node))
	return n.behindMount(path) != path
}

// declare checks and makes the directories of --in or --out.
func (n *node) declare(variable string, dirs []string) (err error) {
	for i, dir := range dirs {
		if dirs[i], err = n.resolve(dir, "", true); err != nil {
			return err
		}
		if !n.manages(dirs[i]) || strings.Contains(dirs[i], "\n") {
			return fmt.Errorf("%s: --in and --out must name a managed directory (%s) or one below it", dir, n.consumerDir())
		}
		if err := os.MkdirAll(dirs[i], 0o777); err != nil {
			return err
		}
	}
	if len(dirs) > 0 {
		n.env[variable] = strings.Join(dirs, "\n")
	}
	return nil
}

// addStreams adds to DYAD_STREAM. Patterns are of names, so the managed directory is taken off one that is a path.
func (n *node) addStreams(patterns []string) error {
	for _, pattern := range patterns {
		if filepath.IsAbs(pattern) {
			path, err := settings.RealPath(n.behindMount(pattern))
			name, inside := settings.Below(n.consumerDir(), path)
			if path = n.behindMount(path); !inside && len(n.mounts) > 0 {
				name, inside = settings.Below(n.mounts[0].dir(), path)
			}
			if err != nil || !inside {
				return fmt.Errorf("--stream: %s is not in the managed directory (%s): give a pattern such as '*.log'", pattern, n.consumerDir())
			}
			pattern = cmp.Or(name, "*")
		}
		n.env["DYAD_STREAM"] = strings.TrimPrefix(n.env["DYAD_STREAM"]+":"+pattern, ":")
	}
	return nil
}

// export sets the command's environment.
func (n *node) export() error {
	library := installed("lib/libdyad_wrapper.so")
	if _, err := os.Stat(library); err != nil {
		return fmt.Errorf("the preload library is missing: %w: install DYAD again", err)
	}
	// The loader splits LD_PRELOAD at spaces, but not its search path.
	if strings.Contains(library, " ") {
		prepend("LD_LIBRARY_PATH", installed("lib"))
		library = "libdyad_wrapper.so"
	}
	if !strings.Contains(os.Getenv("LD_PRELOAD"), "libdyad_wrapper.so") {
		os.Setenv("LD_PRELOAD", strings.TrimPrefix(os.Getenv("LD_PRELOAD")+":"+library, ":"))
	}
	if place, _ := settings.Locate(n.env); place.Group != "" && !place.Private {
		n.env["DYAD_GROUP"] = place.Group
	}
	for key, value := range n.env {
		if strings.HasPrefix(key, "DYAD_") {
			os.Setenv(key, value)
		}
	}
	return nil
}

func prepend(variable, dir string) {
	os.Setenv(variable, strings.TrimSuffix(dir+":"+os.Getenv(variable), ":"))
}

// fetchCommand brings a command that is published here, as the preload would.
func (n *node) fetchCommand(ctx context.Context, name string) error {
	if !strings.Contains(name, "/") {
		return nil
	}
	path, err := settings.RealPath(name)
	if err != nil || !n.manages(path) {
		return nil
	}
	_, err = n.FetchFile(ctx, path)
	// Running it gives a plain error again, with the status that a shell would.
	if failure := new(client.ServiceError); errors.As(err, &failure) && failure.Text == "" {
		return nil
	}
	return explain(path, err)
}

func findCommand(name string) (string, error) {
	path, err := exec.LookPath(name)
	if errors.Is(err, exec.ErrDot) {
		err = nil
	}
	return path, err
}

// withShellFallback runs a script without a #! line as execvp does.
func withShellFallback(path string, args []string, start func(string, []string) error) error {
	err := start(path, args)
	if errors.Is(err, syscall.ENOEXEC) {
		err = start("/bin/sh", append([]string{"sh", path}, args[1:]...))
	}
	return err
}

// cannotRun gives the statuses that shells do.
func cannotRun(name string, err error) exitStatus {
	warn("cannot run %s: %v", name, cmp.Or(errors.Unwrap(err), err))
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, os.ErrNotExist) {
		return 127
	}
	return 126
}

func (n *node) runTask(ctx context.Context, flags runFlags, args []string, marker conflictMarker) error {
	task, err := n.BeginTask(ctx, client.TaskOptions{In: flags.in, Out: flags.out, Writers: flags.writers, PublishAtExit: flags.publish == "exit"})
	if err != nil {
		return err
	}
	for key, value := range settings.FromList(task.Environ()) {
		os.Setenv(key, value)
	}
	pid, status := 0, proc.Exited(1).Status
	if err := n.prepareIfUnseen(ctx, flags, args[0]); err != nil {
		warn("%v", err)
	} else {
		pid, status = n.supervise(args, len(flags.out) > 0, func(pid int, status syscall.WaitStatus) {
			// If this fails, so does the task's end.
			_ = task.HelperEnded(ctx, pid, status)
		})
	}
	status = n.withHiddenFailures(ctx, marker, status)
	err = task.End(ctx, pid, status)
	if status == 0 {
		return err
	} else if err != nil {
		warn("%v", err)
	}
	return endLike(status)
}
