// Package ucx is the transport over UCX. Calls and answers are active
// messages, and pieces of files move by put or get between registered buffers.
// It is built with the tag ucx.
package ucx
