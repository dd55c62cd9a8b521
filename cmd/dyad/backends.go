package main

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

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
	linked := map[string]bool{"flux": fluxLinked, "ucx": ucxBackends() != nil, "margo": margoBackends() != nil}
	if isFull() {
		return linked[tag]
	}
	_, err := os.Stat(fullBinary())
	return err == nil && slices.Contains(strings.Split(fullTags, ","), tag)
}

func isFull() bool { return fluxLinked || ucxBackends() != nil || margoBackends() != nil }

// quietLibraries keeps UCX and PSM from installing, as they load, signal
// handlers that break the Go runtime's.
var quietLibraries = []string{"UCX_HANDLE_ERRORS=none", "UCX_ERROR_SIGNALS=", "UCX_DEBUG_SIGNO=0",
	"UCX_LOG_FILE=stderr", "UCX_WARN_UNUSED_ENV_VARS=n", "IPATH_NO_BACKTRACE=1", "HFI_NO_BACKTRACE=1"}

// handOver runs the same command line in dyad-full. It returns nil if this is
// that binary, or if there is none.
func handOver() error {
	if _, err := os.Stat(fullBinary()); isFull() || fullTags == "" || err != nil {
		return nil
	}
	env := os.Environ()
	for _, setting := range quietLibraries {
		key, _, _ := strings.Cut(setting, "=")
		if _, set := os.LookupEnv(key); !set {
			env = append(env, setting)
		}
	}
	return syscall.Exec(fullBinary(), os.Args, env)
}
