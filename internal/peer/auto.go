package peer

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"dyad/dtl/rdma"
	"dyad/internal/settings"
)

// The modes with which Margo drives a fabric.
const (
	MargoSlingshot = "margo:ofi+cxi"
	MargoVerbs     = "margo:ofi+verbs"
)

// openAuto brings up, best first, what this machine can do. Each of the named
// rails must be of use to one of the modes.
func (r *Router) openAuto() error {
	tcp, err := CheckBuilt(r.Backends, settings.TCP)
	if err != nil {
		return err
	}
	fabric, noFabric := r.openFabric()
	if noFabric != nil {
		r.Transport.Log.Warn().Err(noFabric).Msg("auto goes on over tcp, without RDMA")
	} else if fabric != nil {
		r.running = append(r.running, fabric)
	}
	add := func(up *running, err error) {
		if err != nil {
			r.Transport.Log.Warn().Err(err).Msg("auto goes on without a mode")
		} else {
			r.running = append(r.running, up)
		}
	}
	if r.has(settings.UCX) && (fabric == nil || fabric.Mode != settings.UCX) {
		sharedMemory := r.Transport
		sharedMemory.Host, sharedMemory.FastOnly = "", true
		add(r.open(settings.UCX, nil, sharedMemory))
	}
	r.openFastTCP()
	_, interfaces := tcp.Describe()
	add(r.open(settings.TCP, r.railsLike(func(d string) bool { return slices.Contains(interfaces, d) }), r.Transport))
	if r.ControlMode == settings.FluxRPC {
		add(r.open(settings.FluxRPC, nil, r.Transport))
	}
	for _, device := range r.Rails {
		if !slices.ContainsFunc(r.running, func(up *running) bool { return slices.Contains(up.devices, device) }) {
			return fmt.Errorf("rail %q: %w; this machine has %s, and `dyad doctor` lists its other devices",
				device, cmp.Or(noFabric, errors.New("no mode can use it")), strings.Join(interfaces, ", "))
		}
	}
	return nil
}

// openFabric brings up the first mode that can drive this machine's RDMA
// devices. It returns neither a mode nor an error where there is none to try.
func (r *Router) openFabric() (up *running, first error) {
	type candidate struct {
		mode    string
		devices []string
	}
	var candidates []candidate
	if all := rdma.SlingshotDevices(); len(all) > 0 {
		named := r.railsLike(func(device string) bool { return slices.Contains(all, device) })
		if len(named) == 0 {
			named = all
		}
		candidates = append(candidates, candidate{MargoSlingshot, named})
	}
	if ports, _ := rdma.Ports(); len(ports) > 0 {
		named := r.railsLike(func(device string) bool {
			return slices.ContainsFunc(ports, func(port string) bool { return rdma.Names(device, port) })
		})
		candidates = append(candidates, candidate{settings.UCX, named}, candidate{MargoVerbs, named})
	}
	config := r.Transport
	config.FastOnly = true
	for _, c := range candidates {
		// A group on one machine has no use for a fabric that nobody named.
		if !r.has(c.mode) || config.Host == "" && len(r.Rails) == 0 {
			continue
		}
		up, err := r.open(c.mode, c.devices, config)
		if err == nil {
			up.Fabric = true
			return up, nil
		}
		first = cmp.Or(first, err)
	}
	return nil, first
}

// openFastTCP offers TCP on the fast interface too. Like any fabric, it is
// used only between nodes that it has proved to connect.
func (r *Router) openFastTCP() {
	if r.FastInterface == "" || len(r.Rails) > 0 {
		return
	}
	config := r.Transport
	config.FastOnly = true
	if up, err := r.open(settings.TCP, []string{r.FastInterface}, config); err == nil {
		up.Fabric = true
		r.running = append(r.running, up)
	}
}

func (r *Router) has(mode string) bool {
	_, err := CheckBuilt(r.Backends, mode)
	return err == nil
}

func (r *Router) railsLike(fits func(device string) bool) []string {
	return slices.DeleteFunc(slices.Clone(r.Rails), func(device string) bool { return !fits(device) })
}
