package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"dyad/internal/settings"
)

// firstSpecialStep is the lowest number of Slurm's own steps, such as a batch
// script and the shell of salloc, which last as long as the job.
const firstSpecialStep = 0xfffffff0

// allocationSize counts the nodes of this Slurm or PBS job. Outside one it is 0.
func allocationSize(env settings.Env) int {
	if env["SLURM_JOB_ID"] != "" {
		size, _ := strconv.Atoi(cmp.Or(env["SLURM_JOB_NUM_NODES"], env["SLURM_NNODES"], "1"))
		return size
	}
	return len(allocationHosts(env))
}

func allocationHosts(env settings.Env) []string {
	var list []byte
	if env["SLURM_JOB_ID"] != "" {
		list, _ = exec.Command("scontrol", "show", "hostnames").Output()
	} else if env["PBS_JOBID"] != "" {
		list, _ = os.ReadFile(env["PBS_NODEFILE"])
	}
	return slices.Compact(slices.Sorted(strings.FieldsSeq(string(list))))
}

// schedulerLauncher returns the command that runs a program on each of the job's nodes.
func schedulerLauncher(env settings.Env) (string, error) {
	switch size := allocationSize(env); {
	case size == 0:
		return "", errors.New("--all needs a job of Slurm, PBS or Flux, and this is outside one: give --launcher COMMAND, or leave --all out")
	case env["SLURM_JOB_ID"] == "":
		return "pbsdsh --", nil
	default:
		// The step reserves nothing, so that the job's own steps can have it all,
		// and it outlives a node that fails.
		return fmt.Sprintf("srun --job-name=dyad --nodes=%d --ntasks=%[1]d --ntasks-per-node=1 --overlap --whole --mem=0 --gres=none "+
			"--cpu-bind=none --mpi=none --input=none --export=ALL --kill-on-bad-exit=0 --no-kill --wait=0", size), nil
	}
}

// taskCount is the number of tasks that a launcher has started, if it says.
func taskCount(env settings.Env) int {
	count, _ := strconv.Atoi(cmp.Or(env["OMPI_COMM_WORLD_SIZE"], env["PMI_SIZE"], env["SLURM_STEP_NUM_TASKS"]))
	return count
}

// warnOfScheduler warns, once for all the tasks of a scheduler's step, if this
// `dyad start` is unlikely to do what its user means.
func warnOfScheduler(env settings.Env, place settings.Place, foreground bool) {
	step, err := strconv.ParseUint(env["SLURM_STEP_ID"], 10, 32)
	inStep := err == nil && step < firstSpecialStep
	if inStep && cmp.Or(env["SLURM_PROCID"], "0") != "0" {
		return
	}
	if inStep && !foreground {
		warn("node %s: Slurm kills this service when step %d ends: run `dyad start --all` in the batch script, without srun", place.Node, step)
	}
	if size := allocationSize(env); place.Private && size > 1 {
		warn("node %s: this starts a group of one node, though the job has %d: run `dyad start --all`, or set DYAD_GROUP", place.Node, size)
	}
}
