package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"dyad/catalog"
	"dyad/catalog/embedded"
	"dyad/client"
	"dyad/dtl"
	"dyad/internal/local"
	"dyad/internal/peer"
	"dyad/internal/settings"
)

// dialOnce reports whether a service listens, without asking it anything.
func dialOnce(place settings.Place) (*net.UnixConn, error) { return local.DialSocket(place.Socket()) }

// controlRouter reaches the group's services without a service of its own.
func controlRouter(ctx context.Context, place settings.Place, roster peer.Roster) (*peer.Router, error) {
	mode := settings.TCP
	if place.FluxURI != "" {
		mode = settings.FluxRPC
	}
	return peer.NewRouter(ctx, peer.Config{Roster: roster, Backends: backends(place), ControlMode: mode, Transport: dtl.Config{Log: zerolog.Nop()}})
}

// withControlRouter lends use the controlRouter of a place's group. Under Flux the command may start over in another binary first.
func withControlRouter(ctx context.Context, env settings.Env, place settings.Place, use func(*peer.Router) error) (err error) {
	var roster peer.Roster
	if place.FluxURI == "" {
		if roster, err = embedded.OpenGroup(place.Group, false); err != nil {
			return err
		}
	} else {
		if err := handOver(fluxBinary()); err != nil {
			return err
		} else if place, err = placeOfGroup(env, place); err != nil {
			return err
		}
		kvs, err := openFluxCatalog(place.FluxURI, zerolog.Nop())
		if err != nil {
			return err
		}
		defer kvs.Close()
		roster = kvs
	}
	router, err := controlRouter(ctx, place, roster)
	if err != nil {
		return err
	}
	defer router.Close()
	return use(router)
}

// dialIfReady connects to the node's service if that answers at once, whatever
// is wrong with the other settings.
func dialIfReady(ctx context.Context, env settings.Env) (*client.Client, error) {
	var where []string
	for _, key := range []string{"FLUX_URI", "DYAD_GROUP", "DYAD_NODE", "DYAD_STATE_DIR", "SLURM_JOB_ID", "PBS_JOBID"} {
		where = append(where, key+"="+env[key])
	}
	ctx, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
	defer cancel()
	return client.Dial(ctx, client.WithEnviron(append(where, timeoutSetting(env))),
		client.WithoutDirectories(), client.WithStarter(nil), client.WithPatience(0))
}

// timeoutSetting passes DYAD_TIMEOUT on, unless the service would reject it.
func timeoutSetting(env settings.Env) string {
	timeout, _ := settings.Get(env, "DYAD_TIMEOUT", settings.Duration)
	return "DYAD_TIMEOUT=" + timeout.String()
}

// node is a client of this node's service, with the rules by which the
// commands read a path.
type node struct {
	*client.Client
	env    settings.Env
	mounts []mountNote
}

// connect uses the service's directories, unless the environment names others.
func connect(ctx context.Context) (*node, error) {
	env := settings.FromOS()
	dial := func() (*client.Client, error) {
		return client.Dial(ctx, client.WithEnviron(env.List()), client.WithStarter(startForCommand))
	}
	c, err := dial()
	if err != nil {
		return nil, err
	}
	// Only the service knows what {node} stands for.
	expanded := false
	for _, key := range []string{"DYAD_PATH_PRODUCER", "DYAD_PATH_CONSUMER", "DYAD_PATH_ORIGIN"} {
		if dir := settings.ForNode(env[key], c.Service().Node); dir != env[key] {
			env[key], expanded = dir, true
		}
	}
	if expanded {
		c.Close()
		if c, err = dial(); err != nil {
			return nil, err
		}
	}
	n := &node{Client: c, env: settings.FromList(c.Environ())}
	if place, err := settings.Locate(n.env); err == nil {
		namespace := cmp.Or(n.env["DYAD_KVS_NAMESPACE"], catalog.DefaultNamespace)
		n.mounts = slices.DeleteFunc(mountNotes(place), func(m mountNote) bool { return m.Namespace != namespace })
	}
	return n, nil
}

// startForCommand gives the service none of the command's directories, and no mode.
func startForCommand(_ context.Context, joinOnly bool) error {
	env := settings.FromOS()
	for _, key := range []string{"DYAD_PATH_PRODUCER", "DYAD_PATH_CONSUMER", "DYAD_DTL_MODE"} {
		delete(env, key)
	}
	return startOnDemand(env, joinOnly)
}

// absolute expands a path as typed. home is the directory of relative paths
// under DYAD_PATH_RELATIVE.
func (n *node) absolute(path, home string) (string, error) {
	if path == "" {
		return "", errors.New("a path is empty")
	}
	path = settings.ForNode(path, n.Service().Node)
	if relative, _ := settings.Get(n.env, "DYAD_PATH_RELATIVE", settings.Switch); relative && !filepath.IsAbs(path) && home != "" {
		path = home + "/" + path
	}
	path, err := settings.Absolute(path)
	return n.behindMount(path), err
}

// behindMount returns the managed path that one in a mount stands for, and any other as it is.
func (n *node) behindMount(path string) string {
	for _, m := range n.mounts {
		if name, inside := settings.Below(m.point(), path); inside {
			// ".." may lead out of the mount.
			if name == "" || filepath.IsLocal(name) {
				return strings.TrimSuffix(m.dir()+"/"+name, "/")
			}
		}
	}
	return path
}

// resolve also makes the path real. Without follow, a link inside home means
// itself, but a link from outside still stands for its target.
func (n *node) resolve(path, home string, follow bool) (string, error) {
	path, err := n.absolute(path, home)
	if err != nil {
		return "", err
	}
	if link, err := settings.FollowLinks(path, true); err == nil && !follow {
		if _, inside := settings.Below(home, filepath.Dir(link)); inside {
			return link, nil
		}
	}
	path, err = settings.RealPath(path)
	return n.behindMount(path), err
}

func (n *node) producerDir() string { return cmp.Or(n.Producer(), n.Consumer()) }
func (n *node) consumerDir() string { return cmp.Or(n.Consumer(), n.Producer()) }

func (n *node) manages(path string) bool {
	_, produced := settings.Below(n.Producer(), path)
	_, consumed := settings.Below(n.Consumer(), path)
	return produced || consumed
}

// explain turns the client's error about path into the line that a command
// prints: the service's own, or else the path and the cause.
func explain(path string, err error) error {
	var about *fs.PathError
	if !errors.As(err, &about) || about.Path != path {
		return err
	}
	var failure *client.ServiceError
	if errors.As(err, &failure) && failure.Text != "" || errors.Is(err, client.ErrNoService) {
		return about.Err
	}
	if resolved, err := settings.FollowLinks(path, true); err == nil {
		path = resolved
	}
	return fmt.Errorf("%s: %w", path, about.Err)
}
