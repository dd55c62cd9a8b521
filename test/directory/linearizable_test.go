package directory

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"dyad/test/harness"
)

var (
	historySeed   = flag.Uint64("history.seed", 1, "the seed of the calls and faults")
	historyTime   = flag.Duration("history.time", 5*time.Second, "how long to make calls on each catalog and transport")
	historyFaults = flag.String("history.faults", "kill-leader,cut,kill,freeze,freeze-leader",
		"the faults, which are taken in turn: kill, cut, freeze, kill-leader, cut-leader, freeze-leader or none")
	historyTimeout = flag.String("history.timeout", "20s", "DYAD_TIMEOUT; under a second, the faults make calls fail")
)

// historyRound is the time after which all is mended and checked, and new names are taken.
const historyRound = 2500 * time.Millisecond

// contest is a group under concurrent calls and faults.
type contest struct {
	*harness.Group
	t       *testing.T
	network *harness.Network
	random  *rand.Rand
	// actors has one for each node, by the partition's title.
	actors map[string][]*actor
	faults int
	// answers and changes add up the contenders' counts, by the partition's title.
	answers         map[string]map[string]int
	changes, unsure map[string]int
}

func TestHistoriesAreLinearizable(t *testing.T) {
	for _, catalog := range []harness.Catalog{harness.Embedded, harness.Flux} {
		for _, mode := range []string{"tcp", "ucx", "margo", "flux_rpc"} {
			if mode == "flux_rpc" && catalog != harness.Flux {
				continue
			}
			t.Run(fmt.Sprint(catalog, "-", mode), func(t *testing.T) {
				newContest(t, harness.Options{Catalog: catalog, Mode: mode}).play()
			})
		}
	}
	t.Run("mixed-doors", func(t *testing.T) {
		newContest(t, harness.Options{Mode: "tcp", Doors: harness.Doors{harness.Mount, harness.Preload}}).play()
	})
}

func (c *contest) play() {
	for round := 0; time.Duration(round)*historyRound < *historyTime && !c.t.Failed(); round++ {
		c.round(round)
	}
	c.requireProgress()
}

func newContest(t *testing.T, options harness.Options) *contest {
	c := &contest{
		t: t, network: harness.NewNetwork(t, 1), random: rand.New(rand.NewPCG(*historySeed, 0)),
		actors: map[string][]*actor{}, answers: map[string]map[string]int{}, changes: map[string]int{}, unsure: map[string]int{},
	}
	options.Nodes, options.Flags, options.Network, c.network.SharesMounts = 3, []string{"--posix"}, c.network, options.Doors != nil
	c.Group = harness.Start(t, options)
	program := compileActor(t)
	for _, p := range partitions {
		c.answers[p.title] = map[string]int{}
		for _, n := range c.Nodes {
			cmd := n.Program(program, n.Top()).With("DYAD_TIMEOUT=" + *historyTimeout)
			c.actors[p.title] = append(c.actors[p.title], startActor(t, cmd))
		}
	}
	return c
}

func (c *contest) round(round int) {
	epoch := time.Now()
	var all []*contender
	for _, p := range partitions {
		dir := fmt.Sprint(p.title, round)
		maker := pick(c.random, c.actors[p.title]...)
		if got := maker.do(operation{verb: "mkdir", path: dir}); got.errno != 0 {
			c.t.Fatalf("mkdir %s = %v\n%s", dir, got, maker.complaints())
		}
		for node, a := range c.actors[p.title] {
			all = append(all, &contender{
				actor: a, partition: p, node: node, mounted: c.Nodes[node].Door == harness.Mount, dir: dir, epoch: epoch,
				random: rand.New(rand.NewPCG(c.random.Uint64(), 0)), answers: map[string]int{},
			})
		}
	}
	faults := c.run(all, epoch)
	c.t.Logf("round %d took %v", round, time.Since(epoch).Round(time.Millisecond))
	for len(all) > 0 {
		c.judge(all[:len(c.Nodes)])
		all = all[len(c.Nodes):]
	}
	if c.t.Failed() {
		c.t.Logf("seed %d; round %d began at %s, and had these faults:\n%s", *historySeed, round, epoch.Format("15:04:05.000"), faults)
	}
}

