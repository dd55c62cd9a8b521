package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"dyad/internal/settings"
)

// Complete checks a user's options, and fills in what this machine decides:
// Prefix, Ranks and, if there are none, Catalogs.
func (o *Options) Complete(ctx context.Context) (err error) {
	if slices.Min(append([]int{o.Consumers, o.Pairs, o.Repeat}, o.Readers...)) < 1 || o.Count < 0 || o.Timeout <= 0 {
		return errors.New("--readers, --consumers, --pairs, --count, --repeat and --timeout must be above zero")
	}
	if o.Nodes < 2 || o.Nodes%2 != 0 {
		return errors.New("--nodes must be even, and at least 2")
	}
	if _, err := o.selectRows(); err != nil {
		return err
	}
	for _, modes := range [][]string{o.Modes, o.PeerModes} {
		for i, text := range modes {
			mode, err := settings.ParseModes(text, "")
			if err != nil {
				return err
			}
			modes[i] = mode.String()
		}
	}
	if o.Dir, err = filepath.Abs(o.Dir); err == nil {
		_, err = os.Stat(o.Dir)
	}
	if err != nil {
		return fmt.Errorf("--dir: %w", err)
	}
	for i := range o.Peers {
		if o.Peers[i], err = filepath.Abs(o.Peers[i]); err == nil {
			err = needFlux(o.Peers[i])
		}
		if err != nil {
			return fmt.Errorf("--peer: %w", err)
		}
	}
	if o.Prefix, err = findPrefix(); err != nil {
		return err
	}
	if strings.HasPrefix(os.Getenv("FLUX_URI"), "local://") {
		size, err := job{args: []string{"flux", "getattr", "size"}, timeout: o.Timeout}.run(ctx)
		if err != nil {
			return err
		}
		// One rank cannot hold two nodes, so that counts as this machine.
		if ranks, _ := strconv.Atoi(size); ranks > 1 {
			o.Ranks = ranks
		}
	}
	return o.completeCatalogs()
}

func (o *Options) completeCatalogs() (err error) {
	if len(o.Catalogs) == 0 {
		if o.Ranks == 0 {
			o.Catalogs = append(o.Catalogs, Embedded)
		}
		if o.Ranks > 0 || needFlux(o.Prefix) == nil {
			o.Catalogs = append(o.Catalogs, Flux)
		}
	}
	for i := range o.Catalogs {
		if o.Catalogs[i], err = settings.OneOf(Embedded, Flux)(o.Catalogs[i]); err == nil && o.Catalogs[i] == Flux {
			err = needFlux(o.Prefix)
		}
		if err != nil {
			return fmt.Errorf("--catalogs: %w", err)
		}
	}
	return nil
}

// needFlux fails unless the DYAD under prefix can run in Flux here.
func needFlux(prefix string) error {
	_, err := os.Stat(filepath.Join(prefix, "lib/dyad.so"))
	if err == nil {
		_, err = exec.LookPath("flux")
	}
	return err
}

// findPrefix returns the tree that holds the running program.
func findPrefix() (string, error) {
	program, err := os.Executable()
	if err != nil {
		return "", err
	}
	for dir := filepath.Dir(program); dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "libexec/dyad/bench-files")); err == nil {
			return dir, nil
		}
	}
	return "", fmt.Errorf("no libexec/dyad/bench-files lies above %s: build or install the whole tree", program)
}
