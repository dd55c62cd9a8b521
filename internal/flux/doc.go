// Package flux wraps libflux at the level of messages (Flux RFC 3 and 6).
//
// A libflux handle is not safe for threads, so a lock guards it and nothing
// blocks under that lock. Callers send on their own goroutine; one more
// goroutine sleeps in Go's poller and hands out what arrives. The package is
// empty without the build tag "flux".
package flux
