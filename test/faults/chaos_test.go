package faults

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"dyad/test/harness"
)

var (
	chaosSeed       = flag.Uint64("chaos.seed", 1, "the seed of the operations and faults")
	chaosOperations = flag.Int("chaos.operations", 3000, "the operations in each chaos test")
	chaosFaults     = flag.Int("chaos.faults", 15, "the faults in each chaos test")
	chaosMode       = flag.String("chaos.mode", "tcp", "the transport in the chaos tests")
	chaosRace       = flag.Bool("chaos.race", false, "require services that were built with -race")
)

const (
	chaosNodes = 4
	chaosNames = 40
	// roundLength is the number of operations after which all is mended and audited.
	roundLength = 1000
)

// chaos is a group under random operations and faults.
type chaos struct {
	*harness.Group
	t       *testing.T
	network *harness.Network
	program string
	names   [chaosNames]*history
	lastID  atomic.Int64
	// Readers that wait for absent names are apart from those that do not.
	writers, waiters, probers, streamers []*actor
	witnesses                            [chaosNodes]chan *actor
	// afflicted is held for the length of a node's fault.
	afflicted [chaosNodes]sync.Mutex
	// posix says that the group has those rules, as it does with mounts.
	posix bool
	// lost holds the nodes that are gone for good, by rank.
	lost [chaosNodes]bool
	// atLeader aims every fault at the node that leads the catalog.
	atLeader     bool
	leaderFaults int

	mu    sync.Mutex
	tally map[string]int
}

func TestChaos(t *testing.T) {
	for name, options := range map[string]harness.Options{"one_directory": {}, "two_directories": {Split: true}, "flux": {Catalog: harness.Flux}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			options.Mode = *chaosMode
			newChaos(t, options).run(*chaosOperations, *chaosFaults)
		})
	}
}

func TestChaosThroughMounts(t *testing.T) {
	for name, options := range map[string]harness.Options{
		"mount": {Doors: harness.Doors{harness.Mount}}, "mixed": {Doors: harness.Doors{harness.Mount, harness.Preload}},
		"mixed_flux": {Doors: harness.Doors{harness.Preload, harness.Mount}, Catalog: harness.Flux},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			options.Mode, options.Flags = "tcp", []string{"--posix"}
			newChaos(t, options).run(*chaosOperations, *chaosFaults)
		})
	}
}

// Each freeze takes seconds, so this does a third as much.
func TestChaosAtTheLeader(t *testing.T) {
	harness.EachMode(t, modes, func(t *testing.T, options harness.Options) {
		options.Catalog = harness.Flux
		c := newChaos(t, options)
		c.atLeader = true
		c.run(*chaosOperations/3, *chaosFaults/3)
	})
}

func (c *chaos) run(operations, faults int) {
	random := rand.New(rand.NewPCG(*chaosSeed, 0))
	rounds := max(1, operations/roundLength)
	for round := 0; round < rounds && !c.t.Failed(); round++ {
		c.round(random, faults*(round+1)/rounds-faults*round/rounds)
		c.audit()
	}
	c.t.Logf("seed %d: %v", *chaosSeed, c.tally)
	if !c.t.Failed() && c.tally["streamed"] == 0 {
		c.t.Error("no read was of a stream")
	}
}

