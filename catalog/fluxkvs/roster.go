//go:build flux

package fluxkvs

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"dyad/catalog"
)

// The secret and the roster lie in the primary namespace, which only the
// instance's owner can read.
const (
	primary    = "primary"
	secretDir  = prefix1 + "group.secret"
	secretKey  = secretDir + ".value"
	secretSize = 32
	rosterDir  = prefix1 + "group.roster"
	cardPrefix = "n"
)

func (k *kvs) Secret(ctx context.Context) ([]byte, error) {
	var secret []byte
	err := k.store.lookup(ctx, primary, secretKey, 0, &secret)
	if errors.Is(err, syscall.ENOENT) {
		secret = make([]byte, secretSize)
		rand.Read(secret)
		if err = k.store.compete(ctx, primary, claim(secretDir), put(secretKey, secret)); overtaken(err) {
			err = k.store.lookup(ctx, primary, secretKey, 0, &secret)
		}
	}
	if err == nil && len(secret) != secretSize {
		err = fmt.Errorf("the KVS key %s was changed by hand", secretKey)
	}
	if err != nil {
		return nil, fmt.Errorf("read the group's secret from Flux: %w", err)
	}
	return secret, nil
}

// cardKey is in hexadecimal because a node's name may hold dots.
func cardKey(node string) string {
	return rosterDir + "." + cardPrefix + hex.EncodeToString([]byte(node))
}

func (k *kvs) Announce(ctx context.Context, node string, card []byte) error {
	change := put(cardKey(node), card)
	if len(card) == 0 {
		change = unlink(cardKey(node))
	}
	return k.store.commit(ctx, primary, change)
}

func (k *kvs) Member(ctx context.Context, node string) ([]byte, error) {
	var card []byte
	err := k.store.lookup(ctx, primary, cardKey(node), 0, &card)
	if errors.Is(err, syscall.ENOENT) {
		return nil, catalog.ErrNoMember
	}
	return card, err
}

func (k *kvs) Members(ctx context.Context) (map[string][]byte, error) {
	var roster directory
	if err := k.store.lookup(ctx, primary, rosterDir, flagReadDir, &roster); err != nil && !errors.Is(err, syscall.ENOENT) {
		return nil, err
	}
	cards := map[string][]byte{}
	var nodes, refs []string
	for name := range roster {
		node, err := hex.DecodeString(strings.TrimPrefix(name, cardPrefix))
		if err != nil {
			continue
		}
		card, err := roster.value(name)
		if err != nil {
			return nil, err
		}
		cards[string(node)] = slices.Concat(card.inline...)
		for _, ref := range card.refs {
			nodes, refs = append(nodes, string(node)), append(refs, ref)
		}
	}
	blobs, err := k.store.load(ctx, refs...)
	if err != nil {
		return nil, err
	}
	for i, node := range nodes {
		cards[node] = append(cards[node], blobs[i]...)
	}
	return cards, nil
}
