//go:build flux

package fluxkvs

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/rs/zerolog"

	"dyad/catalog"
	"dyad/catalog/catalogtest"
	"dyad/catalog/embedded"
	"dyad/dtl"
	"dyad/dtl/fluxrpc"
	"dyad/dtl/tcp"
	"dyad/internal/flux/fluxtest"
	"dyad/internal/peer"
	"dyad/internal/proc/proctest"
	"dyad/internal/retry"
	"dyad/internal/settings"
)

// leaderVariable makes the test binary a leader, in the mode that it names.
const leaderVariable = "DYAD_TEST_LEADER"

// libraries has the back ends that are built in, beside tcp and flux_rpc.
var libraries []dtl.Backend

// hosted is a catalog with as much of a service as carries its calls.
type hosted struct {
	*kvs
	router *peer.Router
}

// host keeps its cards in the directory cards, since the suite expects the catalog's roster to be empty.
func host(uri, mode, name, cards string, log zerolog.Logger) (*hosted, error) {
	opened, err := Open(uri, log)
	if err != nil {
		return nil, err
	}
	h := &hosted{kvs: opened.(*kvs)}
	roster, err := embedded.OpenGroup(cards, true)
	if err != nil {
		return nil, err
	}
	handle := func(ctx context.Context, message []byte, reply *dtl.Reply) error {
		req, err := peer.ParseRequest(message)
		if err != nil || req.Op == peer.Ping {
			return errors.Join(err, peer.AnswerPing(req, reply))
		}
		return peer.AnswerCatalog(ctx, h, &req, reply)
	}
	h.router, err = peer.NewRouter(context.Background(), peer.Config{Node: name, Roster: roster, ControlMode: settings.FluxRPC, Modes: settings.Modes{mode},
		Backends: append([]dtl.Backend{tcp.Backend(), fluxrpc.Backend(uri)}, libraries...), Transport: dtl.Config{Handler: handle, Log: log}})
	if err != nil {
		return nil, err
	}
	h.Attach(catalog.Host{Node: name, Connect: h.router.ConnectCatalog, ReachesOthers: h.router.ReachesOthers, Isolated: h.router.Isolated})
	return h, errors.Join(h.router.Announce(context.Background()), h.Join(context.Background()))
}

func (h *hosted) Close() error {
	defer h.router.Close()
	return h.kvs.Close()
}

// lead appends each line of its input to the namespace "own", and says when it has.
func lead(mode string) {
	h, err := host("", mode, "leader", os.Args[1], zerolog.Nop())
	for in := bufio.NewScanner(os.Stdin); err == nil; err = h.Append(context.Background(), "own", in.Bytes()) {
		if fmt.Println("done"); !in.Scan() {
			h.Close()
			os.Exit(0)
		}
	}
	panic(err)
}

// ledGroup is a Flux instance whose leader is a process of its own, on the last rank.
type ledGroup struct {
	*fluxtest.Instance
	t           *testing.T
	mode, cards string
	leader      *exec.Cmd
	in          io.Writer
	out         *bufio.Reader
	joined      int
}

func newLedGroup(t *testing.T, instance *fluxtest.Instance, mode string) *ledGroup {
	g := &ledGroup{Instance: instance, t: t, mode: mode, cards: t.TempDir()}
	g.leader = exec.Command(os.Args[0], g.cards)
	g.leader.Env, g.leader.Stderr = append(os.Environ(), leaderVariable+"="+mode, "FLUX_URI="+instance.URI(catalogtest.Nodes)), os.Stderr
	in, inErr := g.leader.StdinPipe()
	out, outErr := g.leader.StdoutPipe()
	must(t, errors.Join(inErr, outErr, g.leader.Start()))
	t.Cleanup(func() {
		_ = g.leader.Process.Kill()
		_ = g.leader.Wait()
	})
	g.in, g.out = in, bufio.NewReader(out)
	g.awaitLeader()
	return g
}

func (g *ledGroup) awaitLeader() {
	_, err := g.out.ReadString('\n')
	must(g.t, err)
}

func (g *ledGroup) leaderAppends(text string) []byte {
	fmt.Fprintln(g.in, text)
	g.awaitLeader()
	return []byte(text)
}

// join returns once the node calls the leader in the group's mode, if that is still the first.
func (g *ledGroup) join(rank int) *hosted {
	g.joined++
	h, err := host(g.URI(rank), g.mode, strconv.Itoa(g.joined), g.cards, zerolog.Nop())
	must(g.t, err)
	g.t.Cleanup(func() { h.Close() })
	for ctx := bounded(g.t); g.joined <= catalogtest.Nodes; must(g.t, retry.Sleep(ctx, 1e6)) {
		if _, mode := h.Role(); strings.HasPrefix(mode, g.mode) {
			break
		}
	}
	return h
}

// afflicted has the leader suffer a fault once it has acknowledged a batch. No other
// append is in flight then, since that one might be there twice.
type afflicted struct {
	*hosted
	// prefix keeps apart the namespaces of tests that share an instance.
	prefix string
	first  *sync.Once
	fault  func()
}

