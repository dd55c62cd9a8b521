package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"dyad/internal/settings"
)

// quietLibraries keeps UCX and PSM from installing, as they load, signal
// handlers that break the Go runtime's.
var quietLibraries = []string{"UCX_HANDLE_ERRORS=none", "UCX_ERROR_SIGNALS=", "UCX_DEBUG_SIGNO=0",
	"UCX_LOG_FILE=stderr", "UCX_WARN_UNUSED_ENV_VARS=n", "IPATH_NO_BACKTRACE=1", "HFI_NO_BACKTRACE=1"}

// fluxBinary is the smallest binary that has Flux.
func fluxBinary() string {
	if fullTags == "flux" {
		return fullBinary()
	}
	return installed("libexec/dyad/dyad-flux")
}

// handOver runs the same command line, with more flags, in a binary that links
// C libraries. It returns nil if this is such a binary, or if there is none.
func handOver(binary string, flags ...string) error {
	if _, err := os.Stat(binary); isFull() || fullTags == "" || errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err := checkLibraries(binary); err != nil {
		return err
	}
	env := os.Environ()
	for _, setting := range quietLibraries {
		key, _, _ := strings.Cut(setting, "=")
		if _, set := os.LookupEnv(key); !set {
			env = append(env, setting)
		}
	}
	return fmt.Errorf("cannot run %s: %w", binary, syscall.Exec(binary, slices.Concat(os.Args, flags), env))
}

// checkLibraries asks the dynamic loader, as `ldd -r` does. Once the binary
// runs, the loader's complaint would end the process, perhaps in mid-transfer.
func checkLibraries(binary string) error {
	loader := exec.Command(binary, "version")
	loader.Env = append(withoutPreload(os.Environ()), "LD_TRACE_LOADED_OBJECTS=1", "LD_WARN=1", "LD_BIND_NOW=1")
	output, _ := loader.CombinedOutput()
	const remedy = "load the module that DYAD was built with, or name its directory in LD_LIBRARY_PATH, before `dyad start`"
	var tooOld string
	for line := range strings.Lines(string(output)) {
		line = strings.TrimSpace(line)
		if library, missing := strings.CutSuffix(line, " => not found"); missing {
			return fmt.Errorf("the library %s is missing: %s", library, remedy)
		} else if _, cause, broken := strings.Cut(line, "error while loading shared libraries: "); broken {
			return fmt.Errorf("a library cannot be loaded (%s): %s", cause, remedy)
		}
		symbol, ours := strings.CutSuffix(line, "\t("+binary+")")
		if tooOld == "" && (ours || strings.Contains(line, "' not found") && !strings.Contains(line, "weak version")) {
			tooOld = strings.TrimPrefix(symbol, binary+": ")
		}
	}
	if tooOld != "" {
		return fmt.Errorf("a library is too old (%s): %s", tooOld, remedy)
	}
	return nil
}

// loadLibraries hands a service over to the binary that its modes need. In
// auto, one that cannot load UCX or Margo does without them.
func (s *server) loadLibraries(modes settings.Modes) error {
	needsFull := slices.ContainsFunc(modes, func(mode string) bool { return mode != settings.TCP && mode != settings.FluxRPC })
	var flags []string
	if needsFull || len(modes) == 0 && !s.light {
		err := handOver(fullBinary())
		if err == nil || needsFull {
			return err
		}
		s.lacking = err.Error()
		flags = []string{"--lacking", s.lacking}
	}
	if s.place.FluxURI == "" {
		return nil
	}
	return handOver(fluxBinary(), flags...)
}
