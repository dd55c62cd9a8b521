// Package margo is the transport over Margo, and so over any network that
// Mercury has a plugin for. Calls are RPCs, and pieces of files move by bulk
// transfer between registered buffers. It is built with the tag margo.
package margo
