//go:build flux

package fluxkvs

import (
	"bytes"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"syscall"

	"dyad/internal/flux"
)

const loadsInFlight = 32

// load returns blobs (Flux RFC 10), asking for several at a time.
func (s store) load(ctx context.Context, refs ...string) ([][]byte, error) {
	blobs := make([][]byte, 0, len(refs))
	var calls []*flux.Call
	defer func() {
		for _, call := range calls {
			call.Abandon()
		}
	}()
	for len(blobs) < len(refs) {
		if next := len(blobs) + len(calls); next < len(refs) && len(calls) < loadsInFlight {
			_, text, _ := strings.Cut(refs[next], "-")
			digest, err := hex.DecodeString(text)
			if err != nil {
				return nil, fmt.Errorf("the blob reference %q is malformed", refs[next])
			}
			call, err := s.conn.Start(flux.Nearest, "content.load", digest)
			if err != nil {
				return nil, err
			}
			calls = append(calls, call)
			continue
		}
		blob, err := calls[0].Wait(ctx)
		calls = calls[1:]
		var data []byte
		if err == nil {
			data = bytes.Clone(blob.Payload)
			blob.Free()
		} else if errors.Is(err, syscall.ENOENT) {
			data, err = s.rescue(ctx, refs[len(blobs)])
		}
		if err != nil {
			return nil, fmt.Errorf("content.load: %w", err)
		}
		blobs = append(blobs, data)
	}
	return blobs, nil
}

// rescue reads a blob that never reached the content store. When a merged
// commit fails, the KVS repeats its parts one by one, but leaves what they had
// appended in the leader's cache alone. Only a lookup there can reach it.
func (s store) rescue(ctx context.Context, ref string) ([]byte, error) {
	holder, err := s.saveDirectory(ctx, directory{"blob": *newObject("valref", []string{ref})})
	if err != nil {
		return nil, err
	}
	var result struct{ Val struct{ Data []byte } }
	request := map[string]any{"rootdir": newObject("dirref", []string{holder}), "key": "blob", "flags": 0}
	err = s.conn.AskJSON(ctx, leader, "kvs.lookup", request, &result)
	return result.Val.Data, err
}

// saveDirectory stores a directory as a blob and returns its reference.
func (s store) saveDirectory(ctx context.Context, dir directory) (string, error) {
	hash, err := s.conn.Attribute(ctx, "content.hash")
	if err != nil {
		return "", err
	}
	blob, err := json.Marshal(newObject("dir", dir))
	if err != nil {
		return "", err
	}
	digest, err := s.conn.Ask(ctx, leader, "content.store", blob)
	if err != nil {
		return "", fmt.Errorf("content.store: %w", err)
	}
	defer digest.Free()
	return fmt.Sprintf("%s-%x", hash, digest.Payload), nil
}

// loadDirectory returns the directory that is stored in a blob.
func (s store) loadDirectory(ctx context.Context, ref string) (directory, error) {
	blobs, err := s.load(ctx, ref)
	if err != nil {
		return nil, err
	}
	var stored struct{ Data directory }
	err = json.Unmarshal(blobs[0], &stored)
	return stored.Data, err
}

// value is a stored value, in the pieces that were appended to it: either at
// hand or in blobs.
type value struct {
	inline [][]byte
	refs   []string
}

// value reads an entry. A missing one has no pieces.
func (d directory) value(name string) (v value, err error) {
	switch entry := d[name]; entry.Type {
	case "":
	case "val":
		v.inline = make([][]byte, 1)
		err = json.Unmarshal(entry.Data, &v.inline[0])
	case "valref":
		err = json.Unmarshal(entry.Data, &v.refs)
	default:
		err = fmt.Errorf("the KVS key %s is not a value", name)
	}
	return v, err
}

func (v value) count() int { return len(v.inline) + len(v.refs) }

// pieces returns those of v from first up to end.
func (s store) pieces(ctx context.Context, v value, first, end int) ([][]byte, error) {
	if v.inline != nil {
		return v.inline[first:end], nil
	}
	return s.load(ctx, v.refs[first:end]...)
}
