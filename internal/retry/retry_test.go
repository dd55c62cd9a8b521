package retry

import (
	"testing"
	"time"
)

func TestPausesGrowAndDifferBetweenNodes(t *testing.T) {
	seen := map[time.Duration]bool{}
	for range 100 {
		b := New(time.Millisecond, time.Second)
		first, last := b.Next(), time.Duration(0)
		for range 20 {
			last = b.Next()
		}
		if seen[last] = true; first > 2*time.Millisecond || last < time.Second/2 || last > 2*time.Second {
			t.Fatalf("the pauses went from %v to %v", first, last)
		}
	}
	if len(seen) < 90 {
		t.Errorf("100 nodes chose only %d different pauses", len(seen))
	}
}
