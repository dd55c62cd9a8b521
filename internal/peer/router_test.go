package peer

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"dyad/catalog"
	"dyad/catalog/embedded"
	"dyad/dtl"
	"dyad/dtl/tcp"
	"dyad/dtl/trust"
	"dyad/internal/settings"
)

// hung is how long a test waits before it takes a call to be stuck.
const hung = time.Minute

func mustDo(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newRoster(t *testing.T) Roster {
	group, err := embedded.OpenGroup(t.TempDir(), true)
	mustDo(t, err)
	return group
}

// echo answers with the request as it arrived.
func echo(_ context.Context, message []byte, reply *dtl.Reply) error {
	reply.Head = AppendText(reply.Head, OK, string(message))
	return nil
}

// nodeConfig describes a node whose calls never time out within a test.
func nodeConfig(roster Roster, node string) Config {
	return Config{Node: node, Roster: roster, Backends: []dtl.Backend{tcp.Backend()}, ControlMode: settings.TCP,
		Modes: settings.Modes{settings.TCP}, Transport: dtl.Config{Handler: echo, Timeout: time.Hour}}
}

func startNode(t *testing.T, config Config) *Router {
	t.Helper()
	r, err := NewRouter(t.Context(), config)
	mustDo(t, err)
	t.Cleanup(r.Close)
	mustDo(t, r.Announce(t.Context()))
	return r
}

func callOver(ctx context.Context, r *Router, node string, req Request) (answer Answer, err error) {
	ctx, cancel := context.WithTimeout(ctx, hung)
	defer cancel()
	err = r.Use(ctx, node, nil, 1, func(route *Route) (err error) {
		answer, err = route.Links[0].Call(ctx, &req, nil)
		return err
	})
	return answer, err
}

func TestTheIDGoesOnlyToAPeerThatSpeaksVersion2(t *testing.T) {
	roster := newRoster(t)
	owner := startNode(t, nodeConfig(roster, "owner"))
	secret, _ := roster.Secret(t.Context())
	card := string(owner.Card())
	if !strings.HasPrefix(card, `{"protocol":1,"newest":7,`) {
		t.Fatalf("a node of version 1 cannot read the card %s", card)
	}
	for card, id := range map[string]uint64{card: 7, strings.Replace(card, `"newest":7,`, "", 1): 0} {
		mustDo(t, roster.Announce(t.Context(), "owner", []byte(card)))
		r := startNode(t, nodeConfig(roster, "n"))
		req := Request{Op: Check, From: "n", ID: 7}
		want := string((&Request{Op: Check, From: "n", ID: id}).Append(nil))
		direct, err := Direct([]byte(string(secret)+card), settings.TCP, r.control)
		mustDo(t, err)
		for way, call := range map[string]func() (Answer, error){
			"Use":     func() (Answer, error) { return callOver(t.Context(), r, "owner", req) },
			"Control": func() (Answer, error) { return r.Control(t.Context(), "owner", &req) },
			"Direct":  func() (Answer, error) { return direct.Call(t.Context(), &req, nil) },
		} {
			if answer, err := call(); err != nil || string(answer.Text) != want {
				t.Errorf("%s sent %q, want %q: %v", way, answer.Text, want, err)
			}
		}
	}
}

// refusing is a Transport that allocates nothing.
type refusing struct{ dtl.Transport }

func (refusing) Fetch(context.Context, string, []byte, io.Writer) error { return dtl.ErrRefused }

func TestACallAllocatesNothing(t *testing.T) {
	roster := newRoster(t)
	r := startNode(t, nodeConfig(roster, "n"))
	k, err := r.peer(t.Context(), "n")
	mustDo(t, err)
	link, req := r.link(refusing{}, "", k), Request{Op: Check, Name: "f", ID: 7}
	link.Key = trust.NewKey(nil)
	// The race detector makes pools drop items at random, so the least counts.
	for range 100 {
		if testing.AllocsPerRun(1, func() { _, _ = link.Call(t.Context(), &req, nil) }) == 0 {
			return
		}
	}
	t.Error("every call allocates")
}

func TestLeaveRemovesOnlyItsOwnCard(t *testing.T) {
	roster := newRoster(t)
	old, successor := startNode(t, nodeConfig(roster, "n")), startNode(t, nodeConfig(roster, "n"))
	mustDo(t, errors.Join(old.Leave(t.Context()), old.Announce(t.Context())))
	if card, err := roster.Member(t.Context(), "n"); string(card) != string(successor.Card()) {
		t.Fatalf("the successor's card became %s: %v", card, err)
	}
	mustDo(t, errors.Join(successor.Leave(t.Context()), successor.Leave(t.Context())))
	if card, err := roster.Member(t.Context(), "n"); !errors.Is(err, catalog.ErrNoMember) {
		t.Errorf("the card %s is left: %v", card, err)
	}
}

func TestPeersThatLeaveAreDropped(t *testing.T) {
	roster := newRoster(t)
	r := startNode(t, nodeConfig(roster, "n"))
	for _, node := range []string{"a", "b"} {
		other := startNode(t, nodeConfig(roster, node))
		_, err := callOver(t.Context(), r, node, Request{Op: Check})
		mustDo(t, errors.Join(err, other.Leave(t.Context())))
		other.Close()
	}
	known := func(node string) bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.peers[node] != nil
	}
	if _, err := callOver(t.Context(), r, "a", Request{Op: Check}); err == nil || known("a") {
		t.Errorf("a node that left is still known after a call gave %v", err)
	}
	if _, err := r.Members(t.Context()); err != nil || known("b") {
		t.Errorf("a node that left is still known after a listing gave %v", err)
	}
}

