package tcp

import (
	"fmt"
	"net"
	"slices"
	"strings"
)

// InterfaceAddress returns the IP address of a network interface.
func InterfaceAddress(name string) (string, error) {
	if link, err := net.InterfaceByName(name); err == nil {
		if ips := addressesOf(link); len(ips) > 0 {
			return ips[0].String(), nil
		}
	}
	return "", fmt.Errorf("no network interface %q is up with an address; this machine has %s",
		name, strings.Join(interfaces(), ", "))
}

// AddressIn returns this machine's address in a network.
func AddressIn(network *net.IPNet) (string, error) {
	var others []string
	links, _ := net.Interfaces()
	for _, link := range links {
		for _, ip := range addressesOf(&link) {
			if network.Contains(ip) {
				return ip.String(), nil
			}
			others = append(others, ip.String())
		}
	}
	return "", fmt.Errorf("this machine has no address in %s, only %s", network, strings.Join(others, ", "))
}

// addressesOf puts IPv4 first, and passes over addresses that need a zone.
func addressesOf(link *net.Interface) []net.IP {
	addrs, err := link.Addrs()
	if err != nil || link.Flags&net.FlagUp == 0 {
		return nil
	}
	var four, six []net.IP
	for _, addr := range addrs {
		network, ok := addr.(*net.IPNet)
		switch {
		case !ok:
		case network.IP.To4() != nil:
			four = append(four, network.IP)
		case !network.IP.IsLinkLocalUnicast():
			six = append(six, network.IP)
		}
	}
	return slices.Concat(four, six)
}

func interfaces() []string {
	var names []string
	links, _ := net.Interfaces()
	for _, link := range links {
		if len(addressesOf(&link)) > 0 {
			names = append(names, link.Name)
		}
	}
	return names
}
