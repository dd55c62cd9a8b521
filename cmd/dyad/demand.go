package main

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"

	"dyad/client"
	"dyad/internal/settings"
)

// startOnDemand gives a service to a program that has found none inside Flux.
// If `dyad start` has run, the service joins that group with the same settings,
// even if the rank came up later or the program is in a nested instance or a proxy.
// With joinOnly, it starts no new group and no rank that was stopped.
func startOnDemand(env settings.Env, joinOnly bool) error {
	own, err := settings.Locate(env)
	if err != nil {
		return err
	}
	uri := cmp.Or(own.FluxURI, own.RemoteFlux)
	switch {
	case uri == "" || joinOnly && !built("flux"):
		return client.ErrNoService
	case !built("flux"):
		return errNoFlux
	}
	b, err := askBroker(uri)
	if err != nil {
		return err
	}
	b = b.groupBroker()
	place, err := b.localPlace(env)
	if err != nil {
		return err
	} else if own.FluxURI == "" {
		return errors.New("FLUX_URI leads to this machine by ssh: set it to " + place.FluxURI)
	}
	if !isRunning(place) {
		_, neverRan := os.Stat(place.StateDir)
		saved := b.savedSettings()
		if joinOnly && (saved == "" || neverRan == nil) {
			return client.ErrNoService
		}
		if saved != "" {
			if err := unpack(saved, env); err != nil {
				return err
			}
		}
		env["FLUX_URI"] = place.FluxURI
		if err := startHere(env, place).err(); err != nil {
			return err
		}
	}
	// Programs look only beside the socket of their own FLUX_URI.
	if err := os.Symlink(place.StateDir, own.StateDir); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// placeOfGroup returns the place in the Flux instance that this one's group is in.
func placeOfGroup(env settings.Env, place settings.Place) (settings.Place, error) {
	if isRunning(place) && !place.Borrowed() {
		return place, nil
	}
	b, err := askBroker(place.FluxURI)
	if err != nil {
		return place, err
	}
	b, env = b.groupBroker(), maps.Clone(env)
	env["FLUX_URI"] = b.uri
	if near, err := b.localPlace(env); err == nil {
		env["FLUX_URI"] = near.FluxURI
	}
	return settings.Locate(env)
}
