package bindings

import (
	"strings"
	"testing"

	"dyad/test/harness"
)

const (
	pythonProducer = `
import sys, pydyad
for i in range(10):
    with pydyad.dyad_open(f"{sys.argv[1]}/{i}", "w") as file:
        file.write(str(i) * 999)`
	pythonConsumer = `
import sys, pydyad
for i in range(10):
    with pydyad.dyad_open(f"{sys.argv[1]}/{i}", "r") as file:
        assert file.read() == str(i) * 999`
)

// Job scripts for LLNL's DYAD start the consumers first, on ranks with no
// service, load the module only where the producer runs, and name relative
// directories.
func TestConsumersStartTheirOwnServiceInsideFlux(t *testing.T) {
	harness.NeedCatalog(t, harness.Flux)
	api, streams, workload := link(t, "api.c", "-ldyad_client"), link(t, "streams.cpp", "-ldyad_fstream"), harness.Workload(t)
	python := harness.NeedPython(t)
	for _, mode := range []string{"UCX", "MARGO", "FLUX_RPC"} {
		t.Run(mode, func(t *testing.T) {
			harness.NeedMode(t, mode)
			g := harness.New(t, harness.Options{Catalog: harness.Flux, Split: true, Env: []string{"DYAD_DTL_MODE=" + mode}})
			a, b := g.Nodes[0], g.Nodes[1]
			a.Command("flux", "kvs", "namespace", "create", "c").OK()
			in := func(namespace string, cmd *harness.Cmd) *harness.Cmd {
				cmd.Dir += "/" + namespace
				harness.Command(t, "mkdir", "-p", cmd.Dir+"/in", cmd.Dir+"/out").OK()
				return cmd.With("DYAD_KVS_NAMESPACE="+namespace, "DYAD_PATH_PRODUCER=out", "DYAD_PATH_CONSUMER=in")
			}
			consumers := []*harness.Process{
				in("c", b.Linked(api, "consume")).Start(),
				in("cpp", b.Linked(streams, "read", "in")).Start(),
				in("python", b.Linked(python, "-c", pythonConsumer, "in")).Start(),
				in("preload", b.Preloaded(workload, "read", "in", "10", "4096")).Start(),
			}
			harness.Eventually(t, "a consumer has started the service", func() bool { return b.PID() != 0 })
			first := b.PID()
			awaitWaiters(t, b, len(consumers))

			a.Command("flux", "module", "load", harness.Path(t, "lib/dyad.so"), "--mode="+mode, a.Producer).OK()
			in("c", a.Linked(api, "produce")).OK()
			in("cpp", a.Linked(streams, "write", "out")).OK()
			in("python", a.Linked(python, "-c", pythonProducer, "out")).OK()
			in("preload", a.Preloaded(workload, "write", "out", "10", "4096")).OK()
			for _, consumer := range consumers {
				consumer.OK()
			}
			if row := b.Status(); row.PID != first || !strings.HasPrefix(row.DTL, strings.ToLower(mode)) {
				t.Errorf("the service began as process %d, and is now %+v", first, row)
			}
			a.Command("flux", "kvs", "namespace", "remove", "c").OK()
			a.Command("flux", "exec", "-r", "all", "flux", "module", "remove", "dyad").OK()
		})
	}
}
