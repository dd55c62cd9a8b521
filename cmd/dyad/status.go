package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"text/tabwriter"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"dyad/catalog/embedded"
	"dyad/client"
	"dyad/internal/peer"
	"dyad/internal/settings"
)

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "status", Short: "Show the nodes, their traffic, who waits for what, and unfinished files", Args: cobra.NoArgs}
	asJSON := cmd.Flags().Bool("json", false, `print {"nodes": [...]}`)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if place, _ := settings.Locate(settings.FromOS()); place.RemoteFlux != "" {
			return runOnLeader(place.RemoteFlux)
		}
		status, err := groupStatus(cmd.Context())
		if errors.Is(err, fs.ErrNotExist) || err == nil && len(status.Nodes) == 0 {
			return errors.New("no service is running in this group: start one with `dyad start DIR`")
		} else if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(status)
		}
		return printStatus(status)
	}
	return cmd
}

func groupStatus(ctx context.Context) (status client.Status, err error) {
	env := settings.FromOS()
	place, err := settings.Locate(env)
	if err != nil {
		return status, err
	}
	var roster peer.Roster
	if place.FluxURI == "" {
		if roster, err = embedded.OpenGroup(place.Group, false); err != nil {
			return status, err
		}
	} else {
		// This rank's service is quicker to ask than libflux is to load.
		if !isFull() {
			if status, err := statusFromService(ctx, env); err == nil {
				return status, nil
			}
		}
		if place, err = followToGroup(env, place); err != nil {
			return status, err
		}
		if err := handOver(fluxBinary()); err != nil {
			return status, err
		}
		kvs, err := openFluxCatalog(place.FluxURI, zerolog.Nop())
		if err != nil {
			return status, err
		}
		defer kvs.Close()
		roster = kvs
	}
	router, err := controlRouter(ctx, place, roster)
	if err != nil {
		return status, err
	}
	defer router.Close()
	return router.Status(ctx)
}

func statusFromService(ctx context.Context, env settings.Env) (client.Status, error) {
	c, err := dialIfReady(ctx, env)
	if err != nil {
		return client.Status{}, err
	}
	defer c.Close()
	return c.Status(ctx)
}

func humanBytes(n int64) string {
	if n < 1024 {
		return fmt.Sprintf("%d B", n)
	}
	value, unit := float64(n)/1024, 0
	for ; value >= 1024; unit++ {
		value /= 1024
	}
	return fmt.Sprintf("%.1f %ciB", value, "KMGTPE"[unit])
}

func humanSeconds(seconds float64) string {
	if seconds == 0 {
		return "-"
	}
	if seconds >= 0.9995 {
		return fmt.Sprintf("%.1f s", seconds)
	}
	return fmt.Sprintf("%.3g ms", seconds*1000)
}

func printStatus(status client.Status) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NODE\tPID\tDTL\tPUBLISHED\tSERVED\tFETCHED\tORIGIN\tCACHED\tPER FETCH\tHITS\tRETRIES\tEVICTED\tDAMAGED\tWAITERS")
	for _, n := range status.Nodes {
		if !n.Reachable {
			fmt.Fprintf(table, "%s\t%d\t%s\t?\t?\t?\t?\t?\t?\t?\t?\t?\t?\t?\n", n.Name, n.PID, n.DTL)
			continue
		}
		fmt.Fprintf(table, "%s\t%d\t%s\t%d\t%s\t%s\t%s\t%s\t%s\t%d\t%d\t%d\t%d\t%d\n", n.Name, n.PID, n.DTL, n.FilesPublished,
			humanBytes(n.BytesServed), humanBytes(n.BytesFetched), humanBytes(n.BytesFromOrigin), humanBytes(n.BytesCached),
			humanSeconds(n.MeanFetchSeconds), n.Hits, n.Retries, n.Evictions, n.ChecksumFailures, n.Waiters)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	for _, n := range status.Nodes {
		if !n.Reachable {
			fmt.Printf("node %s does not answer: %s\n", n.Name, n.Error)
		}
		for _, point := range n.Mounts {
			fmt.Printf("node %s: mounted at %s\n", n.Name, point)
		}
		for _, w := range n.Waiting {
			fmt.Printf("node %s: pid %d waits for %s since %s: %s\n", n.Name, w.PID, w.Path, since(w.Since), w.Reason)
		}
		for _, u := range n.Unfinished {
			fmt.Printf("node %s: %s is unfinished since %s: %s\n", n.Name, u.Path, since(u.Since), u.Reason)
		}
		for _, a := range n.SetAside {
			fmt.Printf("node %s: %s is set aside since %s: %s\n", n.Name, a.Path, since(a.Since), a.Reason)
		}
		if more := n.Waiters - len(n.Waiting) + n.UnfinishedFiles - len(n.Unfinished) + n.SetAsideFiles - len(n.SetAside); more > 0 {
			fmt.Printf("node %s: and %d more\n", n.Name, more)
		}
	}
	return nil
}

func since(t time.Time) string {
	return fmt.Sprintf("%s (%v)", t.Local().Format(time.TimeOnly), time.Since(t).Round(time.Second))
}
