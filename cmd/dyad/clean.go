package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"dyad/catalog/embedded"
	"dyad/client"
	"dyad/internal/peer"
	"dyad/internal/settings"
	"dyad/internal/text"
)

var errNothingCleaned = errors.New("no service is running, so nothing was cleaned: run `dyad start` first")

func cleanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "clean [PATH]",
		Short: "Remove what DYAD has published or copied, on every node",
		Long: `Removes, on every node, the files and directories that DYAD has published or copied
at or below PATH, by default in the whole managed directory. Every other file stays:
also one that is being written, is unfinished, or was changed without DYAD.
What is to be kept there is first saved.`,
		Example: `  dyad clean -n                        # what would go
  dyad clean --copies                  # free space, and keep every name
  dyad clean /dev/shm/job/checkpoints`,
		Args: cobra.MaximumNArgs(1),
	}
	var options client.CleanOptions
	cmd.Flags().BoolVar(&options.Copies, "copies", false, "remove only copies, which can be fetched again")
	cmd.Flags().BoolVarP(&options.DryRun, "dry-run", "n", false, "list each node and path, and remove nothing")
	cmd.Flags().BoolVar(&options.Now, "now", false, "do not first finish what dyad keep has outstanding")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		n, err := connect(cmd.Context())
		if err != nil {
			return err
		}
		path := ""
		if len(args) > 0 {
			if path, err = n.resolveCleaned(args[0]); err != nil {
				return err
			}
		}
		listed, err := n.Clean(cmd.Context(), path, options)
		out := bufio.NewWriter(os.Stdout)
		for _, each := range listed {
			fmt.Fprintf(out, "%s\t%s\n", text.Name(each.Node), text.Name(each.Path))
		}
		return cmp.Or(out.Flush(), explain(path, err))
	}
	return cmd
}

// resolveCleaned takes a link in either directory for itself, as rm does.
func (n *node) resolveCleaned(typed string) (string, error) {
	path, err := n.absolute(typed, n.producerDir())
	if err != nil {
		return "", err
	} else if link, err := settings.FollowLinks(path, true); err == nil && n.manages(link) {
		return link, nil
	}
	return settings.RealPath(path)
}

// cleanGroup cleans every namespace of the group that `dyad stop` stops.
func cleanGroup(ctx context.Context, env settings.Env, place settings.Place, now bool) error {
	if place.FluxURI != "" {
		return cleanEveryRank(ctx, env, place, now)
	}
	// This machine need not have a service.
	group, err := embedded.OpenGroup(place.Group, false)
	if errors.Is(err, fs.ErrNotExist) {
		return errNothingCleaned
	} else if err != nil {
		return err
	}
	router, err := controlRouter(ctx, place, group)
	if err != nil {
		return err
	}
	defer router.Close()
	if cards, err := router.Members(ctx); len(cards) == 0 {
		return cmp.Or(err, errNothingCleaned)
	}
	flags := peer.SparesUnsaved
	if now {
		flags = 0
	}
	_, err = router.Clean(ctx, "", "", flags)
	return err
}

func cleanEveryRank(ctx context.Context, env settings.Env, place settings.Place, now bool) error {
	b, err := askBroker(place.FluxURI)
	if err != nil {
		return err
	} else if b.groupBroker().uri != b.uri {
		return errors.New("the files are an enclosing instance's, so nothing was cleaned: use `dyad clean PATH` for this job's")
	}
	where := []string{"FLUX_URI=" + place.FluxURI, timeoutSetting(env)}
	c, err := client.Dial(ctx, client.WithEnviron(where), client.WithoutDirectories(), client.WithStarter(startForCommand))
	if errors.Is(err, client.ErrNoService) {
		return errNothingCleaned
	} else if err != nil {
		return err
	}
	defer c.Close()
	_, err = c.Clean(ctx, "", client.CleanOptions{EveryNamespace: true, Now: now})
	return err
}
