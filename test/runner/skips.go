package main

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// excuses are the reasons for a skip that CI can do nothing about.
var excuses = []string{
	// No registry has these two. The harness fails if pkg-config finds one that is not built in.
	"is not built in: it needs flux-core",
	"is not built in: it needs margo",
	"set DYAD_TEST_HEAVY=1",
	"this machine has no RDMA port",
	"this machine has no GPU",
	"this UCX connects without blocking",
}

// skips holds the names of the skipped tests, by reason.
type skips map[string][]string

func (s skips) reasons() []string { return slices.Sorted(maps.Keys(s)) }

func (s skips) String() string {
	var text strings.Builder
	for _, reason := range s.reasons() {
		fmt.Fprintf(&text, "skipped: %s\n", reason)
		for _, test := range s[reason] {
			fmt.Fprintf(&text, "    %s\n", test)
		}
	}
	return text.String()
}

// unexcused has an error for each reason that CI must not accept.
func (s skips) unexcused() (err error) {
	for _, reason := range s.reasons() {
		if !slices.ContainsFunc(excuses, func(excuse string) bool { return strings.Contains(reason, excuse) }) {
			err = errors.Join(err, fmt.Errorf("%s may not skip in CI (%s): have .ci/run provide what it needs", s[reason][0], reason))
		}
	}
	return err
}
