// Package embedded is the catalog of a group without Flux. The secret, the
// roster and the logs are files in the group directory. The first node to claim
// that directory leads; when it goes, the next node that needs the catalog takes
// over, in a new epoch.
package embedded

import (
	"context"
	"crypto/sha256"
	"encoding/binary"

	"dyad/catalog/internal/leader"
	"dyad/dtl"
)

// Catalog implements catalog.Catalog and the interfaces that extend it.
type Catalog struct {
	*Group
	*leader.Node
}

// Open joins the group in dir. Nodes reach the leader over backend, until they
// are attached to a service.
func Open(dir string, backend dtl.Backend, config dtl.Config) (*Catalog, error) {
	group, err := OpenGroup(dir, true)
	if err != nil {
		return nil, err
	}
	digest := sha256.Sum256(group.identity.Secret)
	r := &record{Group: group, lineage: binary.LittleEndian.Uint64(digest[:]) | 1, log: config.Log}
	node, err := leader.New(r, group.identity.Secret, backend, config)
	if err != nil {
		return nil, err
	}
	if err := node.Join(context.Background()); err != nil {
		node.Close()
		return nil, err
	}
	return &Catalog{group, node}, nil
}
