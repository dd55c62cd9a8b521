package harness

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// The instance lasts until its standard input closes, so it also ends when
// the test binary is killed.
const fluxInitialProgram = `flux exec -n -l flux getattr local-uri > "$0.new" && mv "$0.new" "$0" && cat > /dev/null`

// startFlux starts an instance and returns the URI of each rank.
func (g *Group) startFlux(size int, network *Network) []string {
	t := g.t
	t.Helper()
	uriFile, logFile := filepath.Join(g.Dir, "flux-uris"), filepath.Join(g.Dir, "flux-log")
	log, err := os.Create(logFile)
	must(t, err)
	defer log.Close()

	// The instance goes on when a node is lost.
	args := []string{"start", "--test-exit-mode=leader", "--test-size=" + strconv.Itoa(size), "--test-rundir=" + mkdir(t, g.Dir, "flux")}
	if network != nil {
		script := filepath.Join(g.Dir, "flux-wrap")
		must(t, os.WriteFile(script, []byte(network.brokerScript(size)), 0o600))
		args = append(args, "--wrap=sh,"+script)
	}
	cmd := exec.Command("flux", append(args, "sh", "-c", fluxInitialProgram, uriFile)...)
	cmd.Env, cmd.Dir, cmd.Stdout, cmd.Stderr = g.env, g.Dir, log, log
	cmd.SysProcAttr = &unix.SysProcAttr{Setpgid: true}
	lifeline, err := cmd.StdinPipe()
	must(t, err)
	must(t, cmd.Start())
	ended := make(chan struct{})
	go func() {
		_ = cmd.Wait()
		close(ended)
	}()
	t.Cleanup(func() {
		_ = lifeline.Close()
		select {
		case <-ended:
		case <-time.After(Patience):
			t.Error("the Flux instance did not shut down")
			_ = unix.Kill(-cmd.Process.Pid, unix.SIGKILL)
			<-ended
		}
		if text, _ := os.ReadFile(logFile); t.Failed() && len(text) > 0 {
			t.Logf("the output of Flux ends with:\n%s", tail(string(text), 40))
		}
	})

	var listing []byte
	Eventually(t, "Flux is ready", func() bool {
		select {
		case <-ended:
			t.Fatalf("flux start ended early: %v", cmd.ProcessState)
		default:
		}
		listing, err = os.ReadFile(uriFile)
		return err == nil
	})
	uris := make([]string, size)
	for line := range strings.Lines(string(listing)) {
		label, uri, _ := strings.Cut(strings.TrimSpace(line), ": ")
		rank, err := strconv.Atoi(label)
		must(t, err)
		uris[rank] = uri
	}
	return uris
}
