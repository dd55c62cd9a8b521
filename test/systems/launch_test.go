package systems

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"dyad/test/harness"
)

func needSlurm(t *testing.T) {
	t.Helper()
	harness.NeedRoot(t)
	harness.NeedProgram(t, "/usr/sbin/slurmctld")
}

// sbatch is a shell command that runs the batch script $0, and prints its output.
const sbatch = `sbatch --quiet --wait --output=out "$@" "$0"; status=$?; cat out; exit $status`

func TestSlurm(t *testing.T) {
	t.Parallel()
	needSlurm(t)
	inRig(t, "slurm-cluster.sh", "sh", "-c", sbatch, script(t, "slurm.sh"), "--nodes=3", "--ntasks=12", "--mem-per-cpu=250").
		With("CHECKS="+script(t, "checks.sh"), "PREFIX="+harness.Path(t)).In(t.TempDir()).OK()
}

func TestTheManualsJobsUnderSlurm(t *testing.T) {
	t.Parallel()
	needSlurm(t)
	t.Run("README", func(t *testing.T) {
		dir := t.TempDir()
		job := example(t, dir, "README.md", "A job under Slurm")
		equal(t, "the output", inRig(t, "slurm-cluster.sh", "salloc", "--quiet", "--nodes=2", job).OK(), "42\n")
	})
	for _, heading := range []string{"Slurm", "Flux under Slurm"} {
		t.Run(heading, func(t *testing.T) {
			dir := t.TempDir()
			if heading != "Slurm" {
				harness.NeedCatalog(t, harness.Flux)
				must(t, os.Rename(example(t, dir, "docs/clusters.md", "Flux"), dir+"/flux-job.sh"))
			}
			output := inRig(t, "slurm-cluster.sh", "sh", "-c", sbatch, example(t, dir, "docs/clusters.md", heading)).In(dir).OK()
			equal(t, "the output", output, "42\n42\n")
			requireResult(t, dir)
		})
	}
}

func requireResult(t *testing.T, dir string) {
	t.Helper()
	saved, err := os.ReadFile(dir + "/results/result.txt")
	must(t, err)
	equal(t, "the saved result", string(saved), "42\n")
}

// overrunning is a job of the manual whose last program never ends, and writes its result only when the scheduler warns it.
func overrunning(t *testing.T, dir, heading string) string {
	job := example(t, dir, "docs/clusters.md", heading)
	text, err := os.ReadFile(job)
	must(t, err)
	lines := strings.Replace(string(text), "'echo 42 > /dev/shm/job/result.txt'", `'trap "echo 42 > /dev/shm/job/result.txt; exit 3" USR1; sleep 1000 & wait'`, 1)
	equal(t, "the job is changed", lines != string(text), true)
	// Under Flux the writer is not on the first broker, which alone would outlive a signal to the instance.
	lines = strings.Replace(lines, "-N1 --signal=USR1@5m", "-N1 --signal=USR1@60s --requires=rank:1", 1)
	must(t, os.WriteFile(job, []byte(lines), 0o700))
	return job
}

func TestTheManualsJobsSaveNearTheTimeLimit(t *testing.T) {
	t.Parallel()
	t.Run("Slurm", func(t *testing.T) {
		t.Parallel()
		needSlurm(t)
		dir := t.TempDir()
		r := inRig(t, "slurm-cluster.sh", "sh", "-c", sbatch, overrunning(t, dir, "Slurm"), "--time=2", "--signal=USR1@110").In(dir).Run()
		equal(t, "the program's status, and no word from DYAD", r.Status == 3 && !strings.Contains(r.Stdout, "dyad:"), true)
		t.Log(r)
		requireResult(t, dir)
	})
	t.Run("Flux", func(t *testing.T) {
		t.Parallel()
		dir := t.TempDir()
		r := onFluxHosts(t, dir, "sh", "-c", `cd "$1"; flux job attach $(flux batch --time-limit=80s --output=out "$0"); cat out`,
			overrunning(t, dir, "Flux"), dir).Run()
		equal(t, "a word from DYAD, or a timeout", strings.Contains(r.Stdout, "dyad:") || strings.Contains(r.Stderr, "timeout"), false)
		t.Log(r)
		requireResult(t, dir)
	})
}

