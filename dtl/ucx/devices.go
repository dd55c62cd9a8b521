//go:build ucx

package ucx

/*
#include <uct/api/uct.h>

static unsigned domain_names(uct_component_h component, uct_md_resource_desc_t *names, unsigned room) {
	uct_component_attr_t attr = {.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT};
	if (uct_component_query(component, &attr) != UCS_OK || attr.md_resource_count > room) return 0;
	attr.field_mask |= UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES;
	attr.md_resources = names;
	return uct_component_query(component, &attr) == UCS_OK ? attr.md_resource_count : 0;
}
*/
import "C"

import (
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"unsafe"

	"dyad/dtl"
	"dyad/dtl/internal/rma"
	"dyad/dtl/rdma"
)

// device is one way that UCX has of reaching peers.
type device struct {
	transport, name string
	network         bool
}

func (d device) rdma() bool { return d.network && d.transport != "tcp" }

func names(devices []device) []string {
	var list []string
	for _, d := range devices {
		list = append(list, d.transport+"/"+d.name)
	}
	return list
}

// findDevices opens no listener.
func findDevices() []device {
	var components *C.uct_component_h
	var count C.uint
	if C.uct_query_components(&components, &count) != C.UCS_OK {
		return nil
	}
	defer C.uct_release_component_list(components)
	var devices []device
	for _, component := range unsafe.Slice(components, count) {
		domains := make([]C.uct_md_resource_desc_t, 256)
		for _, domain := range domains[:C.domain_names(component, &domains[0], C.uint(len(domains)))] {
			devices = append(devices, domainDevices(component, domain)...)
		}
	}
	return devices
}

func domainDevices(component C.uct_component_h, domain C.uct_md_resource_desc_t) (devices []device) {
	var config *C.uct_md_config_t
	if C.uct_md_config_read(component, nil, nil, &config) != C.UCS_OK {
		return nil
	}
	defer C.uct_config_release(unsafe.Pointer(config))
	var md C.uct_md_h
	if C.uct_md_open(component, &domain.md_name[0], config, &md) != C.UCS_OK {
		return nil
	}
	defer C.uct_md_close(md)
	var resources *C.uct_tl_resource_desc_t
	var count C.uint
	if C.uct_md_query_tl_resources(md, &resources, &count) != C.UCS_OK {
		return nil
	}
	defer C.uct_release_tl_resource_list(resources)
	for _, r := range unsafe.Slice(resources, count) {
		devices = append(devices, device{C.GoString(&r.tl_name[0]), C.GoString(&r.dev_name[0]), r.dev_type == C.UCT_DEVICE_TYPE_NET})
	}
	return devices
}

// deviceNames lists each device once, whatever transports it has.
func deviceNames(devices []device) (list []string) {
	for _, d := range devices {
		if !slices.Contains(list, d.name) {
			list = append(list, d.name)
		}
	}
	return list
}

// rdmaTransports is what UCX_TLS may call them.
var rdmaTransports = []string{"ib", "rc", "rc_v", "rc_x", "rc_verbs", "rc_mlx5", "ud", "ud_v", "ud_x", "ud_verbs",
	"ud_mlx5", "dc", "dc_x", "dc_mlx5", "srd"}

// networkDevices picks the devices that a rail may use beside shared memory.
func networkDevices(config dtl.Config, devices []device) ([]device, error) {
	var wanted func(device) bool
	host := net.ParseIP(config.Host)
	switch {
	case config.Device != "":
		wanted = func(d device) bool { return rdma.Names(config.Device, d.name) }
		if !slices.ContainsFunc(devices, wanted) {
			return nil, fmt.Errorf("UCX has no device %q; it has %s", config.Device, strings.Join(names(devices), ", "))
		}
	case config.Host == "" || host.IsLoopback():
		// A group on one machine needs no RDMA, unless UCX_TLS leaves nothing else.
		onlyRDMA := !allowed(true, "tcp") && !allowed(true, sharedMemory...)
		wanted = func(d device) bool { return d.name == "lo" || onlyRDMA && d.rdma() }
	case host.IsUnspecified():
		wanted = func(device) bool { return true }
	default:
		name, err := rma.InterfaceOf(config.Host)
		if err != nil {
			return nil, err
		}
		wanted = func(d device) bool { return d.name == name || d.rdma() }
	}
	withRDMA := allowed(true, rdmaTransports...)
	chosen := slices.DeleteFunc(slices.Clone(devices), func(d device) bool {
		return !d.network || !wanted(d) || d.rdma() && !withRDMA || !d.rdma() && config.FastOnly
	})
	if len(chosen) == 0 && config.FastOnly && (config.Device != "" || config.Host != "" && !host.IsLoopback()) {
		return nil, fmt.Errorf("UCX can use no RDMA device (UCX_TLS=%q); it has %s", os.Getenv("UCX_TLS"), strings.Join(names(devices), ", "))
	}
	return chosen, nil
}

// reserveMemory returns the devices for which enough memory can be locked. It
// gives up RDMA, with a log line, only where UCX can go on over TCP.
func reserveMemory(config dtl.Config, networks []device) (usable []device, release func(), err error) {
	others := slices.DeleteFunc(slices.Clone(networks), device.rdma)
	ports := len(deviceNames(networks)) - len(deviceNames(others))
	if ports == 0 {
		return networks, func() {}, nil
	}
	release, err = rdma.Reserve(ports * rdma.UCXLocks)
	if err != nil && len(others) > 0 && allowed(true, "tcp") && os.Getenv("UCX_NET_DEVICES") == "" {
		config.Log.Warn().Err(err).Msg("ucx goes on over TCP")
		return others, func() {}, nil
	}
	return networks, release, err
}
