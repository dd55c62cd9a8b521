package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"dyad/catalog"
	"dyad/client"
	"dyad/internal/text"
)

type keepFlags struct {
	client.KeepOptions
	wait, cancel, asJSON bool
}

func keepCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "keep [PATH [DEST]]",
		Short: "Save results to the parallel file system, or replicate them, as they are published",
		Long: `From now on, each node copies what it publishes at or below PATH into the directory
DEST, in the background. Files appear there whole, checked and flushed. With --replicas,
other nodes hold copies. Either way, a file can still be read when its node is lost.
Without arguments, this lists the rules and what is outstanding.
` + "`dyad stop` and `dyad clean` first finish that.",
		Example: `  dyad keep /dev/shm/job/results /lustre/me/run7
  dyad keep --replicas 1 /dev/shm/job/checkpoints
  dyad keep --wait                          # until all has arrived
  dyad keep --cancel /dev/shm/job/results`,
		Args: cobra.MaximumNArgs(2),
	}
	var flags keepFlags
	cmd.Flags().IntVar(&flags.Replicas, "replicas", 0, "keep `N` further copies on other nodes")
	cmd.Flags().BoolVar(&flags.Delete, "delete", false, "have renames and removals follow in DEST")
	cmd.Flags().BoolVarP(&flags.wait, "wait", "w", false, "return when all that is published has arrived, or name what has not")
	cmd.Flags().BoolVar(&flags.cancel, "cancel", false, "end the rules for PATH")
	cmd.Flags().BoolVar(&flags.asJSON, "json", false, `list as {"rules": [...]}`)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := flags.check(args, cmd.Flags().Changed("replicas")); err != nil {
			return pointToHelp(cmd, err)
		}
		n, err := connect(cmd.Context())
		if err != nil {
			return err
		} else if len(args) == 0 && !flags.wait {
			return n.listRules(cmd.Context(), flags.asJSON)
		}
		path := ""
		if len(args) > 0 {
			if path, err = n.resolve(args[0], n.producerDir(), true); err != nil {
				return err
			}
		}
		if len(args) > 1 {
			flags.Dest = args[1]
		}
		return n.keep(cmd.Context(), path, flags)
	}
	return cmd
}

func (f keepFlags) check(args []string, hasReplicas bool) error {
	makesRule := len(args) == 2 || hasReplicas
	switch {
	case hasReplicas && f.Replicas < 1:
		return errors.New("--replicas takes a number from 1 on")
	case len(args) == 2 && args[1] == "":
		return errors.New("the destination is empty")
	case f.cancel && (len(args) != 1 || makesRule || f.wait || f.Delete):
		return errors.New("--cancel takes one PATH, and nothing else")
	case f.Delete && len(args) < 2:
		return errors.New("--delete needs a PATH and a DEST")
	case hasReplicas && len(args) == 0:
		return errors.New("--replicas needs a PATH")
	case len(args) == 1 && !makesRule && !f.wait && !f.cancel:
		return errors.New("say where to keep it: give a DEST, or --replicas")
	case f.asJSON && (len(args) > 0 || f.wait):
		return errors.New("--json is for the list of rules, and takes nothing else")
	}
	return nil
}

func (n *node) keep(ctx context.Context, path string, flags keepFlags) (err error) {
	if flags.cancel {
		err = n.CancelKeep(ctx, path)
	} else if flags.KeepOptions != (client.KeepOptions{}) {
		err = n.Keep(ctx, path, flags.KeepOptions)
	}
	if err != nil || !flags.wait {
		return explain(path, err)
	}
	return withProgress(ctx, "keeping", path, n.AwaitKept)
}

func (n *node) listRules(ctx context.Context, asJSON bool) error {
	kept, err := n.Kept(ctx)
	if err != nil {
		return err
	} else if asJSON {
		return printJSON(kept)
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	if len(kept.Rules) > 0 {
		fmt.Fprintln(table, "PATH\tKEPT\tOUTSTANDING\tFAILED")
	}
	for _, r := range kept.Rules {
		path := text.Name(filepath.Join(n.producerDir(), string(r.Name)))
		if r.Namespace != cmp.Or(n.env["DYAD_KVS_NAMESPACE"], catalog.DefaultNamespace) {
			path = nameOfRule(r)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%d\n", path, howKept(r), outstanding(r), r.Failed)
	}
	err = table.Flush()
	for _, r := range kept.Rules {
		printFailures(r)
	}
	for _, node := range kept.Silent {
		fmt.Printf("node %s does not answer, and its share is not counted\n", text.Name(node))
	}
	return err
}

func nameOfRule(r client.Rule) string {
	name := cmp.Or(r.Name.String(), "the whole directory")
	if r.Namespace != catalog.DefaultNamespace {
		name += " (namespace " + text.Name(r.Namespace) + ")"
	}
	return name
}

func howKept(r client.Rule) string {
	if r.Replicas > 0 {
		return "as " + text.Count(r.Replicas, "replica")
	} else if r.Delete {
		return "in " + r.Dest.String() + ", with --delete"
	}
	return "in " + r.Dest.String()
}

func outstanding(r client.Rule) string {
	return text.Count(r.Files, "file") + ", " + text.Bytes(r.Bytes)
}

func printFailures(r client.Rule) {
	for _, f := range r.Failures {
		fmt.Printf("node %s has not kept %s, and tries again: %s\n", text.Name(f.Node), f.Name, text.Name(f.Reason))
	}
}
