package peer

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"

	"dyad/internal/disk"
)

// Card is what a node announces in the roster.
type Card struct {
	// Protocol is the oldest version that the node speaks, and Newest the
	// newest. A node that speaks only one leaves Newest out.
	Protocol int    `json:"protocol"`
	Newest   int    `json:"newest,omitempty"`
	Node     string `json:"node"`
	// Run names this run of the service, and is the audience of requests.
	Run uint64 `json:"run,string"`
	// Revision grows when the card changes within a run.
	Revision int `json:"revision"`
	PID      int `json:"pid"`
	// Machine is equal for nodes that can share memory.
	Machine string `json:"machine"`
	// Auto says that the node brings up modes on request.
	Auto bool `json:"auto"`
	// Posix says that the node was started with --posix.
	Posix bool `json:"posix,omitempty"`
	// Control is the address for everything but file data.
	Control string  `json:"control"`
	Offers  []Offer `json:"offers"`
}

// Offer is a mode that a node runs, with the address of each rail.
type Offer struct {
	Mode  string   `json:"mode"`
	Rails []string `json:"rails"`
	// Near marks a transport that nobody named and that may not reach every
	// node. It reaches this machine, and perhaps others that also set Fabric.
	Near   bool `json:"near,omitempty"`
	Fabric bool `json:"fabric,omitempty"`
}

// ParseCard decodes a card.
func ParseCard(text []byte) (Card, error) {
	var c Card
	if err := json.Unmarshal(text, &c); err != nil {
		return c, fmt.Errorf("a damaged card in the roster: %w", err)
	}
	if c.Protocol != oldestProtocol {
		return c, fmt.Errorf("node %s speaks protocol version %d, this node %d: run one release on all nodes",
			c.Node, c.Protocol, oldestProtocol)
	}
	c.Offers = slices.DeleteFunc(c.Offers, func(o Offer) bool { return len(o.Rails) == 0 })
	return c, nil
}

// serves reports whether mode is the one wanted; a bare "margo" wants any.
func serves(mode, wanted string) bool { return mode == wanted || strings.HasPrefix(mode, wanted+":") }

// find returns the offer of a mode, preferring one that reaches everywhere.
func (c *Card) find(wanted string) (found Offer, ok bool) {
	for _, offer := range c.Offers {
		if serves(offer.Mode, wanted) && (!ok || found.Near) {
			found, ok = offer, true
		}
	}
	return found, ok
}

func (c *Card) modeNames() string {
	var names []string
	for _, offer := range c.Offers {
		if !slices.Contains(names, offer.Mode) {
			names = append(names, offer.Mode)
		}
	}
	return strings.Join(names, ",")
}

// thisMachine names the kernel and the namespaces that shared memory needs.
// Nodes in different network namespaces stand for different machines.
func thisMachine() string {
	id := disk.BootID()
	for _, space := range []string{"ipc", "pid", "net"} {
		link, _ := os.Readlink("/proc/self/ns/" + space)
		id += " " + link
	}
	return id
}
