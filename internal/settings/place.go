package settings

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// Place says which group and node a process belongs to.
type Place struct {
	// FluxURI is the local broker's, inside Flux.
	FluxURI string
	// Group is the group directory, outside Flux.
	Group string
	// Private says that the group is the default one, of this machine alone.
	Private bool
	// JobLink is the link that led to Group, if `dyad start --all` left one.
	JobLink string
	// RemoteFlux is the URI of an instance whose brokers are on other machines,
	// unless this machine has a group to use instead.
	RemoteFlux string
	// Node is empty inside Flux, unless DYAD_NODE overrides the rank.
	Node string
	// StateDir holds the service's socket, ledger and log.
	StateDir string

	base string
}

// Locate finds the Place as docs/socket-protocol.md says. It creates nothing.
func Locate(env Env) (Place, error) {
	p := Place{Node: env["DYAD_NODE"]}
	if len(p.Node) > 100 || strings.HasPrefix(p.Node, ".") ||
		strings.ContainsFunc(p.Node, func(r rune) bool { return r == '/' || r < ' ' }) {
		return p, fmt.Errorf("DYAD_NODE: %q is not a name of up to 100 bytes, without a slash or a leading dot", p.Node)
	}
	if socket, ok := strings.CutPrefix(env["FLUX_URI"], "local://"); ok {
		p.FluxURI, p.StateDir = env["FLUX_URI"], socket+".dyad"
		return p, nil
	}
	var err error
	if p.Node == "" {
		if p.Node, err = os.Hostname(); err != nil {
			return p, err
		}
	}
	if p.base, err = stateBase(cmp.Or(env["DYAD_STATE_DIR"], fmt.Sprintf("/tmp/dyad-%d", os.Getuid()))); err != nil {
		return p, fmt.Errorf("DYAD_STATE_DIR: %w", err)
	}
	if link := p.LinkOfJob(env.JobID()); env["DYAD_GROUP"] == "" && exists(link) {
		p.JobLink = link
	}
	named := cmp.Or(env["DYAD_GROUP"], p.JobLink)
	p.Private = named == ""
	if p.Group, err = RealPath(cmp.Or(named, p.base+"/group")); err != nil {
		return p, fmt.Errorf("DYAD_GROUP: %w", err)
	}
	hash := fnv.New64a()
	hash.Write([]byte(p.Group))
	p.StateDir = fmt.Sprintf("%s/%016x-%s", p.base, hash.Sum64(), p.Node)
	if uri := env["FLUX_URI"]; uri != "" && p.Private && !exists(p.Socket()) {
		p.RemoteFlux = uri
	}
	return p, nil
}

// stateBase keeps the links in dir where it can, so that Prepare sees who owns
// them. Those before a ".." must be followed, as the kernel and the C stub do.
func stateBase(dir string) (string, error) {
	if slices.Contains(strings.Split(dir, "/"), "..") {
		return RealPath(dir)
	}
	return filepath.Abs(dir)
}

func exists(path string) bool { return syscall.Access(path, syscall.F_OK) == nil }

// JobID names the allocation of Slurm or PBS that a process is in, if any.
func (e Env) JobID() string { return cmp.Or(e["SLURM_JOB_ID"], e["PBS_JOBID"]) }

// Base is the directory of all this machine's state directories, outside Flux.
func (p Place) Base() string { return p.base }

// LinkOfJob is where a link leads a job's programs to its group directory.
func (p Place) LinkOfJob(id string) string {
	if id == "" {
		return p.base + "/job"
	}
	return p.base + "/job-" + id
}

// Borrowed reports whether StateDir is a link to that of another Flux broker.
func (p Place) Borrowed() bool {
	_, err := os.Readlink(p.StateDir)
	return p.FluxURI != "" && err == nil
}

// Socket is the path of the service's socket.
func (p Place) Socket() string { return p.StateDir + "/socket" }

// Log is the path of the service's log.
func (p Place) Log() string { return p.StateDir + "/log" }

// Prepare creates the state directory, and refuses one that others control.
func (p Place) Prepare() error {
	if p.Borrowed() {
		os.Remove(p.StateDir)
	}
	if err := os.MkdirAll(p.StateDir, 0o700); err != nil {
		return fmt.Errorf("cannot make the service's state directory (DYAD_STATE_DIR moves it): %w", err)
	}
	if p.base != "" {
		if err := CheckOwned(p.base); err != nil {
			return err
		}
	}
	return CheckOwned(p.StateDir)
}

// CheckOwned fails if another user could replace what is in dir.
func CheckOwned(dir string) error {
	for _, stat := range []func(string, *syscall.Stat_t) error{syscall.Lstat, syscall.Stat} {
		var st syscall.Stat_t
		if err := stat(dir, &st); err != nil {
			return fmt.Errorf("%s: %w", dir, err)
		}
		open := st.Mode&syscall.S_IFMT == syscall.S_IFDIR && st.Mode&0o002 != 0 && st.Mode&syscall.S_ISVTX == 0
		if open || int(st.Uid) != os.Getuid() && st.Uid != 0 {
			return fmt.Errorf("%s belongs to another user or is open to all: use a directory of your own", dir)
		}
	}
	return nil
}
