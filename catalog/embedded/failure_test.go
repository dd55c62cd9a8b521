package embedded

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"

	"dyad/catalog"
)

func TestAFullGroupDirectoryIsReportedOnEveryNode(t *testing.T) {
	dir := t.TempDir()
	holder, other := join(t, dir), join(t, dir)
	must(t, other.Append(t.Context(), "dyad", []byte("a")))
	full, err := os.OpenFile("/dev/full", os.O_RDWR, 0)
	must(t, err)
	defer full.Close()
	log, err := holder.holder.log("dyad")
	must(t, err)
	swap := func() {
		log.mu.Lock()
		defer log.mu.Unlock()
		log.file, full = full, log.file
	}
	swap()
	for _, c := range []*Catalog{holder, other} {
		if err := c.Append(t.Context(), "dyad", []byte("b")); !errors.Is(err, syscall.ENOSPC) || !strings.Contains(err.Error(), "DYAD_GROUP") {
			t.Errorf("got %v", err)
		}
	}
	swap()
	must(t, other.Append(t.Context(), "dyad", []byte("c")))
	read(t, other, "a", "c")
}

func TestAFailureNamesOnlyItsOwnErrno(t *testing.T) {
	for text, want := range map[string]error{
		"write f: no such device or address": syscall.ENXIO,
		"write f: no such device":            syscall.ENODEV,
		"write f: disk quota exceeded":       syscall.EDQUOT,
		"offset 9 is past the end":           nil,
	} {
		if err := parseFailure([]byte(text)); !errors.Is(errors.Unwrap(err), want) || !strings.HasSuffix(err.Error(), text) {
			t.Errorf("%q gave %v, caused by %v", text, err, errors.Unwrap(err))
		}
	}
}

func TestACallEndsWhileTheHolderIsLookedFor(t *testing.T) {
	dir := t.TempDir()
	first, c := join(t, dir), join(t, dir)
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer silent.Close()
	must(t, first.Close())
	text, _ := json.Marshal(address{Addr: silent.Addr().String(), Epoch: 1})
	must(t, os.WriteFile(c.path(holderFile), text, 0o600))

	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() { done <- c.Append(ctx, "dyad", []byte("a")) }()
	asked, err := silent.Accept()
	must(t, err)
	cancel()
	if err := <-done; !errors.Is(err, context.Canceled) || holds(c) {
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
