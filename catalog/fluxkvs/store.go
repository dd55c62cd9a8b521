//go:build flux

package fluxkvs

import (
	"context"
	"encoding/json"
	"errors"
	"syscall"
	"time"

	"dyad/internal/flux"
)

const (
	// leader is the rank whose KVS orders all commits. The others lag behind
	// it and would only relay, so requests go straight there.
	leader flux.Rank = 0

	// Flux's FLUX_KVS_NO_MERGE, FLUX_KVS_READDIR and FLUX_KVS_APPEND.
	flagNoMerge = 1
	flagReadDir = 1
	flagAppend  = 32

	// errNoNamespace is how the KVS says that a namespace is missing.
	errNoNamespace = syscall.ENOTSUP

	// commitTimeout exists because the KVS may never answer a commit that
	// crosses the removal of its namespace.
	commitTimeout = time.Minute
)

// object is an entry of a KVS directory (Flux RFC 11).
type object struct {
	Version int             `json:"ver"`
	Type    string          `json:"type"`
	Data    json.RawMessage `json:"data"`
}

type directory map[string]object

func newObject(kind string, data any) *object {
	encoded, _ := json.Marshal(data) // bytes and maps of strings always encode
	return &object{Version: 1, Type: kind, Data: encoded}
}

// operation is a step of a commit, which applies all of its steps or none.
type operation struct {
	Key    string  `json:"key"`
	Flags  int     `json:"flags"`
	Object *object `json:"dirent"`
}

func put(key string, value []byte) operation { return operation{key, 0, newObject("val", value)} }
func mkdir(key string) operation             { return operation{key, 0, newObject("dir", directory{})} }
func unlink(key string) operation            { return operation{Key: key} }

func appendTo(key string, value []byte) operation {
	return operation{key, flagAppend, newObject("val", value)}
}

func link(key, target string) operation {
	return operation{key, 0, newObject("symlink", map[string]string{"target": target})}
}

// claim fails its commit with EISDIR if key is a directory. A commit that goes
// on to make it one can therefore succeed only once.
func claim(key string) operation { return appendTo(key, []byte{}) }

// store speaks to the KVS and to the content store beneath it.
type store struct{ conn *flux.Conn }

// commit lets the KVS merge these operations with others that are waiting.
func (s store) commit(ctx context.Context, namespace string, operations ...operation) error {
	return s.submit(ctx, namespace, 0, operations)
}

// compete is commit for operations that may well lose a claim. They stay
// unmerged, since a failure harms the appends that it is merged with (see rescue).
func (s store) compete(ctx context.Context, namespace string, operations ...operation) error {
	return s.submit(ctx, namespace, flagNoMerge, operations)
}

func (s store) submit(ctx context.Context, namespace string, flags int, operations []operation) error {
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	return s.conn.AskJSON(ctx, leader, "kvs.commit", struct {
		Namespace  string      `json:"namespace"`
		Flags      int         `json:"flags"`
		Operations []operation `json:"ops"`
	}{namespace, flags, operations}, nil)
}

// lookup decodes the data of the object at key.
func (s store) lookup(ctx context.Context, namespace, key string, flags int, data any) error {
	var result struct{ Val object }
	request := map[string]any{"namespace": namespace, "key": key, "flags": flags}
	if err := s.conn.AskJSON(ctx, leader, "kvs.lookup", request, &result); err != nil {
		return err
	}
	return json.Unmarshal(result.Val.Data, data)
}

// root names a namespace's contents after a commit. It is zero for a missing one.
type root struct {
	Ref      string `json:"rootref"`
	Sequence int64  `json:"rootseq"`
}

func (s store) latest(ctx context.Context, namespace string) (root, error) {
	var result root
	err := s.conn.AskJSON(ctx, leader, "kvs.getroot", map[string]string{"namespace": namespace}, &result)
	if errors.Is(err, errNoNamespace) {
		return root{}, nil
	}
	return result, err
}

// createNamespace fails with EEXIST also while a namespace is being removed.
func (s store) createNamespace(ctx context.Context, namespace string) error {
	empty, err := s.saveDirectory(ctx, directory{})
	if err != nil {
		return err
	}
	const instanceOwner = -1
	return s.conn.AskJSON(ctx, leader, "kvs.namespace-create", map[string]any{
		"namespace": namespace, "rootref": empty, "owner": instanceOwner, "flags": 0,
	}, nil)
}