// run has all contend under faults, and tells what those were. It leaves the group whole.
func (c *contest) run(all []*contender, epoch time.Time) (faults string) {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(c.t.Context())
	defer stop()
	for _, each := range all {
		running.Go(func() {
			for ctx.Err() == nil {
				each.contend()
			}
		})
	}
	kinds := strings.Split(*historyFaults, ",")
	for end := time.Now().Add(historyRound); ; c.faults++ {
		time.Sleep(time.Duration(200+c.random.IntN(300)) * time.Millisecond)
		if time.Now().After(end) {
			return faults
		}
		kind, n, began := kinds[c.faults%len(kinds)], pick(c.random, c.Nodes...), time.Since(epoch)
		if strings.HasSuffix(kind, "-leader") {
			n = c.Leader()
		}
		c.afflict(kind, n)
		faults += fmt.Sprintf("%5d to %5d ms  node %d: %s\n", began.Milliseconds(), time.Since(epoch).Milliseconds(), n.Rank, kind)
	}
}

func (c *contest) afflict(kind string, n *harness.Node) {
	length := time.Duration(c.random.IntN(300)) * time.Millisecond
	// A few outlast the time that a node has to answer.
	if c.random.IntN(16) == 0 {
		length += 2 * time.Second
	}
	switch kind {
	case "kill", "kill-leader":
		if c.Catalog == harness.Flux {
			n.Restart()
			break
		}
		n.Kill()
		time.Sleep(length / 4)
		n.Start()
	case "cut", "cut-leader":
		if kind == "cut-leader" {
			length += 4 * time.Second
		}
		c.network.Cut(n)
		time.Sleep(length)
		c.network.Mend(n)
	case "freeze":
		n.Freeze(length)
	case "freeze-leader":
		n.FreezeLeader(c.random.Float64())
	case "none":
	default:
		c.t.Fatalf("there is no fault %q", kind)
	}
}

// judge has the contenders for one partition take a last look at every name, and checks their history.
func (c *contest) judge(rivals []*contender) {
	title, unsure := rivals[0].title, 0
	for _, r := range rivals {
		unsure += r.unsure
	}
	var whole history
	for _, r := range rivals {
		for _, name := range r.names {
			// A write that failed may leave its file unfinished. Nothing else excuses an error now.
			if got := r.perform(call{verb: r.look, name: name}); !got.definite() && unsure == 0 {
				c.t.Errorf("with all mended, node %d: %s %s/%s = %v\n%s", r.node, r.look, r.dir, name, got, r.complaints())
			}
		}
		whole = append(whole, r.history...)
		c.changes[title] += r.changes
		c.unsure[title] += r.unsure
		for errno, count := range r.answers {
			c.answers[title][errno] += count
		}
	}
	whole.check(c.t, rivals[0].dir)
}

// requireProgress fails a run that proves nothing, since a call that fails fits any history.
func (c *contest) requireProgress() {
	c.t.Logf("%d faults", c.faults)
	for _, p := range partitions {
		total := 0
		for _, count := range c.answers[p.title] {
			total += count
		}
		c.t.Logf("%s: %d changes, %v", p.title, c.changes[p.title], c.answers[p.title])
		if c.changes[p.title] == 0 || c.unsure[p.title] > total/4 {
			c.t.Errorf("%s: too few calls succeeded", p.title)
		}
		for node, a := range c.actors[p.title] {
			if text := a.complaints(); text != "" {
				c.t.Logf("on node %d, the last complaints were:\n%s", node, text)
			}
		}
	}
}
