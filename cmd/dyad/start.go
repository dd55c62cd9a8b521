package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"dyad/internal/settings"
)

// manner says on which nodes, and how, `dyad start` runs the service.
type manner struct {
	here, all, foreground bool
	launcher              string
}

func startCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "start [DIR]",
		Short: "Start the service: on every rank inside Flux, on every node with --all, else on this node",
		Long: `Starts the service and returns when it is ready. DIR is both the producer and the
consumer directory, and is created; {node} in a path becomes the node's name.
In a batch script of Slurm or PBS, give --all. Without any scheduler, give --launcher,
or run this on each node with DYAD_GROUP naming a directory that all see.`,
		Args: cobra.MatchAll(noLooseSwitchValue, cobra.MaximumNArgs(1)),
	}
	given := addOptions(cmd, options, mannerOptions)
	here := cmd.Flags().Bool("here", false, "start this node only")
	demand := cmd.Flags().String("on-demand", "", "for a program that finds no service: start or join")
	_ = cmd.Flags().MarkHidden("on-demand")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		env, err := gather(cmd, given, args)
		if err != nil {
			return err
		}
		if *demand != "" {
			return startOnDemand(env, *demand == "join")
		} else if cmd.Flags().Changed("settings") {
			return startForAnother(env)
		}
		if *here {
			// The variables are for the job's own `dyad start`.
			for _, o := range mannerOptions {
				env[o.variable] = given[o.variable]
			}
		}
		how, err := parseManner(env, *here)
		if err != nil {
			return err
		}
		return start(env, how)
	}
	return cmd
}

func parseManner(env settings.Env, here bool) (manner, error) {
	all, allErr := settings.Get(env, "DYAD_START_ALL", settings.Switch)
	foreground, foregroundErr := settings.Get(env, "DYAD_FOREGROUND", settings.Switch)
	how := manner{here: here, all: all || env["DYAD_LAUNCHER"] != "", foreground: foreground, launcher: env["DYAD_LAUNCHER"]}
	if how.all && (here || foreground) {
		return how, errors.New("--all and --launcher start every node, and --here and --foreground one: give one kind")
	}
	return how, cmp.Or(allErr, foregroundErr)
}

func start(env settings.Env, how manner) error {
	if _, _, err := parseOptions(env); err != nil {
		return err
	}
	place, err := settings.Locate(env)
	if err != nil {
		return err
	}
	oneNode := how.here || how.foreground
	if uri := cmp.Or(place.FluxURI, place.RemoteFlux); place.FluxURI != "" || uri != "" && !oneNode && how.launcher == "" {
		b, err := askBroker(uri)
		switch {
		case !built("flux"):
			return errNoFlux
		case err != nil:
			return err
		case how.launcher != "":
			return errors.New("inside Flux, `dyad start` reaches every rank by itself: leave out --launcher (DYAD_LAUNCHER), or unset FLUX_URI")
		case !oneNode:
			return startEveryRank(b, env)
		}
		if place, err = b.localPlace(env); err != nil {
			return err
		}
		env["FLUX_URI"] = place.FluxURI
	} else if how.all {
		return launch(env, place, how.launcher)
	} else if !how.here || env["DYAD_NODE"] == "" {
		warnOfScheduler(env, place, how.foreground)
	}
	if how.foreground {
		return becomeService(env)
	}
	return report([]outcome{startHere(env, place)}, nil)
}

// startForAnother starts this rank for a `dyad start` on another, which puts
// the rank's name to what is printed.
func startForAnother(env settings.Env) error {
	place, err := settings.Locate(env)
	if err != nil {
		return err
	}
	result := startHere(env, place)
	for _, warning := range result.Warnings {
		warn("%s%s", warningMark, warning)
	}
	return result.err()
}

func becomeService(env settings.Env) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if uri := env["FLUX_URI"]; uri != "" {
		os.Setenv("FLUX_URI", uri)
	}
	return syscall.Exec(self, []string{os.Args[0], "serve", pack(env)}, withoutPreload(os.Environ()))
}

func startHere(env settings.Env, place settings.Place) outcome {
	return startWith(env, place, func(flags ...string) error {
		if place.FluxURI != "" {
			return loadModule(place, env, flags...)
		}
		child, err := spawnService(place, env, append(flags, "--ready=3")...)
		if err == nil {
			child.lifeline.Close()
		}
		return err
	})
}

// startWith starts this node's service by calling spawn with flags for `dyad serve`.
func startWith(env settings.Env, place settings.Place, spawn func(flags ...string) error) (result outcome) {
	result.Node = place.Node
	config, _, err := parseOptions(env)
	if err = cmp.Or(err, place.Prepare()); err != nil {
		return result.failing(err)
	}
	warnings := watchLog(place)
	if err = spawn(); errors.As(err, new(silentDeath)) && len(config.Modes) == 0 {
		result.Warnings = append(result.Warnings, fmt.Sprintf("%v; going on without UCX and Margo", err))
		err = spawn("--light")
	}
	if errors.Is(err, errRunning) {
		var difference string
		if difference, err = startedAlready(env, config); difference != "" {
			result.Warnings = append(result.Warnings, difference)
		}
		if flags := ignoredFlags(env, place); len(flags) > 0 && err == nil {
			result.Warnings = append(result.Warnings, fmt.Sprintf("%v, and ignores %s: to change that, run `dyad stop` first", errRunning, strings.Join(flags, ", ")))
		}
	} else if err == nil {
		result.Warnings = append(result.Warnings, warnings()...)
	}
	return result.failing(err)
}
