package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"dyad/catalog/embedded"
	"dyad/internal/local"
	"dyad/internal/mirror"
	"dyad/internal/peer"
	"dyad/internal/proc"
	"dyad/internal/settings"
)

const stopTime = closeTime + time.Second

func stopCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "stop",
		Short: "Stop the services of the whole group",
		Long: `Finishes what "dyad keep" has outstanding, and stops nothing if that fails. Then it stops the
services, unmounts, and ends every wait with an error. Without --clean, files stay, and
a later start finds those that were published.`,
		Args: cobra.NoArgs,
	}
	here := cmd.Flags().Bool("here", false, "stop this node only")
	clean := cmd.Flags().Bool("clean", false, "first remove what was published or copied, in every namespace")
	now := cmd.Flags().Bool("now", false, "do not first finish what dyad keep has outstanding")
	ofGroup := cmd.Flags().Bool("of-group", false, "with --here: the other nodes are stopping too")
	_ = cmd.Flags().MarkHidden("of-group")
	cmd.Flags().BoolP("debug", "d", false, "has no effect")
	_ = cmd.Flags().MarkHidden("debug")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		env := settings.FromOS()
		place, err := settings.Locate(env)
		switch {
		case err != nil:
			return err
		case *clean && *here:
			return pointToHelp(cmd, errors.New("--clean is for the whole group, and so does not go with --here"))
		case (*clean || !*now && !*here) && place.RemoteFlux != "":
			return runOnLeader(place.RemoteFlux)
		}
		keeping := finish{env: env, place: place, here: *here}
		if !*now && !*ofGroup {
			if err := keeping.run(cmd.Context()); err != nil {
				return err
			}
		}
		if *clean {
			// A job that ends must leave no service behind, whatever it leaves on disk.
			err = cleanGroup(cmd.Context(), env, place, *now)
		}
		if keeping.endsGroup {
			err = errors.Join(err, keeping.endRules(cmd.Context()))
		}
		stopErr := stop(cmd.Context(), env, place, *here)
		if !place.Borrowed() {
			// A service that had died has left its mounts.
			endMounts(place, !*here || *ofGroup)
		}
		if err != nil && stopErr != nil {
			warn("%v", err)
		}
		return cmp.Or(stopErr, err)
	}
	return cmd
}

func stop(ctx context.Context, env settings.Env, place settings.Place, here bool) error {
	switch {
	case place.FluxURI+place.RemoteFlux != "" && !here:
		return stopEveryRank(cmp.Or(place.FluxURI, place.RemoteFlux))
	case place.FluxURI != "":
		return unloadModule(place)
	case here:
		return stopHere(place)
	}
	// The link that led here goes while the services stop.
	env["DYAD_GROUP"] = place.Group
	err := stopGroup(ctx, env, place)
	endLaunches(place, err == nil)
	return err
}

// stopHere ends a service on this machine, by force if it is stuck, and
// clears away the socket of one that died so that programs do not wait for it.
func stopHere(place settings.Place) error {
	if err := stopOrphans(place); err != nil {
		return err
	}
	if _, err := os.Stat(place.StateDir); err != nil {
		return nil
	}
	if conn, err := dialOnce(place); err == nil {
		pid, err := local.SameUser(conn)
		conn.Close()
		if err != nil || pid <= 0 {
			return fmt.Errorf("cannot stop the service behind %s from here", place.Socket())
		}
		terminate(pid)
	}
	if !within(stopTime, func() bool {
		lock, err := tryLock(place)
		if lock != nil {
			os.Remove(place.Socket())
			lock.Close()
		}
		return lock != nil || err != nil
	}) {
		return fmt.Errorf("the service of node %s does not stop: see %s", place.Node, place.Log())
	}
	return nil
}

// terminate asks a service to stop, and kills it if it does not.
func terminate(pid int) {
	_ = syscall.Kill(pid, syscall.SIGTERM)
	_ = syscall.Kill(pid, syscall.SIGCONT)
	if !within(stopTime, func() bool { return proc.Dying(pid) }) {
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
}

// within polls until done reports true, and reports false after limit.
func within(limit time.Duration, done func() bool) bool {
	for began := time.Now(); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Since(began) > limit {
			return false
		}
	}
	return true
}

func stopGroup(ctx context.Context, env settings.Env, place settings.Place) error {
	group, err := embedded.OpenGroup(place.Group, false)
	if errors.Is(err, fs.ErrNotExist) {
		return stopHere(place)
	} else if err != nil {
		return errors.Join(stopHere(place), err)
	}
	router, err := controlRouter(ctx, place, group)
	if err != nil {
		return err
	}
	defer router.Close()
	cards, _ := router.Members(ctx)
	silent, err := router.StopOthers(ctx)
	errs := []error{err, stopHere(place)}
	for _, node := range peer.Sorted(cards) {
		env := maps.Clone(env)
		env["DYAD_NODE"] = node
		if other, err := settings.Locate(env); err == nil && router.IsNear(cards[node]) {
			errs = append(errs, stopHere(other))
			endMounts(other, true)
			if _, err := os.Stat(other.StateDir); err == nil {
				silent[node] = syscall.ECONNREFUSED
			}
		}
		// Nothing listens where a dead node's service was.
		if why := silent[node]; errors.Is(why, syscall.ECONNREFUSED) {
			errs = append(errs, group.Announce(ctx, node, nil))
		} else if !within(stopTime, func() bool { _, err := group.Member(ctx, node); return err != nil }) {
			errs = append(errs, fmt.Errorf("node %s did not stop (%w): run `dyad stop --here` there, if it is still up", node, cmp.Or(why, errors.New("it hangs"))))
		}
	}
	if err := cmp.Or(errs...); err != nil {
		return err
	}
	within(stopTime, func() bool { err = group.Adjourn(mirror.StopBatch()); return !errors.Is(err, embedded.ErrHeld) })
	return err
}