func newChaos(t *testing.T, options harness.Options) *chaos {
	c := &chaos{t: t, program: compileActor(t), tally: map[string]int{}, posix: options.Doors != nil}
	if options.Catalog != harness.Flux {
		c.network = harness.NewNetwork(t, 1)
		options.Configure, c.network.SharesMounts = c.network.Join, c.posix
	}
	options.Nodes = chaosNodes
	races := harness.WatchRaces(t)
	options.Env = append(options.Env, races)
	c.Group = harness.New(t, options)
	c.Nodes[2].Flags = append(c.Nodes[2].Flags, "--capacity=4M")
	for _, n := range c.Nodes {
		n.Start()
		if *chaosRace {
			n.RequireRaceDetector(races)
		}
		c.writers = append(c.writers, c.actor(n), c.actor(n))
		c.witnesses[n.Rank] = make(chan *actor, 1)
		c.witnesses[n.Rank] <- c.actor(n)
		c.waiters = append(c.waiters, c.actor(n))
		c.streamers = append(c.streamers, c.actor(n, "DYAD_STREAM=*"))
		c.probers = append(c.probers, c.actor(n, "DYAD_NO_WAIT=*"))
	}
	c.MountAll()
	for i := range c.names {
		c.names[i] = newHistory()
	}
	return c
}

func (c *chaos) actor(n *harness.Node, env ...string) *actor {
	return &actor{t: c.t, node: n, program: c.program, env: env}
}

func (c *chaos) count(what string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.tally[what]++
}

func fork(random *rand.Rand) *rand.Rand { return rand.New(rand.NewPCG(random.Uint64(), 0)) }

// round runs operations on every actor at once, with faults spread among them.
func (c *chaos) round(random *rand.Rand, faults int) {
	var changing, waiting, afflicting sync.WaitGroup
	writes, reads := make(chan *rand.Rand), make(chan *rand.Rand)
	failed := make(chan struct{})
	giveUp := sync.OnceFunc(func() { close(failed) })
	serve := func(work chan *rand.Rand, a *actor, operation func(*actor, *rand.Rand)) func() {
		return func() {
			defer func() {
				if c.t.Failed() {
					giveUp()
				}
			}()
			for random := range work {
				operation(a, random)
			}
		}
	}
	for _, a := range c.writers {
		changing.Go(serve(writes, a, c.change))
	}
	for i := range c.Nodes {
		changing.Go(serve(reads, c.probers[i], c.look))
		waiting.Go(serve(reads, c.waiters[i], c.look))
		waiting.Go(serve(reads, c.streamers[i], c.stream))
	}
	for i := 0; i < roundLength && !c.t.Failed(); i++ {
		if faults*(i+1)/roundLength > faults*i/roundLength {
			random := fork(random)
			if c.atLeader {
				// Each must find calls in flight, so the next waits for this one.
				afflicting.Wait()
				leader := c.Leader()
				afflicting.Go(func() { c.afflictLeader(leader, random) })
			} else {
				afflicting.Go(func() { c.afflict(random) })
			}
		}
		work := reads
		if random.IntN(5) < 2 {
			work = writes
		}
		select {
		case work <- fork(random):
		case <-failed:
		}
	}
	close(writes)
	close(reads)
	afflicting.Wait()
	changing.Wait()
	// Those who wait for a name that was removed need it back.
	for name, h := range c.names {
		if h.last().id == 0 && !c.t.Failed() {
			c.write(c.writers[random.IntN(len(c.writers))], "write", name, random)
		}
	}
	waiting.Wait()
}

// audit requires every node to read the one right version of every name.
func (c *chaos) audit() {
	for _, a := range c.probers {
		for name := range c.names {
			if !c.t.Failed() {
				c.check(a, "read", name)
			}
		}
	}
}

func (c *chaos) afflict(random *rand.Rand) {
	n := c.Nodes[random.IntN(len(c.Nodes))]
	c.afflicted[n.Rank].Lock()
	defer c.afflicted[n.Rank].Unlock()
	length := time.Duration(random.IntN(300)) * time.Millisecond
	// A few outlast the time that an owner has to answer.
	if random.IntN(16) == 0 {
		length += 1500 * time.Millisecond
	}
	kinds := []string{"service killed", "service killed", "service frozen", "programs killed", "link cut", "link cut"}
	if c.network == nil {
		kinds = kinds[:4]
	}
	kind := kinds[random.IntN(len(kinds))]
	c.count(kind)
	c.t.Logf("%s: node %d: %s, %v", time.Now().Format(clock), n.Rank, kind, length)
	switch kind {
	case "service killed":
		if c.Catalog == harness.Flux {
			n.Restart()
			break
		}
		n.Kill()
		time.Sleep(length / 4)
		n.Start()
	case "service frozen":
		n.Freeze(length)
	case "programs killed":
		for _, a := range slices.Concat(c.writers, c.waiters, c.probers, c.streamers) {
			if p := a.process.Load(); a.node.Rank == n.Rank && p != nil {
				p.Signal(unix.SIGKILL)
			}
		}
	case "link cut":
		c.network.Cut(n)
		time.Sleep(length)
		c.network.Mend(n)
	}
}