func (a afflicted) Append(ctx context.Context, namespace string, batch []byte) error {
	if len(batch) == 0 || len(batch) > catalog.MaxBatch {
		return a.hosted.Append(ctx, namespace, batch)
	}
	var err error
	done := false
	if a.first.Do(func() {
		err, done = a.hosted.Append(ctx, a.prefix+namespace, batch), true
		a.fault()
	}); done {
		return err
	}
	return a.hosted.Append(ctx, a.prefix+namespace, batch)
}

func (a afflicted) Read(ctx context.Context, namespace string, from catalog.Cursor) (catalog.Page, error) {
	return a.hosted.Read(ctx, a.prefix+namespace, from)
}

func (a afflicted) Await(ctx context.Context, namespace string, from catalog.Cursor) (catalog.Page, error) {
	return a.hosted.Await(ctx, a.prefix+namespace, from)
}

func (g *ledGroup) kill() {
	_ = g.leader.Process.Kill()
	_ = g.leader.Wait()
}

func (g *ledGroup) freeze() { must(g.t, proctest.Freeze(g.leader.Process.Pid)) }

func TestContractWhileTheLeaderFails(t *testing.T) {
	for _, mode := range []string{"tcp", "ucx", "margo", "flux_rpc"} {
		for name, fault := range map[string]func(*ledGroup){"killed": (*ledGroup).kill, "frozen": (*ledGroup).freeze} {
			t.Run(mode+"-"+name, func(t *testing.T) {
				if _, err := peer.CheckBuilt(libraries, mode); err != nil && (mode == "ucx" || mode == "margo") {
					t.Skip(err)
				}
				t.Parallel()
				instance := fluxtest.Start(t, catalogtest.Nodes+1)
				catalogtest.Run(t, func(t *testing.T) func(int) catalog.Catalog {
					g, first := newLedGroup(t, instance, mode), new(sync.Once)
					return func(node int) catalog.Catalog { return afflicted{g.join(node), t.Name(), first, func() { fault(g) }} }
				})
			})
		}
	}
}

// stream has the leader and a node take turns for longer than a commit is apart, and returns their batches.
func (g *ledGroup) stream(node *hosted) (batches [][]byte) {
	for i := range 1000 {
		batches = append(batches, g.leaderAppends(strconv.Itoa(i)), fmt.Appendf(nil, "\xff\x00%0999d", i))
		must(g.t, node.Append(bounded(g.t), "own", batches[len(batches)-1]))
	}
	return batches
}

func TestAFrozenLeaderLosesNothingAndDecidesNothing(t *testing.T) {
	t.Parallel()
	g, ctx := newLedGroup(t, fluxtest.Start(t, catalogtest.Nodes+1), "tcp"), bounded(t)
	writer, reader := g.join(1), &catalogtest.Reader{Catalog: g.join(2), Namespace: "own"}
	want := append(g.stream(writer), g.leaderAppends("read"))
	must(t, reader.CatchUp(ctx))
	epoch := reader.Cursor.Epoch
	want = append(want, g.leaderAppends("known to no other node"))
	g.freeze()
	must(t, reader.CatchUp(ctx))
	if must(t, reader.Check(want...)); reader.Cursor.Epoch != epoch {
		t.Error("the readers had to start over")
	}

	// It finds this waiting when it thaws, before it has looked for a successor.
	fmt.Fprintln(g.in, "late")
	want = append(want, []byte("meanwhile"), []byte("late"))
	must(t, writer.Append(ctx, "own", []byte("meanwhile")))
	must(t, g.leader.Process.Signal(syscall.SIGCONT))
	g.awaitLeader()
	must(t, reader.CatchUp(ctx))
	must(t, reader.Check(want...))
}

func TestNodesPutBackWhatIsLostWithTheLeadersMachine(t *testing.T) {
	t.Parallel()
	g, ctx := newLedGroup(t, fluxtest.Start(t, catalogtest.Nodes+1, "--test-exit-mode=leader"), "tcp"), bounded(t)
	broker, err := strconv.Atoi(g.Run(t, catalogtest.Nodes, "getattr", "broker.pid"))
	must(t, err)
	writer, witness := g.join(1), &catalogtest.Reader{Catalog: g.join(2), Namespace: "own"}
	want := append(g.stream(writer), g.leaderAppends("seen by a witness"))
	must(t, witness.CatchUp(ctx))
	want = append(want, []byte("known to its author"))
	must(t, writer.Append(ctx, "own", want[len(want)-1]))
	must(t, proctest.Freeze(broker))
	defer func() { must(t, syscall.Kill(broker, syscall.SIGCONT)) }()
	g.kill()

	// Services follow the log all the time.
	author := &catalogtest.Reader{Catalog: writer, Namespace: "own"}
	epoch, followed := witness.Cursor.Epoch, make(chan error)
	go func() { followed <- author.CatchUp(ctx) }()
	must(t, errors.Join(witness.CatchUp(ctx), <-followed, witness.CatchUp(ctx)))
	seen := map[string]bool{}
	first := &catalogtest.Reader{}
	for _, batch := range witness.Batches {
		if !seen[string(batch.Data)] {
			first.Batches, seen[string(batch.Data)] = append(first.Batches, batch), true
		}
	}
	if must(t, first.Check(want...)); witness.Cursor.Epoch == epoch {
		t.Error("the epoch hides that batches may have been lost")
	}
}
