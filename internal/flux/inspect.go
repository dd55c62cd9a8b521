//go:build flux

package flux

// #include <flux/core.h>
import "C"

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"
)

const inspectTimeout = 10 * time.Second

// Instance describes a Flux instance as one of its brokers sees it.
type Instance struct {
	Rank, Size int
	// SeveralHosts says that the brokers are not all on one host.
	SeveralHosts bool
	// Upstream is the host at which the broker reaches its parent or, on rank
	// 0, is reached. It is empty unless the brokers are joined by TCP.
	Upstream string
	// Version is that of libflux.
	Version string
}

// Version returns the version of libflux.
func Version() string { return C.GoString(C.flux_core_version_string()) }

// Inspect describes the instance at uri, or at FLUX_URI if uri is empty.
func Inspect(uri string) (Instance, error) {
	conn, err := Open(uri, nil)
	if err != nil {
		return Instance{}, err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(context.Background(), inspectTimeout)
	defer cancel()
	rank, rankErr := conn.Number(ctx, "rank")
	size, sizeErr := conn.Number(ctx, "size")
	hosts, hostsErr := conn.Attribute(ctx, "hostlist")
	for _, err := range []error{rankErr, sizeErr, hostsErr} {
		if errors.Is(err, context.DeadlineExceeded) {
			return Instance{}, fmt.Errorf("the Flux broker did not answer within %v", inspectTimeout)
		} else if err != nil {
			return Instance{}, fmt.Errorf("inspect the Flux instance: %w", err)
		}
	}
	instance := Instance{Rank: rank, Size: size, SeveralHosts: severalHosts(hosts), Version: Version()}
	attribute := "tbon.parent-endpoint"
	if rank == 0 {
		attribute = "tbon.endpoint"
	}
	endpoint, _ := conn.Attribute(ctx, attribute)
	if address, isTCP := strings.CutPrefix(endpoint, "tcp://"); isTCP {
		instance.Upstream, _, _ = net.SplitHostPort(address)
	}
	return instance, nil
}

// Number returns a numeric attribute of the local broker.
func (c *Conn) Number(ctx context.Context, name string) (int, error) {
	text, err := c.Attribute(ctx, name)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(text)
}

// severalHosts reads a host list (Flux RFC 29), in which a host stands once
// for each of its brokers: "a,a" and "n[1,1]" name one host, "n[1-2]" two.
func severalHosts(list string) bool {
	hosts := map[string]bool{}
	for list != "" {
		end := strings.IndexAny(list+",", ",[")
		prefix, numbers, suffix := list[:end], "", ""
		if list = list[end:]; strings.HasPrefix(list, "[") {
			numbers, list, _ = strings.Cut(list[1:], "]")
		}
		suffix, list, _ = strings.Cut(list, ",")
		for number := range strings.SplitSeq(strings.ReplaceAll(numbers, "-", ","), ",") {
			hosts[prefix+number+suffix] = true
		}
	}
	return len(hosts) > 1
}
