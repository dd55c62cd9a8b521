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
	// kvsRank is the rank whose KVS orders all commits. The others lag behind
	// it and would only relay, so requests go straight there.
	kvsRank flux.Rank = 0

	// Flux's FLUX_KVS_NO_MERGE, FLUX_KVS_READDIR and FLUX_KVS_APPEND.
	flagNoMerge = 1
	flagReadDir = 1
	flagAppend  = 32

	// errNoNamespace is how the KVS says that a namespace is missing.
	errNoNamespace = syscall.ENOTSUP

	// commitTimeout exists because the KVS may never answer a commit that
	// crosses the removal of its namespace.
	commitTimeout = time.Minute
	// graceTime is for withGrace.
	graceTime = 500 * time.Millisecond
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

// putBlobs makes a value of blobs that have been saved.
func putBlobs(key string, refs []string) operation {
	if len(refs) == 0 {
		return put(key, []byte{})
	}
	return operation{key, 0, newObject("valref", refs)}
}

func link(key, target string) operation {
	return operation{key, 0, newObject("symlink", map[string]string{"target": target})}
}

// claim fails its commit with EISDIR if key is a directory. A commit that goes
// on to make it one can therefore succeed only once.
func claim(key string) operation { return operation{key, flagAppend, newObject("val", []byte{})} }

// store speaks to the KVS and to the content store beneath it.
type store struct {
	conn *flux.Conn
	// hash names the function with which blobs are named.
	hash string
}

// commit lets the KVS merge these operations with others that are waiting.
func (s store) commit(ctx context.Context, namespace string, operations ...operation) error {
	return s.submit(ctx, namespace, 0, operations)
}

// compete is commit for operations that may well lose a claim. They stay
// unmerged, since a failure harms the commits that it is merged with (see rescue).
func (s store) compete(ctx context.Context, namespace string, operations ...operation) error {
	return s.submit(ctx, namespace, flagNoMerge, operations)
}

func (s store) submit(ctx context.Context, namespace string, flags int, operations []operation) error {
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	return s.conn.AskJSON(ctx, kvsRank, "kvs.commit", struct {
		Namespace  string      `json:"namespace"`
		Flags      int         `json:"flags"`
		Operations []operation `json:"ops"`
	}{namespace, flags, operations}, nil)
}

// lookup decodes the data of the object at key.
func (s store) lookup(ctx context.Context, namespace, key string, flags int, data any) error {
	var result struct{ Val object }
	request := map[string]any{"namespace": namespace, "key": key, "flags": flags}
	if err := s.conn.AskJSON(ctx, kvsRank, "kvs.lookup", request, &result); err != nil {
		return err
	}
	return json.Unmarshal(result.Val.Data, data)
}

// withGrace returns a context that ends a little after ctx, for a commit that
// would take effect anyway, and leave its sender in doubt.
func withGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	later, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(graceTime, cancel) })
	return later, func() { stop(); cancel() }
}

// top returns the root of a namespace, or nil if that is missing.
func (s store) top(ctx context.Context, namespace string) (top directory, err error) {
	if err = s.lookup(ctx, namespace, ".", flagReadDir, &top); errors.Is(err, errNoNamespace) {
		return nil, nil
	}
	return top, err
}

// createNamespace fails with EEXIST also while a namespace is being removed.
func (s store) createNamespace(ctx context.Context, namespace string) error {
	empty, err := s.saveDirectory(ctx, directory{})
	if err != nil {
		return err
	}
	const instanceOwner = -1
	return s.conn.AskJSON(ctx, kvsRank, "kvs.namespace-create", map[string]any{
		"namespace": namespace, "rootref": empty, "owner": instanceOwner, "flags": 0,
	}, nil)
}
