package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"dyad/client"
	"dyad/dtl"
	"dyad/dtl/rdma"
	"dyad/internal/mount"
	"dyad/internal/peer"
	"dyad/internal/settings"
	"dyad/internal/text"
)

// doctor prints findings, and remembers whether any was a failure.
type doctor struct {
	failed bool
	// unloadable is why the binary with every back end cannot run here.
	unloadable error
}

func (d *doctor) ok(format string, args ...any)   { fmt.Printf("  ok    "+format+"\n", args...) }
func (d *doctor) note(format string, args ...any) { fmt.Printf("  -     "+format+"\n", args...) }

func (d *doctor) fail(format string, args ...any) {
	d.failed = true
	fmt.Printf("  FAIL  "+format+"\n", args...)
}

func doctorCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Check what is built in and what works here, and say how to mend what does not",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			env, d := settings.FromOS(), &doctor{}
			place, err := settings.Locate(env)
			if err != nil {
				return err
			}
			var fluxErr error
			if place.FluxURI != "" && built("flux") && !isFull() {
				// The checks, also those of the binary that takes over, are for the group's instance.
				place, fluxErr = placeOfGroup(env, place)
				env["FLUX_URI"] = cmp.Or(place.FluxURI, env["FLUX_URI"])
				os.Setenv("FLUX_URI", env["FLUX_URI"])
			}
			if d.unloadable = handOver(fullBinary()); d.unloadable != nil && place.FluxURI != "" {
				_ = handOver(fluxBinary())
			} else if isFull() && len(linkedTags()) <= strings.Count(fullTags, ",") {
				d.unloadable = checkLibraries(fullBinary())
			}
			fmt.Printf("dyad %s\n", settings.Version)
			d.checkSettings(env)
			d.checkFlux(place, fluxErr)
			d.checkTransports(cmd.Context(), place)
			d.checkFabric(cmd.Context(), place)
			d.checkFUSE(place)
			d.checkGPUs(cmd.Context())
			d.checkGroup(cmd.Context(), env, place)
			if d.failed {
				return exitStatus(1)
			}
			return nil
		},
	}
}

func (d *doctor) checkSettings(env settings.Env) {
	fmt.Println("Settings")
	hello, err := env.Hello()
	if err == nil {
		_, err = settings.ParseProgram(settings.FromList(hello))
	}
	if _, _, startErr := parseOptions(env); err != nil || startErr != nil {
		d.fail("%v", cmp.Or(err, startErr))
	} else {
		d.ok("every DYAD variable that is set can be read")
	}
}

func (d *doctor) checkFlux(place settings.Place, unusable error) {
	fmt.Println("Flux")
	switch {
	case place.RemoteFlux != "":
		d.note("%s is on other machines: check one of them with `flux exec -r 0 dyad doctor`", place.RemoteFlux)
	case unusable != nil:
		d.fail("%v", unusable)
	case d.unloadable != nil && !fluxLinked && built("flux"):
		d.note("built in, but not checked: see below")
	case place.FluxURI != "":
		if instance, err := inspectFlux(place.FluxURI); errors.Is(err, errNoFlux) {
			d.fail("%v", err)
		} else if err != nil {
			d.fail("%s is not reachable: %v: if that instance has ended, unset FLUX_URI", place.FluxURI, err)
		} else {
			d.ok("flux-core %s: reachable, rank %d of %d; the catalog is its KVS", fluxVersion(), instance.rank, instance.size)
		}
	case fluxLinked:
		d.note("flux-core %s is built in, but this is not inside an instance: the catalog is embedded, in %s", fluxVersion(), place.Group)
	default:
		d.note("not built in: the catalog is embedded, in %s. For Flux, install flux-core and run make again", place.Group)
	}
}

func (d *doctor) checkTransports(ctx context.Context, place settings.Place) {
	fmt.Println("Transports on this machine")
	if d.unloadable != nil {
		d.fail("%v", d.unloadable)
	}
	for _, backend := range backends(place) {
		version, devices := backend.Describe()
		config := dtl.Config{Log: zerolog.Nop(), Timeout: 3 * time.Second}
		if backend.Name == settings.Margo {
			_, config.Protocol, _ = strings.Cut(peer.DefaultMargo, ":")
		}
		ports, _ := rdma.Ports()
		if err := peer.TryOut(ctx, backend, config); err != nil && backend.Name == settings.UCX && len(ports) > 0 && os.Getenv("UCX_TLS") != "" {
			d.note("%s (%s): UCX_TLS leaves nothing that works over loopback; the devices are tried below", backend.Name, version)
		} else if err != nil {
			d.fail("%s (%s): %v: check the library's own settings and devices, or use another mode", backend.Name, version, err)
		} else {
			d.ok("%s (%s): a transfer over loopback works", backend.Name, version)
		}
		if len(devices) > 0 {
			fmt.Printf("        found %s\n", strings.Join(devices, ", "))
		}
	}
	for _, library := range []string{"ucx", "margo"} {
		if !built(library) && d.unloadable == nil {
			d.note("%s is not built in: install it where pkg-config finds it, and run make again", library)
		}
	}
}

