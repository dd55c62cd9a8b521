package harness

import (
	"testing"
	"time"
)

// Patience is how long anything may take, on a loaded machine, before it
// counts as hung.
const Patience = 60 * time.Second

// Eventually waits until holds returns true. what completes "waiting until".
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	if !within(Patience, holds) {
		t.Fatalf("gave up waiting until %s", what)
	}
}

func within(limit time.Duration, holds func() bool) bool {
	deadline := time.Now().Add(limit)
	for pause := time.Millisecond; !holds(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}
