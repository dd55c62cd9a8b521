package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"dyad/client"
	"dyad/internal/peer"
	"dyad/internal/settings"
	"dyad/internal/text"
)

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "status", Short: "Show the nodes, their traffic, who writes and who waits for what, and what is unfinished or not yet kept", Args: cobra.NoArgs}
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
	// This rank's service is quicker to ask than libflux is to load.
	if place.FluxURI != "" && !isFull() {
		if status, err := statusFromService(ctx, env); err == nil {
			return status, nil
		}
	}
	err = withControlRouter(ctx, env, place, func(router *peer.Router) (err error) {
		status, err = router.Status(ctx)
		return err
	})
	return status, err
}

func statusFromService(ctx context.Context, env settings.Env) (client.Status, error) {
	c, err := dialIfReady(ctx, env)
	if err != nil {
		return client.Status{}, err
	}
	defer c.Close()
	return c.Status(ctx)
}

func printStatus(status client.Status) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NODE\tPID\tDTL\tPUBLISHED\tSERVED\tFETCHED\tORIGIN\tCACHED\tPER FETCH\tHITS\tRETRIES\tEVICTED\tDAMAGED\tWAITERS\tMISSES")
	for _, n := range status.Nodes {
		if !n.Reachable {
			fmt.Fprintf(table, "%s\t%d\t%s%s\n", text.Name(n.Name), n.PID, n.DTL, strings.Repeat("\t?", 12))
			continue
		}
		fmt.Fprintf(table, "%s\t%d\t%s\t%d\t%s\t%s\t%s\t%s\t%s\t%d\t%d\t%d\t%d\t%d\t%d\n", text.Name(n.Name), n.PID, n.DTL, n.FilesPublished,
			text.Bytes(n.BytesServed), text.Bytes(n.BytesFetched), text.Bytes(n.BytesFromOrigin), text.Bytes(n.BytesCached),
			text.Seconds(n.MeanFetchSeconds), n.Hits, n.Retries, n.Evictions, n.ChecksumFailures, n.Waiters, n.Misses)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	for _, n := range status.Nodes {
		printDetails(n)
	}
	return nil
}

func printDetails(n client.NodeStatus) {
	say := func(format string, args ...any) {
		fmt.Printf("node %s%s\n", text.Name(n.Name), fmt.Sprintf(format, args...))
	}
	if !n.Reachable {
		say(" does not answer: %s", n.Error)
	}
	for _, point := range n.Mounts {
		say(": mounted at %s", text.Name(point))
	}
	for _, w := range n.Writing {
		say(": pid %d writes %s since %s%s", w.PID, text.Name(w.Path), since(w.Since), commandOf(w))
	}
	for _, w := range n.Waiting {
		say(": pid %d waits for %s since %s%s: %s", w.PID, text.Name(w.Path), since(w.Since), commandOf(w), text.Name(w.Reason))
	}
	for _, u := range n.Unfinished {
		say(": %s is unfinished since %s: %s", text.Name(u.Path), since(u.Since), text.Name(u.Reason))
	}
	for _, a := range n.SetAside {
		say(": %s is set aside since %s: %s", text.Name(a.Path), since(a.Since), text.Name(a.Reason))
	}
	if more := n.Writers - len(n.Writing) + n.Waiters - len(n.Waiting) + n.UnfinishedFiles - len(n.Unfinished) + n.SetAsideFiles - len(n.SetAside); more > 0 {
		say(": and %d more", more)
	}
	if n.BytesInReplicas > 0 {
		say(": holds %s of replicas", text.Bytes(n.BytesInReplicas))
	}
	for _, r := range n.Keeps {
		if r.Files > 0 {
			say(": has %s outstanding to keep %s %s", outstanding(r), nameOfRule(r), howKept(r))
			printFailures(r)
		}
	}
}

func commandOf(p client.Pending) string {
	if p.Command == "" {
		return ""
	}
	return " [" + p.Command + "]"
}

func since(t time.Time) string {
	return fmt.Sprintf("%s (%v)", text.Clock(t), time.Since(t).Round(time.Second))
}
