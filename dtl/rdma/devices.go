// Package rdma says which RDMA devices this machine has, and whether this
// process may lock the memory that they need. It loads no library.
package rdma

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Ports lists the InfiniBand and RoCE ports, as "mlx5_0:1".
func Ports() (active, down []string) { return portsIn("/sys/class/infiniband") }

func portsIn(class string) (active, down []string) {
	ports, _ := filepath.Glob(class + "/*/ports/*")
	for _, port := range ports {
		name := filepath.Base(filepath.Dir(filepath.Dir(port))) + ":" + filepath.Base(port)
		if state, _ := os.ReadFile(port + "/state"); strings.Contains(string(state), "ACTIVE") {
			active = append(active, name)
		} else {
			down = append(down, name)
		}
	}
	return active, down
}

// Names reports whether device, such as "mlx5_0" or "mlx5_0:1", means a port.
func Names(device, port string) bool { return port == device || strings.HasPrefix(port, device+":") }

// SlingshotDevices lists the CXI devices that this job may use.
func SlingshotDevices() []string { return slingshotIn("/dev", os.Getenv("SLINGSHOT_DEVICES")) }

func slingshotIn(dev, granted string) (devices []string) {
	files, _ := filepath.Glob(dev + "/cxi[0-9]*")
	for _, file := range files {
		if name := filepath.Base(file); granted == "" || slices.Contains(strings.Split(granted, ","), name) {
			devices = append(devices, name)
		}
	}
	return devices
}

// FastestLink returns the rate of the machine's fastest network port in bytes a second, or zero.
func FastestLink() float64 {
	const slingshotGigabits = 200
	gigabits := fastestIn("/sys/class")
	if len(SlingshotDevices()) > 0 {
		gigabits = max(gigabits, slingshotGigabits)
	}
	return gigabits * 1e9 / 8
}

func fastestIn(class string) (gigabits float64) {
	// An RDMA port says "100 Gb/sec (4X EDR)", and an interface that is up its Mb/s.
	for pattern, unit := range map[string]float64{"/infiniband/*/ports/*/rate": 1, "/net/*/speed": 1e-3} {
		files, _ := filepath.Glob(class + pattern)
		for _, file := range files {
			var rate float64
			text, _ := os.ReadFile(file)
			_, _ = fmt.Sscan(string(text), &rate)
			gigabits = max(gigabits, rate*unit)
		}
	}
	return gigabits
}
