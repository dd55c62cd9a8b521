package client_test

import (
	"cmp"
	"log"
	"os"
	"os/exec"
	"testing/fstest"
)

// startTwoNodes serves the examples, which have no testing.T for the harness.
// It returns each node's environment. The first has published frames/0.
func startTwoNodes() (nodes [2][]string, stop func()) {
	dir := must(os.MkdirTemp("", "dyad-example"))
	dyad := func(node int, args ...string) {
		cmd := exec.Command(cmp.Or(os.Getenv("DYAD_TEST_PREFIX"), "../build")+"/bin/dyad", args...)
		cmd.Env = nodes[node]
		if said, err := cmd.CombinedOutput(); err != nil {
			log.Panicf("dyad %s: %v: %s", args[0], err, said)
		}
	}
	for node, name := range []string{"a", "b"} {
		nodes[node] = []string{"DYAD_STATE_DIR=" + dir, "DYAD_NODE=" + name}
		dyad(node, "start", "--mode=tcp", dir+"/"+name)
	}
	must(0, os.CopyFS(dir+"/a", fstest.MapFS{"frames/0": {Data: []byte("the first frame")}}))
	dyad(0, "publish", dir+"/a/frames")
	return nodes, func() {
		dyad(0, "stop")
		must(0, os.RemoveAll(dir))
	}
}
