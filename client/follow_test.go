package client_test

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"testing"

	"dyad/client"
	"dyad/test/harness"
)

func next(t *testing.T, stream io.Reader, want string) {
	t.Helper()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(stream, got); err != nil || string(got) != want {
		t.Fatalf("the stream gave %q, not %q: %v", got, want, err)
	}
}

func TestStreamAndFollow(t *testing.T) {
	eachRules(t, func(t *testing.T, _ *harness.Group, a, b *client.Client) {
		w, err := a.OpenFile(t.Context(), "log", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
		check(t, err)
		once, all := must(b.Stream(t.Context(), "log")), must(b.Follow(t.Context(), "log"))
		defer once.Close()
		defer all.Close()
		must(w.WriteString("one"))
		next(t, once, "one")
		next(t, all, "one")
		check(t, w.Close())
		if rest, err := io.ReadAll(once); err != nil || len(rest) > 0 {
			t.Errorf("after the close came %q: %v", rest, err)
		}
		check(t, write(t, b, "log", os.O_APPEND, "two"))
		check(t, a.Seal(t.Context(), "."))
		if rest, err := io.ReadAll(all); err != nil || string(rest) != "two" {
			t.Errorf("until the seal came %q: %v", rest, err)
		}
	})
}

func TestAStreamThatFailsSaysWhyAndNeverEnds(t *testing.T) {
	g := harness.Start(t, harness.Options{Mode: "tcp"})
	a, b := g.Nodes[0].Dial(), g.Nodes[1].Dial()
	w := must(a.OpenFile(t.Context(), "f", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o644))
	must(w.WriteString("first"))
	ctx, cancel := context.WithCancel(t.Context())
	stream, cancelled, closed := must(b.Stream(t.Context(), "f")), must(b.Stream(ctx, "f")), must(b.Stream(t.Context(), "f"))
	defer stream.Close()
	next(t, stream, "first")

	cancel()
	check(t, closed.Close())
	_, cancelErr := io.ReadAll(cancelled)
	if _, closeErr := io.ReadAll(closed); !errors.Is(cancelErr, context.Canceled) || !errors.Is(closeErr, fs.ErrClosed) {
		t.Errorf("got %v and %v", cancelErr, closeErr)
	}
	must(w.WriteAt([]byte("F"), 0))
	check(t, w.Close())
	for range 2 {
		if _, err := io.ReadAll(stream); !errors.Is(err, syscall.ESTALE) || !strings.Contains(err.Error(), "changed bytes") {
			t.Errorf("got %v", err)
		}
	}
}
