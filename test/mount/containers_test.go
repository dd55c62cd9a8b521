package mount

import "testing"

// A container has namespaces of its own, and none of DYAD's files or variables.
func TestAContainerThatBindsTheMount(t *testing.T) {
	a, b := pair(t)
	shell(a, "mkdir in; echo question > in/f").OK()
	const inside = `mount --bind "$0" "$1"; cd "$1"; cat in/f; ls in; (echo first; sh -c 'echo second') > answer
		sh -c 'exec > broken; echo part; kill -KILL $$' || true`
	expect(t, b.Command("env", "-i", "PATH=/usr/bin", "unshare", "--user", "--map-root-user", "--mount", "--pid", "--fork", "--mount-proc", "--net",
		"sh", "-ec", "exec 2> /dev/null; "+inside, b.MountPoint(), t.TempDir()), "question\nf")
	expect(t, shell(a, "cat answer; ls"), "first\nsecond\nanswer\nin")
}
