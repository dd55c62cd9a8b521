package peer

import (
	"context"
	"fmt"
	"strings"

	"dyad/dtl"
	"dyad/internal/settings"
)

// DefaultMargo is what a bare "margo" brings up.
const DefaultMargo = "margo:ofi+tcp"

// running is a mode that this node has brought up.
type running struct {
	Offer
	rails []dtl.Transport
	// devices are those that were named, one for each rail.
	devices []string
}

// CheckBuilt fails unless the mode's back end is among backends.
func CheckBuilt(backends []dtl.Backend, mode string) (dtl.Backend, error) {
	name, _, _ := strings.Cut(mode, ":")
	var built []string
	for _, backend := range backends {
		if backend.Name == name {
			return backend, nil
		}
		built = append(built, backend.Name)
	}
	remedy := "install its library and run make again"
	if name == settings.FluxRPC {
		remedy = "it needs a Flux instance, and a build with flux-core"
	}
	return dtl.Backend{}, fmt.Errorf("mode %s is not built in or not available here, only %s: %s", mode, strings.Join(built, ", "), remedy)
}

// open brings up one mode on the given devices.
func (r *Router) open(mode string, devices []string, config dtl.Config) (*running, error) {
	if mode == settings.Margo {
		mode = DefaultMargo
	}
	backend, err := CheckBuilt(r.Backends, mode)
	if err != nil {
		return nil, err
	}
	if mode == r.ControlMode && (len(devices) == 0 || mode == settings.FluxRPC) {
		return &running{Offer: Offer{Mode: mode, Rails: []string{r.control.Addr()}}, rails: []dtl.Transport{r.control}}, nil
	}
	if len(devices) == 0 || mode == settings.FluxRPC {
		devices = []string{""}
	}
	up := &running{Offer: Offer{Mode: mode, Near: config.FastOnly}, devices: devices}
	_, config.Protocol, _ = strings.Cut(mode, ":")
	for _, config.Device = range devices {
		rail, err := backend.Open(config)
		if err != nil {
			r.closeRails(up)
			return nil, fmt.Errorf("cannot start mode %s: %w", mode, err)
		}
		up.rails, up.Rails = append(up.rails, rail), append(up.Rails, rail.Addr())
	}
	return up, nil
}

func (r *Router) closeRails(up *running) {
	for _, rail := range up.rails {
		if rail != r.control {
			rail.Close()
		}
	}
}

// openNamed brings up a list. It is enough that one of them works.
func (r *Router) openNamed() error {
	var errs []error
	for _, mode := range r.Modes {
		if up, err := r.open(mode, r.Rails, r.Transport); err != nil {
			errs = append(errs, err)
		} else {
			if mode == settings.TCP {
				r.openFastTCP()
			}
			r.running = append(r.running, up)
		}
	}
	if len(r.running) == 0 {
		return errs[0]
	}
	for _, err := range errs {
		r.Transport.Log.Warn().Err(err).Msg("going on with the other modes of the list")
	}
	return nil
}

// Raise makes sure that this node runs a mode, bringing it up in auto. A library
// can take long to start, and goes on doing so if ctx ends first.
func (r *Router) Raise(ctx context.Context, mode string) error {
	if r.find(mode) != nil {
		return nil
	}
	if len(r.Modes) > 0 {
		return fmt.Errorf("mode %s was asked for, but node %s runs %s: ask for that, or start the service with -m auto", mode, r.Node, r.Modes)
	}
	if err := r.opening.Acquire(ctx, 1); err != nil {
		return err
	}
	done := make(chan error, 1)
	open := func() {
		defer r.opening.Release(1)
		done <- r.addMode(mode)
	}
	if !r.spawn(open) {
		r.opening.Release(1)
		return dtl.ErrClosed
	}
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// addMode brings up a mode and announces it. The caller holds opening.
func (r *Router) addMode(mode string) error {
	if r.find(mode) != nil {
		return nil
	}
	up, err := r.open(mode, r.Rails, r.Transport)
	if err != nil {
		return err
	}
	r.mu.Lock()
	r.running = append(r.running, up)
	r.self.Revision++
	for _, k := range r.peers {
		clear(k.routes)
	}
	r.mu.Unlock()
	r.Transport.Log.Info().Str("mode", up.Mode).Msg("brought up a mode on request")
	return r.announceChange()
}

// find returns a mode that reaches every machine.
func (r *Router) find(mode string) *running {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, up := range r.running {
		if serves(up.Mode, mode) && (!up.Near || up.Mode == MargoSlingshot || mode == MargoVerbs) {
			return up
		}
	}
	return nil
}

// Admit checks that this node can run one of the modes that a program names.
func (r *Router) Admit(ctx context.Context, modes settings.Modes) (err error) {
	for _, mode := range modes {
		if err = r.Raise(ctx, mode); err == nil {
			break
		}
	}
	return err
}

// moved announces the new address of a rail.
func (r *Router) moved() {
	r.mu.Lock()
	r.self.Revision++
	for _, up := range r.running {
		up.Rails = nil
		for _, rail := range up.rails {
			up.Rails = append(up.Rails, rail.Addr())
		}
	}
	r.mu.Unlock()
	if err := r.announceChange(); err != nil {
		r.Transport.Log.Warn().Err(err).Msg("cannot announce a rail's new address")
	}
}
