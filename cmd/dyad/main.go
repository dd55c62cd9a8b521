// Command dyad starts, stops and talks to DYAD's services. It is built as
// bin/dyad without any C library, so that it starts at once, and as
// libexec/dyad/dyad-full with every back end. The first hands over to the
// second when it needs to, or to dyad-flux, which needs only flux-core.
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"dyad/internal/settings"
)

// exitStatus ends the command with a status, and nothing more to say.
type exitStatus int

func (e exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

func main() {
	err := rootCommand().Execute()
	status := exitStatus(1)
	if err == nil {
		return
	} else if !errors.As(err, &status) {
		warn("%v", err)
	}
	os.Exit(int(status))
}

func warn(format string, args ...any) { fmt.Fprintf(os.Stderr, "dyad: "+format+"\n", args...) }

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "dyad",
		Short: "Move files between the local storage of a job's nodes, as programs open them",
		Long: `A producer writes a file on its node's local storage. A consumer on another node
opens the same name, waits until it exists, and gets it over the network.`,
		Example: `  dyad start /dev/shm/job
  dyad run -- ./analysis /dev/shm/job/frame.dat     # on one node
  dyad run -- ./simulation /dev/shm/job/frame.dat   # on another
  dyad stop`,
		Version:       settings.Version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetVersionTemplate("dyad {{.Version}}\n")
	root.AddCommand(startCommand(), stopCommand(), runCommand(), publishCommand(), fetchCommand(), catCommand(),
		lsCommand(), sealCommand(), mountCommand(), keepCommand(), cleanCommand(), statusCommand(), whyCommand(), traceCommand(),
		doctorCommand(), versionCommand(), benchCommand(),
		serveCommand(), stepCommand(), witnessCommand(), mounterCommand(), manualCommand())
	explainMisuse(root)
	return root
}
