package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"dyad/catalog/embedded"
	"dyad/internal/settings"
)

// jobKeptFor is how long the group directory of a job that has ended stays.
const jobKeptFor = 30 * 24 * time.Hour

// jobGroup names the group directory of a launch without DYAD_GROUP. It is in
// the home directory, which a cluster's nodes share.
func jobGroup(env settings.Env) (string, error) {
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("%w: set DYAD_GROUP to a directory that all nodes see", err)
	}
	host, _ := os.Hostname()
	name := cmp.Or(env["PBS_JOBID"], host)
	if id := env["SLURM_JOB_ID"]; id != "" {
		// A job that is queued again keeps its ID, but not its nodes.
		name = cmp.Or(env["SLURM_CLUSTER_NAME"], "slurm") + "-" + id + "." + cmp.Or(env["SLURM_RESTART_COUNT"], "0")
	}
	jobs := filepath.Join(home, ".dyad", "jobs")
	removeEndedJobs(jobs)
	return settings.RealPath(filepath.Join(jobs, strings.ReplaceAll(name, "/", "_")))
}

func removeEndedJobs(jobs string) {
	dirs, _ := os.ReadDir(jobs)
	for _, entry := range dirs {
		dir := filepath.Join(jobs, entry.Name())
		if info, err := os.Stat(dir + "/dyad"); err == nil && time.Since(info.ModTime()) > jobKeptFor {
			if group, err := embedded.OpenGroup(dir, false); err == nil && group.Disband() == nil {
				os.RemoveAll(dir)
			}
		}
	}
}

// linkJob leads this node's programs of the job with that ID to place's group.
// It reports whether the link is new.
func linkJob(place settings.Place, id string) (bool, error) {
	if err := cmp.Or(os.MkdirAll(place.Base(), 0o700), settings.CheckOwned(place.Base())); err != nil {
		return false, fmt.Errorf("cannot use the state directory (DYAD_STATE_DIR moves it): %w", err)
	}
	link := place.LinkOfJob(id)
	others, _ := filepath.Glob(filepath.Join(place.Base(), "job-*"))
	for _, other := range others {
		if _, err := os.Stat(other); errors.Is(err, fs.ErrNotExist) {
			os.Remove(other)
		}
	}
	if target, _ := os.Readlink(link); target == place.Group {
		return false, nil
	}
	fresh := fmt.Sprintf("%s/.link-%d", place.Base(), os.Getpid())
	os.Remove(fresh)
	if err := os.Symlink(place.Group, fresh); err != nil {
		return false, err
	}
	return true, os.Rename(fresh, link)
}