// checkFabric moves bytes through each RDMA device, with each library that can drive it.
func (d *doctor) checkFabric(ctx context.Context, place settings.Place) {
	active, down := rdma.Ports()
	slingshot := rdma.SlingshotDevices()
	if len(active)+len(down)+len(slingshot) == 0 {
		return
	}
	fmt.Println("RDMA devices")
	for _, port := range down {
		d.note("%s is down, and is not used", port)
	}
	if len(active)+len(slingshot) == 0 {
		return
	}
	release, err := rdma.Reserve(rdma.UCXLocks)
	if err != nil {
		d.fail("%v", err)
		return
	}
	release()
	d.ok("enough memory may be locked")
	for _, device := range slingshot {
		d.tryDevice(ctx, place, peer.MargoSlingshot, device)
	}
	for _, port := range active {
		d.tryDevice(ctx, place, settings.UCX, port)
		d.tryDevice(ctx, place, peer.MargoVerbs, port)
	}
}

func (d *doctor) tryDevice(ctx context.Context, place settings.Place, mode, device string) {
	backend, err := peer.CheckBuilt(backends(place), mode)
	if err != nil {
		return
	}
	config := dtl.Config{Log: zerolog.Nop(), Timeout: 15 * time.Second, Device: device, FastOnly: true, NoSharedMemory: true}
	_, config.Protocol, _ = strings.Cut(mode, ":")
	if err := peer.TryOut(ctx, backend, config); err != nil {
		d.fail("%s over %s: %v: check the device and the library's own settings, or use another mode", mode, device, err)
	} else {
		d.ok("%s over %s: a transfer through the device works", mode, device)
	}
}

// checkFUSE gives only notes, since nothing but `dyad mount` needs it.
func (d *doctor) checkFUSE(place settings.Place) {
	fmt.Println("Mounts")
	if err := mount.Available(); err != nil {
		d.note("`dyad mount` does not work, since %v", err)
	} else {
		d.ok("this user can use FUSE, which `dyad mount` needs")
	}
	for _, n := range mountNotes(place) {
		if n.mounter() != 0 {
			d.ok("%s is mounted", n.point())
		} else {
			d.note("%s is not mounted now: `dyad start` or `dyad mount` brings it back", n.point())
		}
	}
}

// checkGPUs gives only notes: a GPU that is absent or busy harms no job that reads into host memory.
func (d *doctor) checkGPUs(ctx context.Context) {
	fmt.Println("Device buffers")
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	var working, failures strings.Builder
	check := exec.CommandContext(ctx, installed("libexec/dyad/device-check"))
	check.Env, check.Stdout, check.Stderr = withoutPreload(os.Environ()), &working, &failures
	err := check.Run()
	for line := range strings.Lines(working.String()) {
		d.ok("%s: a copy through pinned buffers works", strings.TrimSpace(line))
	}
	for line := range strings.Lines(failures.String()) {
		d.note("they do not work: %s", strings.TrimSpace(line))
	}
	if ctx.Err() != nil {
		d.note("they do not work: the CUDA driver does not answer")
	} else if err != nil && failures.Len() == 0 {
		d.note("they could not be checked: %v", err)
	}
}

func (d *doctor) checkGroup(ctx context.Context, env settings.Env, place settings.Place) {
	fmt.Println("Transfers from each node of the group")
	var probes []client.Probe
	c, err := dialIfReady(ctx, env)
	if err == nil {
		defer c.Close()
		probes, err = c.Probe(ctx)
	}
	if errors.Is(err, client.ErrNoService) {
		d.note("%v", err)
	} else if err != nil {
		d.fail("this node's service does not answer (%v): see %s, and start it again", err, place.Log())
	}
	for _, p := range probes {
		if p.Error == "" {
			d.ok("node %s over %s: %s in %s", p.Node, p.Mode, text.Bytes(peer.MaxRange), text.Seconds(p.Seconds))
		} else {
			d.fail("node %s over %s: %s: see that its service runs, that --listen names a network that both are on, and that no firewall is between",
				p.Node, p.Mode, p.Error)
		}
	}
}
