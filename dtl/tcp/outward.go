package tcp

import (
	"context"
	"net"
	"os"
	"slices"
	"strings"
	"time"
)

// lookupTime keeps a name server that does not answer from delaying a start.
const lookupTime = 500 * time.Millisecond

// localAddress is an address on an interface that has a link.
type localAddress struct {
	name string
	ip   net.IP
}

func localAddresses() (list []localAddress) {
	links, _ := net.Interfaces()
	for _, link := range links {
		for _, ip := range addressesOf(&link) {
			if link.Flags&net.FlagRunning != 0 && !ip.IsLoopback() {
				list = append(list, localAddress{link.Name, ip})
			}
		}
	}
	return list
}

func (o localAddress) namedLike(prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(o.name, prefix) })
}

// fast tells IP over InfiniBand or Slingshot.
func (o localAddress) fast() bool { return o.namedLike("ib", "hsn", "hsi") }

// AddressToward picks the address that other machines most surely reach: the
// one that leads to peer, a host that this one is known to talk to; else that
// of the host name; else that of the default route; else any with a link.
func AddressToward(peer string) string {
	all := localAddresses()
	if len(all) == 0 {
		return "127.0.0.1"
	} else if len(all) == 1 {
		return all[0].ip.String()
	}
	among := func(ips []net.IP) int {
		return slices.IndexFunc(all, func(o localAddress) bool { return slices.ContainsFunc(ips, o.ip.Equal) })
	}
	i := among(sourcesToward(peer))
	if i < 0 {
		self, _ := os.Hostname()
		i = among(lookUp(self))
	}
	if i < 0 {
		routed := defaultInterfaces()
		i = slices.IndexFunc(all, func(o localAddress) bool { return slices.Contains(routed, o.name) })
	}
	if i < 0 {
		i = slices.IndexFunc(all, localAddress.fast)
	}
	if i < 0 {
		i = slices.IndexFunc(all, func(o localAddress) bool { return !o.namedLike("docker", "virbr", "br-") })
	}
	return all[max(i, 0)].ip.String()
}

// FastInterface names an interface of InfiniBand or Slingshot, unless there is
// none or host is on one.
func FastInterface(host string) string {
	fast := slices.DeleteFunc(localAddresses(), func(o localAddress) bool { return !o.fast() })
	if len(fast) == 0 || slices.ContainsFunc(fast, func(o localAddress) bool { return o.ip.String() == host }) {
		return ""
	}
	return fast[0].name
}

func lookUp(host string) []net.IP {
	ctx, cancel := context.WithTimeout(context.Background(), lookupTime)
	defer cancel()
	ips, _ := net.DefaultResolver.LookupIP(ctx, "ip", host)
	return ips
}

// sourcesToward asks the routing table. Connecting a UDP socket sends nothing.
func sourcesToward(host string) (sources []net.IP) {
	for _, ip := range lookUp(host) {
		if conn, err := net.DialUDP("udp", nil, &net.UDPAddr{IP: ip, Port: 9}); err == nil {
			sources = append(sources, conn.LocalAddr().(*net.UDPAddr).IP)
			conn.Close()
		}
	}
	return sources
}

func defaultInterfaces() (names []string) {
	const name, mask = 0, 7
	table, _ := os.ReadFile("/proc/net/route")
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); len(fields) > mask && fields[mask] == "00000000" {
			names = append(names, fields[name])
		}
	}
	return names
}
