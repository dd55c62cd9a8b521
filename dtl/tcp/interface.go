package tcp

import (
	"fmt"
	"net"
	"strings"
)

// InterfaceAddress returns the IP address of a network interface.
func InterfaceAddress(name string) (string, error) {
	if link, err := net.InterfaceByName(name); err == nil {
		if ip := addressOf(link); ip != nil {
			return ip.String(), nil
		}
	}
	return "", fmt.Errorf("no network interface %q is up with an address; this machine has %s",
		name, strings.Join(interfaces(), ", "))
}

// addressOf prefers IPv4, and passes over addresses that need a zone.
func addressOf(link *net.Interface) (best net.IP) {
	addrs, err := link.Addrs()
	if err != nil || link.Flags&net.FlagUp == 0 {
		return nil
	}
	for _, addr := range addrs {
		network, ok := addr.(*net.IPNet)
		switch {
		case !ok:
		case network.IP.To4() != nil:
			return network.IP
		case best == nil && !network.IP.IsLinkLocalUnicast():
			best = network.IP
		}
	}
	return best
}

func interfaces() []string {
	var names []string
	links, _ := net.Interfaces()
	for _, link := range links {
		if addressOf(&link) != nil {
			names = append(names, link.Name)
		}
	}
	return names
}

// OutwardAddress picks the address that other machines most likely reach:
// IP over InfiniBand or Slingshot first, then any but loopback.
func OutwardAddress() string {
	best, bestRank := "127.0.0.1", 0
	links, _ := net.Interfaces()
	for _, link := range links {
		ip, rank := addressOf(&link), 2
		if ip == nil || ip.IsLoopback() {
			continue
		}
		for prefix, r := range map[string]int{"ib": 3, "hsn": 3, "hsi": 3, "docker": 1, "virbr": 1, "br-": 1} {
			if strings.HasPrefix(link.Name, prefix) {
				rank = r
			}
		}
		if rank > bestRank {
			best, bestRank = ip.String(), rank
		}
	}
	return best
}
