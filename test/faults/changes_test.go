package faults

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// leaseTime is how long a node that has not heard of a takeover may trust a
// file that it read ahead.
const leaseTime = 50 * time.Millisecond

// largest is the most that testdata/actor.c takes, and fits the capacity of every node.
const largest = 4 * mib

// takeTurn picks a name that nobody is changing, mostly one of the node's own,
// since for those no lag is allowed.
func (c *chaos) takeTurn(node int, random *rand.Rand) int {
	for {
		name := random.IntN(chaosNames)
		if h := c.names[name]; (h.last().node == node || random.IntN(8) == 0) && h.turn.TryLock() {
			return name
		}
	}
}

// change makes a random change to a random name.
func (c *chaos) change(a *actor, random *rand.Rand) {
	name := c.takeTurn(a.node.Rank, random)
	defer c.names[name].turn.Unlock()
	last := c.names[name].last()
	switch dice := random.IntN(100); {
	case dice < 2:
		c.write(a, "die", name, random)
	case dice < 20:
		c.write(a, "replace", name, random)
	case dice < 28:
		c.write(a, "linger", name, random)
	case dice < 45 || last.id == 0:
		c.write(a, "write", name, random)
	case dice < 53 && last.size < largest-200_000:
		c.writeVersion(a, "append", name, version{last.id, last.size + 1 + random.Int64N(200_000)}, random)
	case dice < 65 && last.size > 2*mib:
		c.writeVersion(a, "edit", name, version{c.lastID.Add(1), last.size}, random)
	case dice < 65:
		c.write(a, "edit", name, random)
	case dice < 80:
		c.rename(a, name, random)
	default:
		c.remove(a, name, random)
	}
}

func (c *chaos) newVersion(random *rand.Rand) version {
	most := int64(2000)
	switch dice := random.IntN(100); {
	case dice < 10:
		return version{c.lastID.Add(1), largest - random.Int64N(2*mib)}
	case dice < 20:
		most = 300_000
	case dice < 30:
		return version{c.lastID.Add(1), 4096} // only the bytes tell these apart
	}
	return version{c.lastID.Add(1), 16 + most/2 + random.Int64N(most/2)}
}

// perform reports whether the program lived to see its call succeed.
func (c *chaos) perform(a *actor, verb string, name int, other string, v version) bool {
	c.count(verb)
	_, err := a.do(verb, numbered(a.produced(), name), other, v)
	if err != nil && !errors.Is(err, errKilled) {
		c.t.Fatalf("%s of f%d on node %d: %v%v\n%s", verb, name, a.node.Rank, err, c.names[name], a.complaints())
	}
	return err == nil
}

func (c *chaos) write(a *actor, verb string, name int, random *rand.Rand) {
	c.writeVersion(a, verb, name, c.newVersion(random), random)
}

func (c *chaos) writeVersion(a *actor, verb string, name int, v version, random *rand.Rand) {
	h := c.names[name]
	owner := h.last().node
	h.begin(verb, a.node.Rank, v)
	c.conclude(a, name, owner, c.perform(a, verb, name, fmt.Sprintf("%s/part%d", a.produced(), v.id), v), random)
}

func (c *chaos) rename(a *actor, from int, random *rand.Rand) {
	to := c.takeTurn(a.node.Rank, random)
	defer c.names[to].turn.Unlock()
	moved, replaced := c.names[from].last(), c.names[to].last()
	c.names[from].begin("rename", a.node.Rank, version{})
	c.names[to].begin("rename", a.node.Rank, moved.version, append(slices.Clone(moved.earlier), moved.node)...)
	done := c.perform(a, "rename", from, numbered(a.produced(), to), version{})
	c.conclude(a, from, moved.node, done, random)
	c.conclude(a, to, replaced.node, done, random)
}

func (c *chaos) remove(a *actor, name int, random *rand.Rand) {
	if h := c.names[name]; h.last().node == a.node.Rank || c.posix {
		owner := h.last().node
		h.begin("remove", a.node.Rank, version{})
		c.conclude(a, name, owner, c.perform(a, "remove", name, "", version{}), random)
	} else if slices.Contains(h.last().earlier, a.node.Rank) {
		// Whether this node still owns it depends on whether a rename had to fetch it.
		c.write(a, "write", name, random)
	} else if c.perform(a, "remove", name, "", version{}) {
		c.count("removed only a copy")
	}
}

// conclude reruns a writer that was killed, and settles the change once the
// name's former owner has caught up with the catalog.
func (c *chaos) conclude(a *actor, name, owner int, done bool, random *rand.Rand) {
	h := c.names[name]
	for !done {
		v := c.newVersion(random)
		h.begin("write", a.node.Rank, v)
		done = c.perform(a, "write", name, "", v)
	}
	var lag time.Duration
	if owner >= 0 && owner != a.node.Rank && !c.lost[owner] {
		c.catchUp(owner)
		lag = leaseTime
	}
	h.settle(lag)
}

// catchUp relies on a node's confirming every miss with the catalog.
func (c *chaos) catchUp(node int) {
	a := <-c.witnesses[node]
	defer func() { c.witnesses[node] <- a }()
	if _, err := a.do("stat", a.consumed()+"/absent", "", version{}); !errors.Is(err, unix.ENOENT) {
		c.t.Fatalf("stat of an absent name on node %d: %v\n%s", node, err, a.complaints())
	}
}
