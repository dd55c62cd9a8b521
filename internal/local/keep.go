package local

import "dyad/internal/text"

// Keeping says how to keep what is published at or below a path. It is the payload of KEEP.
type Keeping struct {
	// Dest is the directory to copy it to, if any.
	Dest text.Exact `json:"dest,omitempty"`
	// Delete has renames and removals follow there.
	Delete bool `json:"delete,omitempty"`
	// Replicas is the number of copies to keep on other nodes.
	Replicas int `json:"replicas,omitempty"`
}

// Rule is a rule of `dyad keep`, which has a destination or replicas, and what it has outstanding.
type Rule struct {
	Namespace string `json:"namespace"`
	// Name is what it covers, and is empty for the whole directory.
	Name text.Exact `json:"name"`
	Keeping
	// Files and Bytes have yet to arrive. Each replica counts.
	Files int64 `json:"outstanding_files"`
	Bytes int64 `json:"outstanding_bytes"`
	// Failed counts those of the Files whose last try has failed, and Failures lists the first.
	Failed   int64    `json:"failed_files"`
	Failures []Unkept `json:"failures"`
}

// Unkept is a file that a node has failed to keep, and will try again.
type Unkept struct {
	Node   string     `json:"node"`
	Name   text.Exact `json:"name"`
	Reason string     `json:"reason"`
	// Passing says that the cause often goes by itself.
	Passing bool `json:"passing,omitempty"`
}

// Kept is the answer to KEPT.
type Kept struct {
	Rules []Rule `json:"rules"`
	// Silent lists the nodes that do not answer, whose work is not counted.
	Silent []string `json:"silent_nodes,omitempty"`
}
