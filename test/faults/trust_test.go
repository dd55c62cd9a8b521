package faults

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"dyad/catalog"
	"dyad/catalog/embedded"
	"dyad/dtl"
	"dyad/dtl/tcp"
	"dyad/dtl/trust"
	"dyad/internal/local"
	"dyad/internal/mirror"
	"dyad/internal/peer"
	"dyad/test/harness"
)

func TestALinkOutOfTheDirectoryIsNotServed(t *testing.T) {
	harness.EachMode(t, modes, func(t *testing.T, options harness.Options) {
		g := harness.Start(t, options)
		a, b := g.Nodes[0], g.Nodes[1]
		// The same file lies behind each link, so only the link itself can give it away.
		const swap = `mv "$0" "$1" && ln -s "$1" "$0"`
		must(t, os.Mkdir(a.Producer+"/d", 0o700))
		for name, replaced := range map[string]string{"f": "f", "d/f": "d"} {
			a.Produce(name, 100, 0)
			a.Command("sh", "-c", swap, a.Producer+"/"+replaced, a.Home+"/"+replaced).OK()
			b.Checksum(name).With("DYAD_TIMEOUT=0.5").Fails()
			b.Dyad("cat", b.Consumer+"/"+name).With("DYAD_TIMEOUT=0.5").Fails()
		}
		if served := a.Status().BytesServed; served != 0 {
			t.Errorf("%d bytes were served", served)
		}
	})
}

// member is a caller that knows what a node of the group knows.
func member(t *testing.T, g *harness.Group, n *harness.Node) (*embedded.Catalog, peer.Link) {
	joined, err := embedded.Open(g.Dir+"/group", tcp.Backend(), dtl.Config{})
	must(t, err)
	t.Cleanup(func() { joined.Close() })
	secret, err := joined.Secret(t.Context())
	must(t, err)
	text, err := joined.Member(t.Context(), n.Name)
	must(t, err)
	card, err := peer.ParseCard(text)
	must(t, err)
	transport, err := tcp.Open(dtl.Config{})
	must(t, err)
	t.Cleanup(func() { transport.Close() })
	return joined, peer.Link{Transport: transport, Key: trust.NewKey(secret), Addr: card.Control, Audience: card.Run}
}

func TestBadRequestsAreRefused(t *testing.T) {
	t.Parallel()
	g := harness.Start(t, harness.Options{})
	a, b := g.Nodes[0], g.Nodes[1]
	want := a.Produce("f", 100, 0)
	must(t, os.WriteFile(a.Home+"/outside", []byte("outside"), 0o600))
	must(t, os.WriteFile(a.Producer+"/unpublished", []byte("unpublished"), 0o600))
	_, link := member(t, g, a)
	stranger := link
	stranger.Key = trust.NewKey(make([]byte, 32))
	get := func(link peer.Link, name string) (peer.Answer, error) {
		return link.Call(t.Context(), &peer.Request{Op: peer.Get, Length: 100, Namespace: catalog.DefaultNamespace, Name: name}, nil)
	}
	if _, err := get(stranger, "f"); !errors.Is(err, dtl.ErrRefused) {
		t.Errorf("a caller without the secret: %v", err)
	}
	for _, name := range []string{"../outside", a.Home + "/outside", "d/../../outside"} {
		if _, err := get(link, name); !errors.Is(err, dtl.ErrRefused) {
			t.Errorf("the name %s: %v", name, err)
		}
	}
	if answer, err := get(link, "unpublished"); err != nil || answer.Status != peer.Missing {
		t.Errorf("a name that is not published: %v, %v", answer, err)
	}
	if err := link.Transport.Fetch(t.Context(), link.Addr, bytes.Repeat([]byte{trust.Version + 1}, 99), io.Discard); !errors.Is(err, dtl.ErrRefused) {
		t.Errorf("another protocol version: %v", err)
	}
	if lines := strings.Count(a.Log(), "refused a request"); lines != 5 {
		t.Errorf("5 refusals took %d lines of the log", lines)
	}
	b.Consume("f", want)
}

func TestCutAndOversizedMessagesEndOnlyTheirConnection(t *testing.T) {
	t.Parallel()
	g := harness.Start(t, harness.Options{})
	a, b := g.Nodes[0], g.Nodes[1]
	_, link := member(t, g, a)
	hello := (&local.Request{Op: local.OpHello, A: local.Version, Rest: []byte("DYAD_TIMEOUT=1\x00")}).Append(nil)
	for _, c := range []struct{ network, address, message string }{
		{"tcp", link.Addr, "DYT1\x40\x00\x00\x00cut"},
		{"tcp", link.Addr, "DYT1\xff\xff\xff\xff"},
		{"tcp", link.Addr, "GET / HTTP/1.1\r\n\r\n"},
		{"unix", a.Socket(), string(hello[:len(hello)-3])},
		{"unix", a.Socket(), strings.Repeat("\xff", local.RequestHeader)},
	} {
		logged := strings.Count(a.Log(), "\n")
		conn, err := net.Dial(c.network, c.address)
		must(t, err)
		must(t, conn.SetDeadline(time.Now().Add(harness.Patience)))
		_, err = io.WriteString(conn, c.message)
		must(t, err)
		must(t, conn.(interface{ CloseWrite() error }).CloseWrite())
		if reply, err := io.ReadAll(conn); len(reply) > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("%q was answered with %q, %v", c.message, reply, err)
		}
		conn.Close()
		if lines := strings.Count(a.Log(), "\n") - logged; lines != 1 {
			t.Errorf("%q took %d lines of the log", c.message, lines)
		}
	}
	b.Consume("f", a.Produce("f", 100, 0))
}

func TestBadCatalogEntriesAreSkipped(t *testing.T) {
	t.Parallel()
	g := harness.Start(t, harness.Options{})
	a, b := g.Nodes[0], g.Nodes[1]
	joined, _ := member(t, g, a)
	for _, e := range []mirror.Entry{
		{Name: "../escaped", Item: mirror.Item{Kind: mirror.File, Version: 1}},
		{Name: "link", Text: "../..", Item: mirror.Item{Kind: mirror.Link, Version: 2}},
	} {
		must(t, joined.Append(t.Context(), catalog.DefaultNamespace, e.Append(mirror.StartBatch(nil, a.Name))))
	}
	must(t, joined.Append(t.Context(), catalog.DefaultNamespace, []byte("nonsense")))
	b.Consume("f", a.Produce("f", 100, 0))
	b.Dyad("fetch", b.Consumer).OK()
	holds(t, b, "f")
	isAbsent(t, b.Home+"/escaped")
	if lines := strings.Count(b.Log(), "skipped part of the catalog"); lines != 3 {
		t.Errorf("3 bad batches took %d lines of the log", lines)
	}
}
