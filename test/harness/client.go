package harness

import "dyad/client"

// Dial returns a Go client on the node, which lasts as long as the test.
func (n *Node) Dial(options ...client.Option) *client.Client {
	t := n.group.t
	t.Helper()
	c, err := client.Dial(t.Context(), append(options, client.WithEnviron(n.Environ()))...)
	must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// Open opens a name with a client of its own.
func (n *Node) Open(name string, options ...client.Option) *client.File {
	t := n.group.t
	t.Helper()
	file, err := n.Dial(options...).Open(t.Context(), name)
	must(t, err)
	return file
}
