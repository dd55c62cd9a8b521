package main

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"dyad/dtl"
	"dyad/dtl/tcp"
	"dyad/internal/settings"
)

// fullTags lists the build tags of dyad-full. The Makefile sets it.
var fullTags string

var errNoFlux = errors.New("this is a Flux instance, but this DYAD was built without flux-core: " +
	"install that and run make again, or unset FLUX_URI to use the embedded catalog")

// backends lists the transports of this binary that can work in a place.
func backends(place settings.Place) []dtl.Backend {
	return slices.Concat([]dtl.Backend{tcp.Backend()}, ucxBackends(), margoBackends(), fluxBackends(place.FluxURI))
}

// installed returns the path of a file of the tree that this binary is in.
func installed(relative string) string {
	self, _ := os.Executable()
	prefix := filepath.Dir(filepath.Dir(self))
	if filepath.Base(prefix) == "libexec" {
		prefix = filepath.Dir(prefix)
	}
	return filepath.Join(prefix, relative)
}

func fullBinary() string { return installed("libexec/dyad/dyad-full") }

// built reports whether the tree has the back end with that build tag.
func built(tag string) bool {
	if isFull() {
		return slices.Contains(linkedTags(), tag)
	}
	_, err := os.Stat(fullBinary())
	return !errors.Is(err, os.ErrNotExist) && slices.Contains(strings.Split(fullTags, ","), tag)
}

// linkedTags lists the back ends of this binary.
func linkedTags() (tags []string) {
	for tag, linked := range map[string]bool{"flux": fluxLinked, "ucx": ucxBackends() != nil, "margo": margoBackends() != nil} {
		if linked {
			tags = append(tags, tag)
		}
	}
	return tags
}

func isFull() bool { return len(linkedTags()) > 0 }
