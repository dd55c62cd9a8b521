package embedded

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"dyad/catalog"
)

// diskGrace is how long a caller whose context has ended still waits for the
// group directory. A service that is late to stop can so still remove its card.
const diskGrace = 100 * time.Millisecond

// interruptible runs work on the group directory, and leaves it behind if ctx
// ends. That directory is mostly on a network file system, which can hang.
func interruptible[T any](ctx context.Context, work func() (T, error)) (none T, _ error) {
	var result T
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = work()
		done <- err
	}()
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
	}
	select {
	case err := <-done:
		return result, err
	case <-time.After(diskGrace):
		return none, fmt.Errorf("the group directory (DYAD_GROUP) does not answer: %w", ctx.Err())
	}
}

func cardName(node string) string { return "nodes/" + strings.ReplaceAll(node, "/", "\n") + ".json" }

// Announce implements catalog.Catalog.
func (g *Group) Announce(ctx context.Context, node string, card []byte) error {
	card = slices.Clone(card)
	_, err := interruptible(ctx, func() (struct{}, error) { return struct{}{}, g.writeCard(node, card) })
	return err
}

func (g *Group) writeCard(node string, card []byte) error {
	if len(card) > 0 {
		return g.place(cardName(node), card, os.Rename)
	}
	if err := os.Remove(g.path(cardName(node))); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Member implements catalog.Catalog.
func (g *Group) Member(ctx context.Context, node string) ([]byte, error) {
	return interruptible(ctx, func() ([]byte, error) { return g.readCard(node) })
}

func (g *Group) readCard(node string) ([]byte, error) {
	card, err := os.ReadFile(g.path(cardName(node)))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, catalog.ErrNoMember
	}
	return card, err
}

// Members implements catalog.Catalog. If a card cannot be read, it returns the
// others with the error, so that nobody concludes that its node has left.
func (g *Group) Members(ctx context.Context) (map[string][]byte, error) {
	return interruptible(ctx, g.readCards)
}

func (g *Group) readCards() (map[string][]byte, error) {
	files, failure := os.ReadDir(g.path("nodes"))
	cards := map[string][]byte{}
	for _, file := range files {
		node := strings.ReplaceAll(strings.TrimSuffix(file.Name(), ".json"), "\n", "/")
		// NFS gives ESTALE for a card that is replaced while it is read.
		card, err := g.readCard(node)
		if errors.Is(err, syscall.ESTALE) {
			card, err = g.readCard(node)
		}
		if err == nil {
			cards[node] = card
		} else if failure == nil && !errors.Is(err, catalog.ErrNoMember) {
			failure = err
		}
	}
	return cards, failure
}
