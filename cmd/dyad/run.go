package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"dyad/internal/local"
	"dyad/internal/settings"
)

type runFlags struct {
	in, out []string
	writers int
	publish string
}

func runCommand() *cobra.Command {
	var flags runFlags
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARG...]",
		Short: "Run a program with DYAD preloaded",
		Long: `Runs COMMAND with the service's directories, unless the environment names others,
and passes on signals and its exit status.`,
		Example: `  dyad run --out /dev/shm/job/frames -- ./simulation
  dyad run --in /dev/shm/job/frames -- python3 analysis.py`,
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
			return run(cmd.Context(), flags, args)
		},
	}
	cmd.Flags().SetInterspersed(false)
	cmd.Flags().StringArrayVar(&flags.in, "in", nil, "a `DIR` that other tasks produce: stat waits for its names, and a listing for its seal")
	cmd.Flags().StringArrayVar(&flags.out, "out", nil, "a `DIR` that this task produces, sealed when all its writers have exited 0")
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
	s, err := connect(ctx)
	if err != nil {
		return err
	}
	if s.producerDir() == "" {
		return errors.New("the service was started without a directory: set DYAD_PATH_PRODUCER or DYAD_PATH_CONSUMER")
	}
	for variable, dirs := range map[string][]string{"DYAD_TASK_IN": flags.in, "DYAD_TASK_OUT": flags.out} {
		if err := s.declare(variable, dirs); err != nil {
			return err
		}
	}
	isTask := len(flags.out) > 0 || flags.publish == "exit"
	if isTask {
		s.env["DYAD_TASK"], s.env["DYAD_TASK_PUBLISH"] = strconv.FormatUint(rand.Uint64()|1, 16), flags.publish
	}
	if err := s.export(); err != nil {
		return err
	}
	if err := s.fetchCommand(ctx, args[0]); err != nil {
		return err
	}
	if isTask {
		return s.runTask(ctx, flags, args)
	}
	// With nothing to do at its end, the command can take this process over.
	path, err := findCommand(args[0])
	if err == nil {
		err = withShellFallback(path, args, func(path string, args []string) error { return syscall.Exec(path, args, os.Environ()) })
	}
	return cannotRun(args[0], err)
}

// declare checks and makes the directories of --in or --out.
func (s *session) declare(variable string, dirs []string) (err error) {
	for i, dir := range dirs {
		if dirs[i], err = s.resolve(dir, "", true); err != nil {
			return err
		}
		_, produced := settings.Below(s.producerDir(), dirs[i])
		if _, consumed := settings.Below(s.consumerDir(), dirs[i]); !produced && !consumed || strings.Contains(dirs[i], "\n") {
			return fmt.Errorf("%s: --in and --out must name a managed directory (%s) or one below it", dir, s.consumerDir())
		}
		if err := os.MkdirAll(dirs[i], 0o777); err != nil {
			return err
		}
	}
	if len(dirs) > 0 {
		s.env[variable] = strings.Join(dirs, "\n")
	}
	return nil
}

// export sets the command's environment.
func (s *session) export() error {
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
	if place, _ := settings.Locate(s.env); place.Group != "" && !place.Private {
		s.env["DYAD_GROUP"] = place.Group
	}
	for key, value := range s.env {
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
func (s *session) fetchCommand(ctx context.Context, name string) error {
	if !strings.Contains(name, "/") {
		return nil
	}
	path, _ := settings.RealPath(name)
	_, produced := settings.Below(s.producerDir(), path)
	if _, consumed := settings.Below(s.consumerDir(), path); !produced && !consumed {
		return nil
	}
	defer s.Close()
	_, err := s.Call(ctx, local.Request{Op: local.OpFetch, Path: path}, nil)
	// Running it gives a plain error again, with the status that a shell would.
	if failure := new(local.Error); errors.As(err, &failure) && failure.Text == "" {
		return nil
	}
	return err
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

func (s *session) runTask(ctx context.Context, flags runFlags, args []string) error {
	// The directories of a surrounding `dyad run` are not this task's to seal.
	if len(flags.out) == 0 {
		delete(s.env, "DYAD_TASK_OUT")
	}
	if err := s.greet(); err != nil {
		return err
	}
	if _, err := s.Call(ctx, local.Request{Op: local.OpTaskBegin, A: int64(flags.writers)}, nil); err != nil {
		return err
	}
	pid, status := s.supervise(args)
	_, err := s.Call(ctx, local.Request{Op: local.OpTaskEnd, A: int64(status), B: int64(pid)}, nil)
	if status == 0 {
		return err
	} else if err != nil {
		warn("%v", err)
	}
	return endLike(status)
}
