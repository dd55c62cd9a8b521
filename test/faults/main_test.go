// Package faults checks, with real processes, what docs/reliability.md promises.
package faults

import (
	"testing"

	"dyad/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

const mib = 1 << 20

var modes = []string{"tcp", "ucx", "margo", "flux_rpc"}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