func TestSallocOnALoginNode(t *testing.T) {
	t.Parallel()
	needSlurm(t)
	const session = `dyad start --all /dev/shm/job
		srun -N1 -n1 dyad run -- sh -c 'echo 42 > /dev/shm/job/f'
		srun -n2 dyad run -- cat /dev/shm/job/f
		dyad status | grep -c '^n[12] '
		dyad stop
		squeue --noheader --steps`
	output := inRig(t, "slurm-cluster.sh", "salloc", "--quiet", "--nodes=2", "--cpus-per-task=4", "--mem=1000", "sh", "-ec", session).OK()
	equal(t, "the output", output, "42\n42\n2\n")
}

// alone is a node with no scheduler and no variable but DYAD_STATE_DIR.
func alone(t *testing.T) *harness.Node {
	g := harness.New(t, harness.Options{Nodes: 1})
	n := g.Nodes[0]
	n.Env = []string{"DYAD_GROUP=", "DYAD_NODE=", "HOME=" + n.Home}
	t.Cleanup(func() { n.Dyad("stop").Run() })
	return n
}

func TestMPIAsTheLauncher(t *testing.T) {
	mpiexec := harness.NeedProgram(t, "mpiexec.hydra")
	n := alone(t)
	n.Dyad("start", n.Producer).With("DYAD_LAUNCHER=" + mpiexec + " -launcher fork -n 3").OK()
	n.Task(nil, "sh", "-c", `echo 42 > "$0"`, n.Producer+"/f").OK()
	equal(t, "the names that a program finds", n.Preloaded("cat", n.Producer+"/f").OK()+n.Dyad("ls").OK(), "42\nf\n")
	first := n.GroupStatus()[0].PID
	must(t, unix.Kill(first, unix.SIGKILL))
	equal(t, "the names after a crash", n.Dyad("ls").OK(), "f\n")
	second := n.GroupStatus()[0].PID
	n.Dyad("stop").OK()
	equal(t, "a service is left", harness.Alive(first) || harness.Alive(second), false)
	left, _ := filepath.Glob(n.Home + "/.dyad/jobs/*/dyad/launch-*")
	equal(t, "the launches left", len(left), 0)
}

func TestBadLaunches(t *testing.T) {
	n := alone(t)
	for _, c := range []struct {
		args []string
		want string
	}{
		{[]string{"--all"}, "outside one: give --launcher"},
		{[]string{"--all", "--foreground"}, "give one kind"},
		{[]string{"--all", "false"}, "write --all=false"},
		{[]string{"--launcher=no-such-launcher"}, "not found"},
		{[]string{"--launcher=true"}, "must run the command that follows it"},
		{[]string{"--launcher=env", "/proc/none"}, "/proc/none: cannot write"},
		{[]string{"--launcher=env", "--listen=10.1/16"}, "not a network such as"},
		{[]string{"--launcher=env", "--listen=198.51.100.0/24"}, "no address in 198.51.100.0/24"},
	} {
		oneLine(t, n.Dyad(append([]string{"start"}, c.args...)...).Run(), 1, c.want)
	}
	n.Dyad("ls").Fails("no service is running")
}

func TestALaunchersArgumentsStayText(t *testing.T) {
	n := alone(t)
	odd := n.Home + "/a b;$(touch made)'"
	n.Dyad("start", "--launcher=env -i", odd+"/data").With("DYAD_GROUP=" + odd).OK()
	equal(t, "the directory", strings.Contains(n.Dyad("status", "--json").With("DYAD_GROUP="+odd).OK(), odd+"/data"), true)
	n.Dyad("stop").With("DYAD_GROUP=" + odd).OK()
	entries, err := os.ReadDir(n.Home)
	must(t, err)
	equal(t, "the shell ran a name", slices.ContainsFunc(entries, func(e os.DirEntry) bool { return e.Name() == "made" }), false)
}

func TestForeground(t *testing.T) {
	harness.EachCatalog(t, func(t *testing.T, catalog harness.Catalog) {
		g := harness.New(t, harness.Options{Catalog: catalog})
		a, b := g.Nodes[0], g.Nodes[1]
		b.Start()
		for _, stop := range []func(*harness.Process){
			func(p *harness.Process) { p.Signal(unix.SIGTERM) },
			func(*harness.Process) { b.Dyad("stop").OK() },
		} {
			service := a.Dyad("start", "--foreground", a.Producer).Start()
			service.Await("started")
			equal(t, "the service is the command", a.PID(), service.PID())
			a.Dyad("start", "--foreground").Fails("running on this node already")
			pass(t, a, b, "f")
			stop(service)
			service.OK()
		}
	})
}
