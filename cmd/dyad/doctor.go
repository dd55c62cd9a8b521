package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"dyad/dtl"
	"dyad/internal/local"
	"dyad/internal/peer"
	"dyad/internal/settings"
)

// doctor prints findings, and remembers whether any was a failure.
type doctor struct{ failed bool }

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
			if err := handOver(); err != nil {
				return err
			}
			env, d := settings.FromOS(), &doctor{}
			place, err := settings.Locate(env)
			if err != nil {
				return err
			}
			fmt.Printf("dyad %s\n", settings.Version)
			d.checkSettings(env)
			d.checkFlux(place)
			d.checkTransports(cmd.Context(), place)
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

func (d *doctor) checkFlux(place settings.Place) {
	fmt.Println("Flux")
	switch {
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
	for _, backend := range backends(place) {
		version, devices := backend.Describe()
		config := dtl.Config{Log: zerolog.Nop(), Timeout: 3 * time.Second}
		if backend.Name == settings.Margo {
			_, config.Protocol, _ = strings.Cut(peer.DefaultMargo, ":")
		}
		if err := peer.TryOut(ctx, backend, config); err != nil {
			d.fail("%s (%s): %v: check the library's own settings and devices, or use another mode", backend.Name, version, err)
		} else {
			d.ok("%s (%s): a transfer over loopback works", backend.Name, version)
		}
		if len(devices) > 0 {
			fmt.Printf("        found %s\n", strings.Join(devices, ", "))
		}
	}
	for _, library := range []string{"ucx", "margo"} {
		if !built(library) {
			d.note("%s is not built in: install it where pkg-config finds it, and run make again", library)
		}
	}
}

func (d *doctor) checkGroup(ctx context.Context, env settings.Env, place settings.Place) {
	fmt.Println("Transfers from each node of the group")
	var probes []local.Probe
	if err := askJSON(ctx, env, local.OpProbe, &probes); errors.Is(err, local.ErrNoService) {
		d.note("%v", err)
	} else if err != nil {
		d.fail("this node's service does not answer (%v): see %s, and start it again", err, place.Log())
	}
	for _, p := range probes {
		if p.Error == "" {
			d.ok("node %s over %s: %s in %s", p.Node, p.Mode, humanBytes(peer.MaxRange), humanSeconds(p.Seconds))
		} else {
			d.fail("node %s over %s: %s: see that its service runs, that --listen names a network that both are on, and that no firewall is between",
				p.Node, p.Mode, p.Error)
		}
	}
}
