package main

import (
	"context"
	"errors"
	"io/fs"

	"github.com/spf13/cobra"

	"dyad/catalog"
	"dyad/catalog/embedded"
	"dyad/client"
	"dyad/internal/local"
	"dyad/internal/settings"
)

func mountCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "mount [-u] MOUNTPOINT",
		Short: "Show the group's directory through FUSE, on every node",
		Long: `Every program works in a mount, with no preload, and a read moves only the blocks that
it touches. The rules are those of --posix. MOUNTPOINT is an empty directory outside
the managed one, and is made if need be; {node} in it stands for each node's name.`,
		Example: `  dyad start --posix /dev/shm/job
  dyad mount /tmp/job
  rclone copy /tmp/job/results remote:results
  dyad mount -u /tmp/job`,
		Args: cobra.MaximumNArgs(1),
	}
	undo := cmd.Flags().BoolP("unmount", "u", false, "unmount on every node; without MOUNTPOINT, every mount")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		point := ""
		if len(args) == 0 && !*undo || len(args) > 0 && args[0] == "" {
			return pointToHelp(cmd, errors.New("name the directory to mount at"))
		} else if len(args) > 0 {
			if point, err = settings.Absolute(args[0]); err != nil {
				return err
			}
		}
		failures, err := mountOnGroup(cmd.Context(), point, *undo)
		if err != nil {
			return err
		}
		outcomes := make([]outcome, len(failures))
		for i, f := range failures {
			outcomes[i] = outcome{Node: f.Node, Error: f.Error}
		}
		return report(outcomes, nil)
	}
	return cmd
}

func mountOnGroup(ctx context.Context, point string, undo bool) ([]local.NodeFailure, error) {
	env := settings.FromOS()
	place, err := settings.Locate(env)
	if err != nil {
		return nil, err
	}
	namespace, err := settings.Get(env, "DYAD_KVS_NAMESPACE", settings.Namespace)
	if namespace == "" {
		namespace = catalog.DefaultNamespace
	}
	switch {
	case err != nil:
		return nil, err
	case place.RemoteFlux != "":
		return nil, runOnLeader(place.RemoteFlux)
	case place.FluxURI != "":
		return mountThroughService(ctx, env, point, undo)
	}
	// This machine need not have a service.
	group, err := embedded.OpenGroup(place.Group, false)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, client.ErrNoService
	} else if err != nil {
		return nil, err
	}
	router, err := controlRouter(ctx, place, group)
	if err != nil {
		return nil, err
	}
	defer router.Close()
	return router.Mount(ctx, point, namespace, undo)
}

func mountThroughService(ctx context.Context, env settings.Env, point string, undo bool) (failures []local.NodeFailure, err error) {
	c, err := client.Dial(ctx, client.WithEnviron(env.List()), client.WithoutDirectories(), client.WithStarter(startForCommand))
	if err != nil {
		return nil, err
	}
	defer c.Close()
	if undo {
		err = c.Unmount(ctx, point)
	} else {
		err = c.Mount(ctx, point)
	}
	if failed, ok := errors.AsType[client.MountError](err); ok {
		return failed, nil
	}
	return nil, err
}
