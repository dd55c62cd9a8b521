package mirror

// A change can be seen before its node has told those whom it concerns. A call
// that has seen it must not return while one of them may still answer as before.

import (
	"maps"
	"slices"
	"sync/atomic"
	"time"
)

// hearer is a node that may not have heard of a change, and when this one did.
type hearer struct {
	Node string
	At   time.Time
}

// unheard keeps such changes for Config.HearingTime, after which no node trusts
// a mirror that lacks them. Mirror.mu guards it.
type unheard struct {
	// changed holds them by name, and within by the directory of that name.
	changed, within map[string][]hearer
	// asked holds when each node was last asked to catch up, if it then did.
	asked map[string]time.Time
	swept time.Time
	// until, since Mirror.born, is when the last of them expires.
	until atomic.Int64
}

// noteUnheard takes the nodes that an entry which has just been applied concerns.
func (m *Mirror) noteUnheard(c *Change, nodes []string) {
	u, now := &m.unheard, time.Now()
	if u.changed == nil {
		u.changed, u.within, u.asked = map[string][]hearer{}, map[string][]hearer{}, map[string]time.Time{}
	}
	if now.Sub(u.swept) > m.HearingTime {
		expired := func(_ string, all []hearer) bool { return now.Sub(all[len(all)-1].At) > m.HearingTime }
		maps.DeleteFunc(u.changed, expired)
		maps.DeleteFunc(u.within, expired)
		u.swept = now
	}
	names := append([]string{c.Name}, c.Aliases...)
	if c.Moved != nil {
		names = append(names, c.Moved.To)
	}
	for _, node := range nodes {
		renew := func(all []hearer) []hearer {
			return append(slices.DeleteFunc(all, func(old hearer) bool { return old.Node == node }), hearer{node, now})
		}
		for _, name := range names {
			dir, _ := Split(name)
			u.changed[name], u.within[dir] = renew(u.changed[name]), renew(u.within[dir])
		}
	}
	u.until.Store(int64(now.Sub(m.born) + m.HearingTime))
}

// AllHeard is a quick test that Unheard has nothing for any name.
func (m *Mirror) AllHeard() bool {
	until := m.unheard.until.Load()
	return until == 0 || time.Since(m.born) > time.Duration(until)
}

// Unheard returns the nodes that may not have heard of a change of a name, of a
// directory above it, or of an entry in it.
func (m *Mirror) Unheard(name string) map[string]time.Time {
	m.mu.RLock()
	defer m.mu.RUnlock()
	u, nodes := &m.unheard, map[string]time.Time{}
	add := func(all []hearer) {
		for _, each := range all {
			if time.Since(each.At) < m.HearingTime && each.At.After(u.asked[each.Node]) && each.At.After(nodes[each.Node]) {
				nodes[each.Node] = each.At
			}
		}
	}
	for add(u.within[name]); name != ""; name, _ = Split(name) {
		add(u.changed[name])
	}
	return nodes
}

// CaughtUp notes that a node has heard of all that the Mirror showed when it was asked to.
func (m *Mirror) CaughtUp(node string, asked time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if u := &m.unheard; u.asked != nil && asked.After(u.asked[node]) {
		u.asked[node] = asked
	}
}
