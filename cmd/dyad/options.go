package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"dyad/dtl"
	"dyad/internal/settings"
	"dyad/service"
)

// option is a flag of `dyad start`, and the variable that stands in for it.
type option struct {
	flag, short, variable, usage string
	// bare is the value of a switch that is given without one.
	bare   string
	isPath bool
	// choices are what a shell completes.
	choices string
}

var options = []option{
	{flag: "producer_managed_path", short: "p", variable: "DYAD_PATH_PRODUCER", isPath: true, usage: "the `DIR` whose files are published"},
	{flag: "consumer_managed_path", short: "c", variable: "DYAD_PATH_CONSUMER", isPath: true, usage: "the `DIR` into which files are fetched"},
	{flag: "posix", variable: "DYAD_POSIX", bare: "true", usage: "behave as one shared file system: absent names fail at once, and any node removes and claims names"},
	{flag: "mode", short: "m", variable: "DYAD_DTL_MODE", choices: "auto tcp ucx margo flux_rpc", usage: "the transport: `MODE` is auto, or one or a list of tcp, ucx, margo[:PROTOCOL], flux_rpc"},
	{flag: "debug", short: "d", variable: "DYAD_SYNC_DEBUG", bare: "true", usage: "log every request"},
	{flag: "info_log", short: "i", variable: "DYAD_INFO_LOG", isPath: true, usage: "also log to `PREFIX`_NODE.out"},
	{flag: "error_log", short: "e", variable: "DYAD_ERROR_LOG", isPath: true, usage: "also log warnings and errors to `PREFIX`_NODE.err"},
	{flag: "listen", variable: "DYAD_LISTEN", usage: "the `INTERFACE`, address or network, such as 10.1.0.0/16, at which other nodes reach this one"},
	{flag: "direction", variable: "DYAD_DIRECTION", choices: "pull push", usage: "who moves the bytes over ucx and margo: `pull` (the consumer) or push (the owner, the default)"},
	{flag: "progress", variable: "DYAD_PROGRESS", choices: "sleep spin", usage: "how ucx and margo wait: `sleep` (the default) or spin"},
	{flag: "in_flight", variable: "DYAD_IN_FLIGHT", usage: "the most `SIZE` that ucx and margo have under way on a rail, from 1M to 1G (default: by the link's speed)"},
	{flag: "rail", variable: "DYAD_RAIL", usage: "a network `DEVICE` to stripe large files across; repeatable"},
	{flag: "origin", variable: "DYAD_PATH_ORIGIN", isPath: true, usage: "the `DIR` to read names from that nobody has published"},
	{flag: "capacity", variable: "DYAD_CACHE_CAPACITY", usage: "the most `SIZE` that copies may take on a node, such as 20G"},
	{flag: "checksum", variable: "DYAD_CHECKSUM", bare: "true", usage: "verify every file end to end (the default)"},
	{flag: "trace", variable: "DYAD_TRACE", bare: "true", usage: "record each write, publish, wait and transfer, for dyad trace"},
	{flag: "metrics", variable: "DYAD_METRICS", usage: "serve Prometheus metrics at `ADDRESS`, such as 127.0.0.1:9464"},
}

// mannerOptions are for `dyad start` itself, and not for the service.
var mannerOptions = []option{
	{flag: "all", variable: "DYAD_START_ALL", bare: "true", usage: "start every node of this Slurm or PBS job"},
	{flag: "launcher", variable: "DYAD_LAUNCHER", usage: "start every node that `COMMAND`, such as mpiexec, runs a program on"},
	{flag: "foreground", variable: "DYAD_FOREGROUND", bare: "true", usage: "be this node's service until it is stopped, for a supervisor"},
}

// flagValue stores a flag under its variable's name.
type flagValue struct {
	option
	given settings.Env
}

func (v flagValue) String() string { return v.given[v.variable] }

func (v flagValue) Type() string {
	if v.bare != "" {
		return "bool"
	}
	return "string"
}

func (v flagValue) Set(text string) error {
	if text = strings.TrimSpace(text); text == "" {
		return errors.New("it needs a value")
	}
	if before := v.String(); v.flag == "rail" && before != "" {
		text = before + "," + text
	}
	v.given[v.variable] = text
	return nil
}

// addOptions returns what the flags will have set.
func addOptions(cmd *cobra.Command, lists ...[]option) settings.Env {
	given := settings.Env{}
	cmd.Flags().SortFlags = false
	cmd.Flags().SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(strings.ReplaceAll(name, "-", "_"))
	})
	for _, o := range slices.Concat(lists...) {
		cmd.Flags().VarPF(flagValue{o, given}, o.flag, o.short, o.usage+" ["+o.variable+"]").NoOptDefVal = o.bare
		if o.choices != "" {
			_ = cmd.RegisterFlagCompletionFunc(o.flag, cobra.FixedCompletions(strings.Fields(o.choices), cobra.ShellCompDirectiveNoFileComp))
		}
	}
	cmd.Flags().String("settings", "", "what `dyad start` was given, packed")
	_ = cmd.Flags().MarkHidden("settings")
	return given
}