// hangingRoster stops answering for cards once hang is set.
type hangingRoster struct {
	Roster
	hang atomic.Bool
}

func (h *hangingRoster) Member(ctx context.Context, node string) ([]byte, error) {
	if !h.hang.Load() {
		return h.Roster.Member(ctx, node)
	}
	<-ctx.Done()
	return nil, ctx.Err()
}

// endsWithItsContext requires call to return, with an error, once its context ends.
func endsWithItsContext(t *testing.T, what string, call func(context.Context) error) error {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- call(ctx) }()
	select {
	case err := <-done:
		if err == nil {
			t.Errorf("%s succeeded", what)
		}
		return err
	case <-time.After(hung):
		t.Fatalf("%s outlasts its context", what)
		return nil
	}
}

func TestCallsEndWhileTheRosterHangs(t *testing.T) {
	roster := &hangingRoster{Roster: newRoster(t)}
	r, owner := startNode(t, nodeConfig(roster, "n")), startNode(t, nodeConfig(roster, "owner"))
	_, err := callOver(t.Context(), r, "owner", Request{Op: Check})
	mustDo(t, err)
	roster.hang.Store(true)
	owner.Close()
	_ = endsWithItsContext(t, "Use", func(ctx context.Context) error {
		_, err := callOver(ctx, r, "owner", Request{Op: Check})
		return err
	})
	_ = endsWithItsContext(t, "Control", func(ctx context.Context) error {
		_, err := r.Control(ctx, "owner", &Request{Op: Check})
		return err
	})
}

func TestRaiseEndsWhileALibraryStarts(t *testing.T) {
	config, proceed := nodeConfig(newRoster(t), "n"), make(chan struct{})
	config.Modes = nil
	config.Backends = append(config.Backends, dtl.Backend{Name: "slow", Open: func(config dtl.Config) (dtl.Transport, error) {
		<-proceed
		return tcp.Open(config)
	}})
	r := startNode(t, config)
	for _, who := range []string{"the first caller", "one that waits its turn"} {
		if err := endsWithItsContext(t, who, func(ctx context.Context) error { return r.Raise(ctx, "slow") }); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("%s got %v", who, err)
		}
	}
	mustDo(t, r.Raise(t.Context(), settings.TCP))
	close(proceed)
	mustDo(t, r.Raise(t.Context(), "slow"))
	var card Card
	if err := json.Unmarshal(r.Card(), &card); err != nil || card.modeNames() != "tcp,slow" || card.Revision != 1 {
		t.Errorf("the card is %s: %v", r.Card(), err)
	}
}
