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
	"slices"
	"strings"
	"unsafe"

	"dyad/dtl"
	"dyad/dtl/internal/rma"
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

// networkDevices picks the devices that a rail may use beside shared memory.
func networkDevices(config dtl.Config, devices []device) ([]string, error) {
	var wanted func(device) bool
	host := net.ParseIP(config.Host)
	switch {
	case config.Device != "":
		wanted = func(d device) bool { return d.name == config.Device || strings.HasPrefix(d.name, config.Device+":") }
		if !slices.ContainsFunc(devices, wanted) {
			return nil, fmt.Errorf("UCX has no device %q; it has %s", config.Device, strings.Join(names(devices), ", "))
		}
	case config.Host == "" || host.IsLoopback():
		wanted = func(d device) bool { return d.name == "lo" }
	case host.IsUnspecified():
		wanted = func(device) bool { return true }
	default:
		name, err := rma.InterfaceOf(config.Host)
		if err != nil {
			return nil, err
		}
		wanted = func(d device) bool { return d.name == name || d.rdma() }
	}
	var chosen []string
	for _, d := range devices {
		if d.network && wanted(d) && (d.rdma() || !config.FastOnly) && !slices.Contains(chosen, d.name) {
			chosen = append(chosen, d.name)
		}
	}
	return chosen, nil
}
