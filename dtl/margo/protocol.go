//go:build margo

package margo

// #include "instance.h"
import "C"

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"dyad/dtl"
	"dyad/dtl/internal/rma"
	"dyad/dtl/rdma"
)

const defaultProtocol = "ofi+tcp"

// setDefaults sets variables that libfabric reads once, as it starts, unless
// the user has.
func setDefaults() {
	for name, value := range map[string]string{
		// libfabric's own sizes cost 100 MiB for each rail over TCP.
		"FI_OFI_RXM_BUFFER_SIZE": "8192",
		"FI_OFI_RXM_MSG_RX_SIZE": "128",
	} {
		if _, set := os.LookupEnv(name); !set {
			_ = os.Setenv(name, value)
		}
	}
}

// restoreSlingshot mends the lists that Mercury cuts in place as it reads them
// (strtok_r in na_ofi.c), for the next rail. Go keeps a copy of its own.
func restoreSlingshot() {
	for _, name := range []string{"SLINGSHOT_DEVICES", "SLINGSHOT_SVC_IDS", "SLINGSHOT_VNIS"} {
		if value, set := os.LookupEnv(name); set {
			_ = os.Setenv(name, value)
		}
	}
}

// reserveMemory checks locked memory for the protocols that use verbs.
func reserveMemory(address string) (release func(), err error) {
	protocol, _, _ := strings.Cut(address, "://")
	ports, _ := rdma.Ports()
	switch {
	case len(ports) > 0 && strings.Contains(protocol, "verbs"):
		return rdma.Reserve(rdma.MargoLocks)
	case len(ports) > 0 && strings.HasPrefix(protocol, "ucx+") && protocol != "ucx+tcp":
		return rdma.Reserve(rdma.UCXLocks)
	}
	return func() {}, nil
}

// protocols lists what Mercury can open here, as "protocol/device".
func protocols() []string {
	setDefaults()
	var first *C.struct_na_protocol_info
	if C.HG_Get_na_protocol_info(nil, &first) != C.HG_SUCCESS {
		return nil
	}
	defer C.HG_Free_na_protocol_info(first)
	var list []string
	for p := first; p != nil; p = p.next {
		protocol := strings.TrimSuffix(C.GoString(p.protocol_name), ";ofi_rxm")
		list = append(list, C.GoString(p.class_name)+"+"+protocol+"/"+C.GoString(p.device_name))
	}
	slices.Sort(list)
	return slices.Compact(list)
}

// listenAddress is what Mercury needs to open the rail that config asks for.
func listenAddress(config dtl.Config) (string, error) {
	protocol := cmp.Or(config.Protocol, defaultProtocol)
	if strings.Contains(protocol, "://") {
		return protocol, nil // the user has said it all
	}
	plugin, provider, ok := strings.Cut(protocol, "+")
	if !ok {
		plugin, provider = "", protocol
	}
	overTCP := strings.HasPrefix(provider, "tcp") || provider == "sockets"
	if config.FastOnly && (overTCP || plugin == "ucx") {
		return "", fmt.Errorf("only RDMA and shared memory were asked for, and Margo's %s listens on TCP", protocol)
	}
	isInterface := slices.ContainsFunc(rma.Interfaces(), func(i rma.Interface) bool { return i.Name == config.Device })
	if config.Device != "" && !isInterface {
		if all := protocols(); !slices.ContainsFunc(all, func(p string) bool { return strings.HasSuffix(p, "/"+config.Device) }) {
			return "", fmt.Errorf("no device %q for Margo's %s; it has %s", config.Device, protocol, strings.Join(all, ", "))
		}
	}
	host := cmp.Or(config.Host, "127.0.0.1")
	switch {
	case provider == "sm" && plugin != "ofi":
		clearLeftovers()
		return protocol, nil
	case plugin == "ucx" && config.Device != "" && !isInterface:
		return protocol + "://" + config.Device + "/" + host, nil
	case config.Device != "":
		return protocol + "://" + config.Device, nil
	case !overTCP && plugin != "ucx":
		return protocol, nil // the provider picks the device nearest to this process
	case strings.Contains(host, ":"): // Mercury would take the rest for a port
		name, err := rma.InterfaceOf(host)
		return protocol + "://" + name, err
	}
	return protocol + "://" + host, nil
}