// noLooseSwitchValue keeps `--checksum false` from managing a directory of that name.
func noLooseSwitchValue(cmd *cobra.Command, args []string) error {
	for _, arg := range args {
		if _, err := settings.Switch(arg); err != nil {
			continue
		}
		for _, o := range slices.Concat(options, mannerOptions) {
			if o.bare != "" && cmd.Flags().Changed(o.flag) && cmd.Flags().Lookup(o.flag).Value.String() == o.bare {
				return fmt.Errorf("write --%s=%s, or ./%[2]s for a directory", o.flag, arg)
			}
		}
	}
	return nil
}

// gather merges the environment, the directory argument and the flags, later
// ones winning. Packed settings stand for all three.
func gather(cmd *cobra.Command, given settings.Env, args []string) (settings.Env, error) {
	env := settings.FromOS()
	if packed, _ := cmd.Flags().GetString("settings"); packed != "" {
		return env, unpack(packed, env)
	}
	if len(args) > 0 {
		dir := strings.TrimSpace(args[0])
		if dir == "" {
			return nil, errors.New("the directory's name is empty")
		}
		env["DYAD_PATH_PRODUCER"], env["DYAD_PATH_CONSUMER"] = dir, dir
	}
	maps.Copy(env, given)
	cwd, err := os.Getwd()
	for _, o := range options {
		if path := env[o.variable]; o.isPath && path != "" && path[0] != '/' {
			if env[o.variable] = cwd + "/" + path; err != nil {
				return nil, err
			}
		}
	}
	return env, nil
}

// parseOptions checks everything that does not depend on the node.
func parseOptions(env settings.Env) (config service.Config, debug bool, err error) {
	var errs []error
	check := func(variable string, parse func(string) error) {
		if env[variable] == "" {
			return
		}
		if err := parse(env[variable]); err != nil {
			o := options[slices.IndexFunc(options, func(o option) bool { return o.variable == variable })]
			errs = append(errs, fmt.Errorf("--%s (%s): %w", o.flag, variable, err))
		}
	}
	check("DYAD_DTL_MODE", func(text string) (err error) {
		config.Modes, err = settings.ParseModes(text, env["DYAD_MARGO_PROTO"])
		return err
	})
	check("DYAD_SYNC_DEBUG", func(text string) (err error) { debug, err = settings.Switch(text); return err })
	check("DYAD_POSIX", func(text string) (err error) { config.Posix, err = settings.Switch(text); return err })
	check("DYAD_TRACE", func(text string) (err error) { config.Trace, err = settings.Switch(text); return err })
	check("DYAD_CACHE_CAPACITY", func(text string) (err error) { config.Capacity, err = settings.Size(text); return err })
	check("DYAD_CHECKSUM", func(text string) error {
		on, err := settings.Switch(text)
		config.NoChecksum = !on
		return err
	})
	check("DYAD_DIRECTION", func(text string) error {
		word, err := settings.OneOf("pull", "push")(text)
		config.Transport.Direction = dtl.Direction(word)
		return err
	})
	check("DYAD_PROGRESS", func(text string) error {
		word, err := settings.OneOf("sleep", "spin")(text)
		config.Transport.Spin = word == "spin"
		return err
	})
	check("DYAD_IN_FLIGHT", func(text string) (err error) {
		size, err := settings.Size(text)
		if err == nil && (size < 1<<20 || size > 1<<30) {
			return fmt.Errorf("%q is not from 1M to 1G", text)
		}
		config.Transport.InFlight = size
		return err
	})
	check("DYAD_LISTEN", func(text string) error {
		if _, _, err := net.ParseCIDR(text); err != nil && strings.Contains(text, "/") {
			return fmt.Errorf("%q is not a network such as 10.1.0.0/16", text)
		}
		return nil
	})
	config.Rails = strings.FieldsFunc(env["DYAD_RAIL"], func(r rune) bool { return r == ',' || r == ' ' })
	config.Metrics = env["DYAD_METRICS"]
	return config, debug, cmp.Or(errs...)
}

// prepareDirs makes the node's managed directories, and checks the origin.
func prepareDirs(config *service.Config, env settings.Env) (err error) {
	for variable, dir := range map[string]*string{"DYAD_PATH_PRODUCER": &config.Producer,
		"DYAD_PATH_CONSUMER": &config.Consumer, "DYAD_PATH_ORIGIN": &config.Origin} {
		if env[variable] != "" {
			if *dir, err = settings.RealPath(settings.ForNode(env[variable], config.Node)); err != nil {
				return err
			}
		}
	}
	if config.Origin != "" {
		// With the slash, anything but a directory gives ENOTDIR.
		if err := unix.Stat(config.Origin+"/", new(unix.Stat_t)); err != nil {
			return fmt.Errorf("the origin %s is not a directory that can be read (%w): check --origin", config.Origin, err)
		}
	}
	for _, dir := range []string{config.Producer, config.Consumer} {
		switch {
		case dir == "":
			continue
		case dir == "/":
			return errors.New("the root directory cannot be managed: name one below it")
		case service.Overlap(dir, config.Origin):
			return fmt.Errorf("the origin %s overlaps the managed directory %s: it must lie apart, since it is never written", config.Origin, dir)
		}
		if err := cmp.Or(os.MkdirAll(dir, 0o777), unix.Access(dir, unix.W_OK|unix.X_OK)); err != nil {
			var errno unix.Errno
			errors.As(err, &errno)
			return fmt.Errorf("%s: cannot write to the directory: %w: name one that you can write to", dir, errno)
		}
	}
	return nil
}
