//go:build flux

package fluxkvs

import (
	"cmp"
	"errors"
	"strconv"
	"strings"
	"syscall"
)

// token makes a commit depend on the one before it, although the KVS has no
// compare-and-swap. It is a link to its own directory, which is empty for the root.
type token struct{ dir, name string }

func tokenName(id uint64) string { return prefix + strconv.FormatUint(id, 16) }

func (t token) beside(name string) string { return strings.TrimPrefix(t.dir+"."+name, ".") }

func (t token) issue() operation { return link(t.beside(t.name), cmp.Or(t.dir, ".")) }

// spend removes the token, and makes the commit fail with EISDIR if it is not
// there. Only through the link are the probe's two names one key, so that the
// second step undoes the first.
func (t token) spend() []operation {
	const probe = prefix + "probe"
	linked := t.beside(t.name) + "." + probe
	return []operation{mkdir(linked), unlink(t.beside(probe)), claim(linked), unlink(t.beside(probe)), unlink(t.beside(t.name))}
}

// overtaken reports whether a commit did nothing, because another node's commit
// or the namespace's removal came first.
func overtaken(err error) bool {
	return errors.Is(err, syscall.EISDIR) || errors.Is(err, errNoNamespace)
}
