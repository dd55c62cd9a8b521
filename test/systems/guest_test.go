package systems

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"dyad/test/harness"
)

// inGuest runs a command on Linux 6.1 with a verbs device. It sees the tree,
// the source and dir.
func inGuest(t *testing.T, dir string, args ...string) string {
	t.Helper()
	if os.Getenv("GUEST_CACHE") == "" {
		t.Skip("GUEST_CACHE names no directory to download the guest's kernel to")
	}
	shares := strings.Join([]string{harness.Source(t), harness.Path(t), dir}, ":")
	path := "PATH=" + harness.Path(t, "bin") + ":/usr/local/bin:/usr/sbin:/usr/bin"
	return inRig(t, "guest.sh", append([]string{"env", path}, args...)...).With("GUEST_SHARE=" + shares).Within(5 * rigTime).OK()
}

func TestVerbs(t *testing.T) {
	t.Parallel()
	var modes []string
	for _, mode := range []string{"ucx", "margo:ofi+verbs"} {
		// A subtest that skips reports the mode that is left out.
		t.Run("has "+mode, func(t *testing.T) {
			harness.NeedMode(t, mode)
			modes = append(modes, mode)
		})
	}
	if len(modes) == 0 {
		t.Skip("no library for verbs is built in")
	}
	t.Log(inGuest(t, t.TempDir(), append([]string{"bash", script(t, "verbs.sh"), "auto"}, modes...)...))
}

// Only on RDMA does UCX pair endpoints, so these tests of dtl/ucx need the guest.
func TestUCXReconnectsOverVerbs(t *testing.T) {
	t.Parallel()
	harness.NeedMode(t, "ucx")
	dir := t.TempDir()
	binary := filepath.Join(dir, "ucx.test")
	if output, err := exec.Command("go", "test", "-c", "-tags=ucx", "-o", binary, "dyad/dtl/ucx").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	names := []string{"TestPeersRecoverAfterAMissedConnection", "TestHangingUpWhileBothSidesConnect"}
	output := inGuest(t, dir, binary, "-test.v", "-test.run", strings.Join(names, "|"))
	for _, name := range names {
		if !strings.Contains(output, "PASS: "+name+"/verbs") {
			t.Errorf("%s did not run on verbs: %s", name, output)
		}
	}
}

func TestLinux61(t *testing.T) {
	harness.NeedHeavy(t)
	t.Parallel()
	writer := staticWriter(t)
	inGuest(t, filepath.Dir(writer), "bash", script(t, "old-kernel.sh"), writer, "/busybox")
}

func TestLinux61MountsUnderYama(t *testing.T) {
	t.Parallel()
	harness.NeedProgram(t, "fusermount3")
	// The source may be closed to other users.
	const asNobody = `echo 1 > /proc/sys/kernel/yama/ptrace_scope; chmod 666 /dev/fuse; cd /var/tmp; cp -R "$0" scripts; cp -R "$1"/{bin,lib,libexec} .
		chmod -R a+rX .; PATH=$PWD/bin:$PATH exec setpriv --reuid=65534 --regid=65534 --clear-groups bash $PWD/scripts/yama.sh`
	inGuest(t, t.TempDir(), "bash", "-ec", asNobody, script(t, ""), harness.Path(t))
}

// Only cgroups make Slurm kill what a step leaves behind, as it does on clusters.
func TestTheReadmesJobUnderSlurmWithCgroups(t *testing.T) {
	harness.NeedHeavy(t)
	t.Parallel()
	needSlurm(t)
	dir := t.TempDir()
	output := inGuest(t, dir, "PROCTRACK=cgroup", harness.Source(t, "test/rigs/slurm-cluster.sh"), "bash", script(t, "slurm-cgroup.sh"),
		example(t, dir, "README.md", "A job under Slurm"))
	t.Log(output)
}
