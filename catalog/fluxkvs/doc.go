// Package fluxkvs keeps the catalog in the Flux KVS. It is empty without the
// build tag "flux".
//
// A commit rewrites every directory on the way to its keys, so the log is cut
// into short segments, and the one that grows lies next to the root. A
// namespace holds, each behind the prefix "dyad1-":
//
//	id.ID       a random number: the log's epoch and lineage
//	head        a link to the open segment
//	sN.batches  the open segment and the one before it, a blob for each batch
//	old.X.X…    older segments, in a 16-way tree by number; beside its
//	            "batches" each may have "packed", the same in one blob
//	ID, probe   what makes a commit fail unless the log is ID (see require)
//
// Writers append through the link, so they need not know which segment is open
// and never collide. Now and then one of them moves the link on.
//
// Flux tells every broker which keys each commit touched. An append also
// removes a key that never existed and whose name holds the batch, so nodes
// follow the log with no request at all. They read the stored segments, through
// their broker's content cache, only to catch up and for large batches.
package fluxkvs