func (c *chaos) afflictLeader(n *harness.Node, random *rand.Rand) {
	// The calls get going again first.
	time.Sleep(time.Duration(50+random.IntN(100)) * time.Millisecond)
	kind := "leader killed"
	if c.leaderFaults++; c.leaderFaults%2 == 0 {
		kind = "leader frozen"
	}
	c.count(kind)
	c.t.Logf("%s: node %d: %s", time.Now().Format(clock), n.Rank, kind)
	if kind == "leader killed" {
		n.Restart()
	} else {
		n.FreezeLeader(random.Float64())
	}
}

func numbered(dir string, name int) string { return fmt.Sprintf("%s/f%d", dir, name) }

// look reads or describes a name, or walks a series of them, which the
// service reads ahead of.
func (c *chaos) look(a *actor, random *rand.Rand) {
	verb, name, length := "read", random.IntN(chaosNames), 1
	switch random.IntN(10) {
	case 0:
		verb = "stat"
	case 1:
		length = 12
	}
	for end := min(name+length, chaosNames); name < end; name++ {
		c.check(a, verb, name)
	}
}

// stream prefers a name that is being written.
func (c *chaos) stream(a *actor, random *rand.Rand) {
	name := random.IntN(chaosNames)
	for tries := 0; tries < chaosNames && !c.names[name].last().settled.IsZero(); tries++ {
		name = (name + 1) % chaosNames
	}
	if c.check(a, "read", name); a.streamed {
		c.count("streamed")
	}
}

// check requires an answer that "Freshness" allows. No fault lasts long
// enough to excuse an error, but of a stream.
func (c *chaos) check(a *actor, verb string, name int) {
	began := time.Now()
	got, err := a.do(verb, numbered(a.consumed(), name), "", version{})
	allowed := c.names[name].allowed(began)
	c.count(verb)
	probes := slices.Contains(c.probers, a)
	matches := func(ch change) bool { return ch.version == got || verb == "stat" && ch.size == got.size }
	// As in any directory, a program sees what its neighbours write in place.
	inPlace := func(ch change) bool {
		return ch.node == a.node.Rank && a.node.Producer == a.node.Consumer && ch.verb != "replace" && ch.verb != "remove"
	}
	switch {
	case errors.Is(err, errKilled):
	case (err == nil && got.size > 0 || errors.Is(err, unix.ENOENT) && (verb == "stat" || probes || c.posix)) && slices.ContainsFunc(allowed, matches):
	case errors.Is(err, unix.EBUSY) && probes && len(allowed) > 1:
		c.count("busy")
	case errors.Is(err, unix.ESTALE) && a.node.Door == harness.Mount && verb == "read" && len(allowed) > 1:
		c.count("replaced under its reader")
	case errors.Is(err, unix.ECONNRESET) && a.streamed && len(allowed) > 1:
		c.count("stream failed")
	case err == nil && !a.streamed && slices.ContainsFunc(allowed[1:], inPlace):
		c.count("overlapped a writer in its own directory")
	default:
		c.t.Fatalf("%s to %s: %s of f%d on node %d %v gave %v, %v%v\n%s", began.Format(clock), time.Now().Format(clock),
			verb, name, a.node.Rank, a.env, got, err, c.names[name], a.complaints())
	}
}
