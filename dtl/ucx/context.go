//go:build ucx

package ucx

// #include "worker.h"
import "C"

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"unsafe"

	"dyad/dtl"
)

// sharedMemory is what UCX_TLS may call it.
var sharedMemory = []string{"sm", "shm", "mm", "posix", "sysv"}

// setting is one of UCX's variables, which we set unless the user has.
type setting struct {
	name, value string
	unless      []string // other variables that also leave it to the user
}

func settings(devices []device, fastOnly bool) []setting {
	keepalive := "2s"
	if before(14) && slices.ContainsFunc(devices, device.rdma) {
		// Keepalive adds a UD lane, which then carries the request to wire up.
		// If that is still queued there when the endpoint closes, UCX aborts.
		keepalive = "inf"
	}
	// A rendezvous would be RMA for a stranger, and needs endpoints to wire up.
	list := []setting{{"KEEPALIVE_INTERVAL", keepalive, nil}, {"RNDV_THRESH", "inf", nil}}
	networks := deviceNames(devices)
	switch {
	case len(networks) == 0:
		list = append(list, setting{"TLS", "sm", nil})
		networks, fastOnly = []string{"lo"}, true // in case the user's UCX_TLS names tcp
	case fastOnly:
		list = append(list, setting{"TLS", "^tcp", nil})
	}
	list = append(list, setting{"NET_DEVICES", strings.Join(networks, ","), nil})

	// UCX warns of a setting for a transport that is not in use.
	if allowed(true, sharedMemory...) {
		// Without this, asking to hear of failed peers turns shared memory off.
		list = append(list, setting{"MM_ERROR_HANDLING", "y", []string{"POSIX_ERROR_HANDLING", "SYSV_ERROR_HANDLING"}})
	}
	if allowed(!fastOnly, "tcp") {
		// A peer's segments must fit in ours, so the two sizes go together.
		segments := []string{"TCP_TX_SEG_SIZE", "TCP_RX_SEG_SIZE", "TX_SEG_SIZE", "RX_SEG_SIZE"}
		list = append(list, setting{"TCP_TX_SEG_SIZE", "256k", segments}, setting{"TCP_RX_SEG_SIZE", "256k", segments})
		// A connect that blocks holds up the whole worker, but older releases
		// can fail an assertion if one that does not is refused.
		if before(17) {
			// 1.13 stores the count in too few bytes, over the next setting's
			// default, so that must be given again.
			list = append(list, setting{"TCP_SYN_CNT", "1", []string{"SYN_CNT", "TCP_TX_MAX_BUFS", "TX_MAX_BUFS"}},
				setting{"TCP_TX_MAX_BUFS", "-1", []string{"TX_MAX_BUFS"}})
		} else {
			list = append(list, setting{"TCP_CONN_NB", "y", []string{"CONN_NB"}})
		}
	}
	return slices.DeleteFunc(list, func(s setting) bool {
		return slices.ContainsFunc(append([]string{s.name}, s.unless...), func(name string) bool {
			_, set := os.LookupEnv("UCX_" + name)
			return set
		})
	})
}

// allowed reports whether the user's UCX_TLS admits one of the transports.
func allowed(otherwise bool, transports ...string) bool {
	value, set := os.LookupEnv("UCX_TLS")
	if !set {
		return otherwise
	}
	value, negated := strings.CutPrefix(value, "^")
	return negated != slices.ContainsFunc(strings.Split(value, ","), func(name string) bool {
		return name == "all" || slices.Contains(transports, name)
	})
}

// before reports whether this UCX is older than 1.version.
func before(version C.uint) bool {
	var major, minor, release C.uint
	C.ucp_get_version(&major, &minor, &release)
	return major == 1 && minor < version
}

// key is the name under which ucp_config_modify takes the setting.
func (s setting) key() string {
	if before(17) {
		return strings.TrimPrefix(s.name, "TCP_")
	}
	return s.name
}

func modify(config *C.ucp_config_t, name, value string) error {
	cName, cValue := C.CString(name), C.CString(value)
	defer C.free(unsafe.Pointer(cName))
	defer C.free(unsafe.Pointer(cValue))
	return check("set "+name+"="+value, C.ucp_config_modify(config, cName, cValue))
}

func newContext(config dtl.Config, networks, devices []device) (C.ucp_context_h, error) {
	var own *C.ucp_config_t
	if err := check("read its UCX_* variables", C.ucp_config_read(nil, nil, &own)); err != nil {
		return nil, err
	}
	defer C.ucp_config_release(own)
	for _, s := range settings(networks, config.FastOnly) {
		if err := modify(own, s.key(), s.value); err != nil {
			return nil, err
		}
	}
	params := C.ucp_params_t{field_mask: C.UCP_PARAM_FIELD_FEATURES, features: C.UCP_FEATURE_TAG | C.UCP_FEATURE_RMA}
	if !config.Spin {
		params.features |= C.UCP_FEATURE_WAKEUP
	}
	var context C.ucp_context_h
	if err := check("start", C.ucp_init_version(C.UCP_API_MAJOR, C.UCP_API_MINOR, &params, own, &context)); err != nil {
		return nil, fmt.Errorf("%w (UCX_TLS=%q, UCX_NET_DEVICES=%q); it has %s", err,
			os.Getenv("UCX_TLS"), os.Getenv("UCX_NET_DEVICES"), strings.Join(names(devices), ", "))
	}
	return context, nil
}
