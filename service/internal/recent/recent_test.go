package recent

import "testing"

func TestWhatIsUsedStaysAndTheCostIsBounded(t *testing.T) {
	const limit = 100
	c := New[int](limit, func(cost int) int { return cost })
	c.Put(-1, 7)
	for key := range 1000 {
		c.Put(key, 1+key%9)
		if got := c.Obtain(-1, func() int { return 0 }); got != 7 {
			t.Fatalf("after %d others, the one in use is forgotten", key)
		}
	}
	total := 0
	for key := -1; key < 1000; key++ {
		cost, _ := c.Take(key)
		total += cost
	}
	if _, kept := c.Get(-1); kept || total > limit || total < limit/3 {
		t.Errorf("it held %d", total)
	}
}
