package main

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"strconv"
	"strings"

	"dyad/internal/settings"
)

// The KVS keys of a group: its roster (see catalog/fluxkvs), and the settings
// of `dyad start`, for ranks that start later.
const (
	rosterKey   = "dyad1-group.roster"
	settingsKey = "dyad1-group.settings"
)

// broker is a Flux broker, which is asked through the flux command.
type broker struct {
	uri        string
	attributes map[string]string
}

// run runs a Flux command, whose output is the error if it fails.
func (b broker) run(args ...string) (string, error) {
	cmd := exec.Command("flux", args...)
	cmd.Env = append(withoutPreload(os.Environ()), "FLUX_URI="+b.uri)
	raw, err := cmd.CombinedOutput()
	output := strings.TrimSpace(string(raw))
	if errors.Is(err, exec.ErrNotFound) {
		return "", errors.New("FLUX_URI is set, but the flux command is not on PATH: add it, or unset FLUX_URI to do without Flux")
	} else if err != nil && output != "" {
		err = errors.New(output)
	}
	return output, err
}

// askBroker fails for an instance in which this user may not load a module.
func askBroker(uri string) (broker, error) {
	b := broker{uri, map[string]string{}}
	listing, err := b.run("lsattr", "-v")
	if err != nil && listing != "" {
		return b, fmt.Errorf("cannot reach Flux at %s (%w): if that instance has ended, unset FLUX_URI", uri, err)
	}
	for line := range strings.Lines(listing) {
		name, value, _ := strings.Cut(line, " ")
		b.attributes[name] = strings.TrimSpace(value)
	}
	if owner := b.attributes["security.owner"]; owner != "" && owner != strconv.Itoa(os.Getuid()) {
		return b, fmt.Errorf("this Flux instance belongs to user %s, and only its owner can run DYAD in it: "+
			"work inside an instance of your own, from `flux batch` or `flux alloc`", owner)
	}
	return b, err
}

// localPlace is the Place of the broker's own service. Under `flux proxy`,
// FLUX_URI is not the broker's own, and the broker may be far away.
func (b broker) localPlace(env settings.Env) (settings.Place, error) {
	env = maps.Clone(env)
	env["FLUX_URI"] = b.attributes["local-uri"]
	if _, err := os.Stat(strings.TrimPrefix(env["FLUX_URI"], "local://")); err != nil {
		return settings.Place{}, fmt.Errorf("this machine is not a node of the Flux instance at %s: "+
			"run programs on its nodes, with `flux run` or `flux exec`", b.uri)
	}
	return settings.Locate(env)
}

// savedSettings returns the value of --settings that the group started with, if any.
func (b broker) savedSettings() string {
	if saved, err := b.run("kvs", "get", "--namespace=primary", settingsKey); err == nil {
		return saved
	}
	return ""
}

func (b broker) hasGroup() bool {
	roster, err := b.run("kvs", "ls", "--namespace=primary", rosterKey)
	return err == nil && roster != "" || b.savedSettings() != ""
}

// groupBroker returns the broker whose service this one's programs should use:
// that of the nearest enclosing instance with DYAD, unless this has its own.
func (b broker) groupBroker() broker {
	if info, err := os.Lstat(strings.TrimPrefix(b.attributes["local-uri"], "local://") + ".dyad"); err == nil && info.IsDir() {
		return b
	}
	for at := b; ; {
		parent := at.attributes["parent-uri"]
		if (parent != "" || at.uri != b.uri) && at.hasGroup() {
			return at
		}
		if !strings.Contains(parent, "://") {
			return b
		}
		var err error
		if at, err = askBroker(parent); err != nil {
			return b
		}
	}
}

// describe adds a rank's host to its number.
func (b broker) describe(rank string) string {
	if host, err := b.run("overlay", "lookup", rank); err == nil {
		return rank + " (" + host + ")"
	}
	return rank
}
