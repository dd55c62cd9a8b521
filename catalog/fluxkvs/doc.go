// Package fluxkvs is the catalog of a Flux instance. It is empty without the
// build tag "flux".
//
// One service leads. It answers the others from memory, and commits to the KVS
// behind them, ten times a second at most. docs/catalog.md lists the keys.
//
// Between a batch's acknowledgement and its commit, it lies in a journal on the
// leader's node. A successor reads that through the node's broker, which goes
// on when a service is killed or frozen.
package fluxkvs
