//go:build flux

package fluxkvs

import (
	"bytes"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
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
// appended in rank 0's cache alone. Only a lookup there can reach it.
func (s store) rescue(ctx context.Context, ref string) ([]byte, error) {
	holder, err := s.saveDirectory(ctx, directory{"blob": *newObject("valref", []string{ref})})
	if err != nil {
		return nil, err
	}
	var result struct{ Val struct{ Data []byte } }
	request := map[string]any{"rootdir": newObject("dirref", []string{holder}), "key": "blob", "flags": 0}
	err = s.conn.AskJSON(ctx, kvsRank, "kvs.lookup", request, &result)
	return result.Val.Data, err
}

// save stores bytes as blobs of up to blobSize, and returns their references.
func (s store) save(ctx context.Context, data []byte) (refs []string, err error) {
	for blob := range slices.Chunk(data, blobSize) {
		digest, err := s.conn.Ask(ctx, kvsRank, "content.store", blob)
		if err != nil {
			return nil, fmt.Errorf("content.store: %w", err)
		}
		refs = append(refs, fmt.Sprintf("%s-%x", s.hash, digest.Payload))
		digest.Free()
	}
	return refs, nil
}

// saveDirectory stores a small directory as a blob and returns its reference.
func (s store) saveDirectory(ctx context.Context, dir directory) (string, error) {
	blob, _ := json.Marshal(newObject("dir", dir))
	refs, err := s.save(ctx, blob)
	if err != nil {
		return "", err
	}
	return refs[0], nil
}

// subdirectory loads the directory at a path below dir.
func (s store) subdirectory(ctx context.Context, dir directory, path ...string) (directory, error) {
	for _, name := range path {
		var refs []string
		if entry := dir[name]; entry.Type != "dirref" || json.Unmarshal(entry.Data, &refs) != nil || len(refs) != 1 {
			return nil, fmt.Errorf("%s is not a directory: %w", name, errDamaged)
		}
		blobs, err := s.load(ctx, refs[0])
		if err != nil {
			return nil, err
		}
		var stored struct{ Data directory }
		if err := json.Unmarshal(blobs[0], &stored); err != nil {
			return nil, err
		}
		dir = stored.Data
	}
	return dir, nil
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

// pieces returns those of an entry.
func (s store) pieces(ctx context.Context, dir directory, name string) ([][]byte, error) {
	v, err := dir.value(name)
	if err != nil || v.inline != nil {
		return v.inline, err
	}
	return s.load(ctx, v.refs...)
}

func (s store) bytes(ctx context.Context, dir directory, name string) ([]byte, error) {
	pieces, err := s.pieces(ctx, dir, name)
	return slices.Concat(pieces...), err
}
