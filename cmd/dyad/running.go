package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"strings"

	"dyad/client"
	"dyad/internal/local"
	"dyad/internal/settings"
	"dyad/internal/text"
	"dyad/service"
)

// This file has `dyad start` deal with a service that runs already.

// startedAlready makes the directories, and checks that the service that is
// running can do what this one was asked to.
func startedAlready(env settings.Env, config service.Config) (warning string, err error) {
	asked := maps.Clone(env)
	maps.DeleteFunc(asked, func(key, _ string) bool { return strings.HasPrefix(key, "DYAD_PATH_") || key == "DYAD_CACHE_CAPACITY" })
	ctx, cancel := context.WithTimeout(context.Background(), local.RestartPatience)
	defer cancel()
	c, err := client.Dial(ctx, client.WithEnviron(asked.List()), client.WithoutDirectories(), client.WithStarter(nil))
	if err != nil {
		return "", fmt.Errorf("%w: %w", errRunning, err)
	}
	defer c.Close()
	if posix := c.Service().Posix; posix != config.Posix {
		return "", fmt.Errorf("%w, and was started %s --posix: to change that, run `dyad stop` first", errRunning, map[bool]string{true: "with", false: "without"}[posix])
	}
	config.Node = c.Service().Node
	if err := prepareDirs(&config, env); err != nil {
		return "", err
	}
	producer, consumer := c.Service().Producer, c.Service().Consumer
	if cmp.Or(config.Producer, producer) != producer || cmp.Or(config.Consumer, consumer) != consumer {
		warning = fmt.Sprintf("%v, and keeps its settings and its directory (%s): programs can name another in DYAD_PATH_PRODUCER and DYAD_PATH_CONSUMER",
			errRunning, cmp.Or(producer, consumer, "none"))
	}
	return warning, nil
}

// settingsFile has what the running service was started with, packed.
func settingsFile(place settings.Place) string { return place.StateDir + "/settings" }

// ignoredFlags lists those that are asked for, and differ from the running service's. startedAlready tells of the directories.
func ignoredFlags(env settings.Env, place settings.Place) (flags []string) {
	running := settings.Env{}
	packed, err := os.ReadFile(settingsFile(place))
	if err != nil || unpack(strings.TrimPrefix(string(packed), "--settings="), running) != nil {
		return nil
	}
	for _, o := range options {
		asked := env[o.variable]
		if asked != "" && o.variable != "DYAD_PATH_PRODUCER" && o.variable != "DYAD_PATH_CONSUMER" && !reflect.DeepEqual(o.meaning(env), o.meaning(running)) {
			flags = append(flags, strings.TrimSuffix("--"+o.flag+"="+text.Name(asked), "=true"))
		}
	}
	return flags
}

// meaning is the same for two spellings of one value, such as 1G and 1024M, and for a default and its name.
func (o option) meaning(env settings.Env) any {
	value := env[o.variable]
	switch {
	case o.isPath && value != "":
		return filepath.Clean(value)
	case o.isPath || o.variable == "DYAD_LISTEN":
		return value
	}
	config, debug, _ := parseOptions(settings.Env{o.variable: value, "DYAD_MARGO_PROTO": env["DYAD_MARGO_PROTO"]})
	config.Transport.Direction = cmp.Or(config.Transport.Direction, "push")
	return []any{config, debug}
}
