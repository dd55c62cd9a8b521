package embedded

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"dyad/internal/journal"
	"dyad/internal/settings"
)

// groupVersion is the format of the group directory. Version 2 adds snapshots to
// the logs, and fields to a term. One of version 1 reads the same.
const groupVersion = 2

// Group is the directory through which nodes meet. All of it lies in a
// subdirectory that only its user can enter.
type Group struct {
	dir      string
	identity identity
}

type identity struct {
	Version int    `json:"version"`
	Secret  []byte `json:"secret"`
}

// OpenGroup reads a group directory. Unless create is set, one that no
// service has used gives fs.ErrNotExist.
func OpenGroup(dir string, create bool) (*Group, error) {
	g := &Group{dir: filepath.Join(dir, "dyad")}
	if create {
		if err := os.MkdirAll(g.path("nodes"), 0o700); err != nil {
			return nil, fmt.Errorf("cannot write to the group directory (DYAD_GROUP): %w", err)
		}
	}
	if err := settings.CheckOwned(g.dir); err != nil {
		return nil, err
	}
	text, err := os.ReadFile(g.path("group.json"))
	if create && errors.Is(err, fs.ErrNotExist) {
		fresh := identity{groupVersion, make([]byte, 32)}
		_, _ = rand.Read(fresh.Secret)
		text, _ = json.Marshal(fresh)
		// Of several nodes that start at once, the first to link wins.
		if err = g.place("group.json", text, os.Link); err == nil || errors.Is(err, fs.ErrExist) {
			text, err = os.ReadFile(g.path("group.json"))
		}
	}
	if err != nil {
		return nil, err
	}
	if json.Unmarshal(text, &g.identity) != nil || g.identity.Version < 1 || g.identity.Version > groupVersion || len(g.identity.Secret) != 32 {
		return nil, fmt.Errorf("%s is damaged or not of format version 1 to %d: use the release that made it, or another DYAD_GROUP",
			g.path("group.json"), groupVersion)
	}
	return g, nil
}

// upgrade keeps an earlier release from reading what this one is about to write.
func (g *Group) upgrade() error {
	if g.identity.Version == groupVersion {
		return nil
	}
	text, _ := json.Marshal(identity{groupVersion, g.identity.Secret})
	return g.place("group.json", text, os.Rename)
}

func (g *Group) path(name string) string { return filepath.Join(g.dir, name) }

// place writes a file under another name first, so that it appears whole.
func (g *Group) place(name string, content []byte, move func(from, to string) error) error {
	f, err := os.CreateTemp(g.dir, ".new-")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = f.Write(content)
	if err = errors.Join(err, f.Close()); err != nil {
		return err
	}
	return move(f.Name(), g.path(name))
}

// Secret implements catalog.Catalog.
func (g *Group) Secret(context.Context) ([]byte, error) { return g.identity.Secret, nil }

// ErrHeld means that a service still holds the catalog.
var ErrHeld = errors.New("a service still holds the group's catalog")

// Disband empties the catalog of a group whose services have all stopped.
// Each node that starts again puts its own entries back from its ledger.
func (g *Group) Disband() error {
	return g.release(func() error { return os.RemoveAll(g.path("logs")) })
}

// Adjourn is Disband, except that it keeps the logs, and adds a last batch to each.
func (g *Group) Adjourn(last []byte) error {
	return g.release(func() error {
		err := g.upgrade()
		logs, _ := os.ReadDir(g.path("logs"))
		for _, entry := range logs {
			if filepath.Ext(entry.Name()) != "" {
				continue // an unfinished copy of version 1
			}
			name := "logs/" + entry.Name()
			frames, _, failed := readLog(g.path(name))
			if failed == nil {
				failed = g.place(name, journal.Append(frames, last), os.Rename)
			}
			err = errors.Join(err, failed)
		}
		return err
	})
}

// release leaves the catalog without a leader, once it has dealt with the logs.
func (g *Group) release(closeLogs func() error) error {
	lock, err := g.lock()
	if lock == nil {
		return cmp.Or(err, ErrHeld)
	}
	defer lock.close()
	return errors.Join(closeLogs(), os.RemoveAll(g.path(holderFile)), os.RemoveAll(g.path(claimsDir)))
}
