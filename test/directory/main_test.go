// Package directory checks that the nodes of a group behave as one directory.
package directory

import (
	"testing"

	"dyad/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
