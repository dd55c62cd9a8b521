package rma

import (
	"fmt"
	"net"
	"slices"
	"strings"
)

// Interface is one address of a network interface that is up.
type Interface struct {
	Name string
	IP   net.IP
}

// Interfaces lists this machine's addresses, those of IPv4 first.
func Interfaces() []Interface {
	var four, six []Interface
	all, _ := net.Interfaces()
	for _, i := range all {
		addrs, _ := i.Addrs()
		for _, addr := range addrs {
			switch n, ok := addr.(*net.IPNet); {
			case !ok || i.Flags&net.FlagUp == 0:
			case n.IP.To4() != nil:
				four = append(four, Interface{i.Name, n.IP})
			default:
				six = append(six, Interface{i.Name, n.IP})
			}
		}
	}
	return slices.Concat(four, six)
}

// InterfaceOf names the interface that has the address host.
func InterfaceOf(host string) (string, error) {
	var others []string
	for _, i := range Interfaces() {
		if i.IP.Equal(net.ParseIP(host)) {
			return i.Name, nil
		}
		others = append(others, i.IP.String())
	}
	return "", fmt.Errorf("no interface has the address %q; there are %s", host, strings.Join(others, ", "))
}
