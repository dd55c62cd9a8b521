package embedded

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"os"
	"syscall"
	"testing"

	"dyad/catalog"
	"dyad/catalog/internal/leader"
)

func TestACallEndsWhileTheLeaderIsLookedFor(t *testing.T) {
	dir := t.TempDir()
	first, c := join(t, dir), join(t, dir)
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer silent.Close()
	must(t, first.Close())
	text, _ := json.Marshal(leader.Term{Addr: silent.Addr().String(), ID: 1})
	must(t, os.WriteFile(c.path(holderFile), text, 0o600))

	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() { done <- c.Append(ctx, "dyad", []byte("a")) }()
	asked, err := silent.Accept()
	must(t, err)
	cancel()
	if err := <-done; !errors.Is(err, context.Canceled) || leads(c) {
		t.Errorf("the call waited for the search, and gave %v", err)
	}
	asked.Close()
	read(t, c)
}

func TestACallEndsWhileTheGroupDirectoryHangs(t *testing.T) {
	c := join(t, t.TempDir())
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	// Opening a FIFO blocks, as a file on a lost server does.
	card := c.path(cardName("n"))
	must(t, syscall.Mkfifo(card, 0o600))
	if _, err := c.Member(ended, "n"); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	must(t, os.WriteFile(card, nil, 0o600))
}

func TestAnUnreadableCardIsNotTakenForANodeThatLeft(t *testing.T) {
	c := join(t, t.TempDir())
	must(t, c.Announce(t.Context(), "sound", []byte("card")))
	must(t, os.Mkdir(c.path(cardName("unreadable")), 0o700))
	if cards, err := c.Members(t.Context()); !errors.Is(err, syscall.EISDIR) || errors.Is(err, catalog.ErrNoMember) || len(cards) != 1 {
		t.Errorf("got %q, %v", cards, err)
	}
}
