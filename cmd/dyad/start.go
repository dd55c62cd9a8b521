package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"dyad/internal/local"
	"dyad/internal/settings"
	"dyad/service"
)

func startCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "start [DIR]",
		Short: "Start the service: on every rank inside Flux, else on this node",
		Long: `Starts the service and returns when it is ready. DIR is both the producer and the
consumer directory, and is created; {node} in a path becomes the node's name.
Without Flux, run this on each node with DYAD_GROUP naming a directory that all see.`,
		Args: cobra.MatchAll(noLooseSwitchValue, cobra.MaximumNArgs(1)),
	}
	given := addOptions(cmd)
	here := cmd.Flags().Bool("here", false, "inside Flux, start this rank only")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		env, err := gather(cmd, given, args)
		if err != nil {
			return err
		}
		return start(env, *here)
	}
	return cmd
}

func start(env settings.Env, here bool) error {
	config, _, err := parseOptions(env)
	if err != nil {
		return err
	}
	place, err := settings.Locate(env)
	if err != nil {
		return err
	}
	if place.FluxURI != "" && !built("flux") {
		return errNoFlux
	}
	if place.FluxURI != "" && !here {
		delete(env, "DYAD_NODE")
		return onEveryRank("start", "--here", pack(env))
	}
	if err := place.Prepare(); err != nil {
		return err
	}
	if place.FluxURI != "" {
		err = loadModule(place, env)
	} else if err = spawnService(place, env); errors.As(err, new(silentDeath)) && len(config.Modes) == 0 {
		warn("%v; going on with tcp alone", err)
		err = spawnService(place, env, "--light")
	}
	if errors.Is(err, errRunning) {
		return startedAlready(env, config)
	}
	return err
}

// silentDeath is a service that ended without a word, as when a library that
// it was built with is missing on this machine.
type silentDeath struct{ error }

func spawnService(place settings.Place, env settings.Env, flags ...string) error {
	if conn, err := dialOnce(place); err == nil {
		conn.Close()
		return errRunning
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	log, err := appendTo(place.Log())
	if err != nil {
		return err
	}
	defer log.Close()
	report, reporter, err := os.Pipe()
	if err != nil {
		return err
	}
	defer report.Close()
	closeInheritedOnExec()
	child := exec.Command(self, append([]string{"serve", "--ready=3", pack(env)}, flags...)...)
	child.Env = withoutPreload(os.Environ())
	child.Stdout, child.Stderr, child.ExtraFiles = log, log, []*os.File{reporter}
	child.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	err = child.Start()
	reporter.Close()
	if err != nil {
		return err
	}
	line, _ := bufio.NewReader(report).ReadString('\n')
	if line == "ready\n" {
		return nil
	}
	_ = child.Wait()
	text, failed := strings.CutPrefix(strings.TrimSpace(line), "error: ")
	switch {
	case text == errRunning.Error():
		return errRunning
	case failed:
		return errors.New(text)
	}
	logged, _ := os.ReadFile(place.Log())
	lines := strings.Split(strings.TrimSpace(string(logged)), "\n")
	return silentDeath{fmt.Errorf("the service ended as it started (%s): see %s", lines[len(lines)-1], place.Log())}
}

// closeInheritedOnExec keeps the service from holding the caller's pipes open.
func closeInheritedOnExec() {
	for _, fd := range openDescriptors() {
		if fd > 2 {
			syscall.CloseOnExec(fd)
		}
	}
}

func withoutPreload(environ []string) []string {
	return slices.DeleteFunc(environ, func(setting string) bool { return strings.HasPrefix(setting, "LD_PRELOAD=") })
}

// startedAlready makes the directories, and checks that the service that is
// running can do what this one was asked to.
func startedAlready(env settings.Env, config service.Config) error {
	asked := maps.Clone(env)
	maps.DeleteFunc(asked, func(key, _ string) bool { return strings.HasPrefix(key, "DYAD_PATH_") || key == "DYAD_CACHE_CAPACITY" })
	conn, err := local.NewConn(asked)
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(context.Background(), local.RestartPatience)
	defer cancel()
	if _, err := conn.Call(ctx, local.Request{}, nil); err != nil {
		return fmt.Errorf("%w: %w", errRunning, err)
	}
	config.Node = conn.Service["DYAD_NODE"]
	if err := prepareDirs(&config, env); err != nil {
		return err
	}
	producer, consumer := conn.Service["DYAD_PATH_PRODUCER"], conn.Service["DYAD_PATH_CONSUMER"]
	if cmp.Or(config.Producer, producer) != producer || cmp.Or(config.Consumer, consumer) != consumer {
		warn("%v, and keeps its settings and its directory (%s): programs can name another in DYAD_PATH_PRODUCER and DYAD_PATH_CONSUMER",
			errRunning, cmp.Or(producer, consumer, "none"))
	}
	return nil
}
