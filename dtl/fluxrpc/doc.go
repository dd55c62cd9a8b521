// Package fluxrpc moves bytes over Flux's own overlay, for sites where nothing
// else connects the nodes. It is empty without the build tag "flux".
//
// A Transport with a Handler registers a Flux service of a random name. A
// consumer calls its method "open" with a stream's number and a request, and
// gets the reply's size and first piece. It then calls "next" for each further
// piece, a few at a time, or "drop" to give up. Since no piece moves unasked,
// brokers hold at most that window for each fetch.
package fluxrpc
