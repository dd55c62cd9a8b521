package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strconv"
	"syscall"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"dyad/catalog"
	"dyad/catalog/embedded"
	"dyad/dtl"
	"dyad/dtl/tcp"
	"dyad/internal/settings"
	"dyad/service"
)

const (
	startTime = 2 * time.Minute
	// closeTime is how long a service takes to stop before it gives up on a
	// library that hangs. The ledger makes that as safe as an orderly end.
	closeTime = 4 * time.Second
)

var errRunning = errors.New("a service is running on this node already")

// fluxInstance is what the local broker says of its instance.
type fluxInstance struct {
	rank, size   int
	severalHosts bool
	// upstream is a host that the broker talks to.
	upstream string
}

// server is the process that holds a node's service.
type server struct {
	// starter hears "ready" or "error: …". If supervised is set, it is the
	// Flux module or `dyad step`, which hangs up to stop the service.
	starter    *os.File
	supervised bool
	light      bool
	// lacking says which library kept the binary with every back end from running.
	lacking string
	place   settings.Place
}

func serveCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "serve [DIR]", Short: "Be the node's service, in the foreground", Hidden: true, Args: cobra.MaximumNArgs(1)}
	given := addOptions(cmd, options)
	lifeline := cmd.Flags().Int("lifeline", -1, "the descriptor of the supervisor")
	ready := cmd.Flags().Int("ready", -1, "the descriptor on which to report the start")
	light := cmd.Flags().Bool("light", false, "do without UCX and Margo")
	lacking := cmd.Flags().String("lacking", "", "why")
	newServer := func() *server {
		s := &server{supervised: *lifeline >= 0, light: *light, lacking: *lacking}
		if fd := max(*lifeline, *ready); fd >= 0 {
			s.starter = os.NewFile(uintptr(fd), "starter")
		}
		return s
	}
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return newServer().failed(err) })
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s := newServer()
		env, err := gather(cmd, given, args)
		if err == nil {
			// One name for all ranks would make them one node.
			if s.supervised && !cmd.Flags().Changed("settings") {
				delete(env, "DYAD_NODE")
			}
			err = s.run(env)
		}
		return s.failed(err)
	}
	return cmd
}

func (s *server) tell(line string) {
	if s.starter != nil {
		fmt.Fprintln(s.starter, line)
	}
}

func (s *server) failed(err error) error {
	if err == nil || s.starter == nil {
		return err
	}
	if s.supervised && s.place.StateDir != "" {
		_ = os.WriteFile(failureFile(s.place), []byte(err.Error()), 0o600)
	}
	s.tell("error: " + err.Error())
	return exitStatus(1)
}

// failureFile tells `dyad start` what `flux module load` cannot.
func failureFile(place settings.Place) string { return place.StateDir + "/failure" }

func (s *server) run(env settings.Env) (err error) {
	if s.place, err = settings.Locate(env); err != nil {
		return err
	}
	if err := s.place.Prepare(); err != nil {
		return err
	}
	config, verbose, err := parseOptions(env)
	if err != nil {
		return err
	}
	applyLibrarySettings(env)
	if err := s.loadLibraries(config.Modes); err != nil {
		return err
	}
	if s.starter != nil {
		syscall.CloseOnExec(int(s.starter.Fd()))
	}
	lock, err := lockState(s.place)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := s.configure(&config, env, verbose); err != nil {
		return err
	}
	defer config.Catalog.Close()
	// Without it, a later `dyad start` only fails to warn.
	_ = os.WriteFile(settingsFile(s.place), []byte(pack(env)), 0o600)
	return s.serve(config)
}

func (s *server) configure(config *service.Config, env settings.Env, verbose bool) (err error) {
	place := s.place
	config.Node, config.StateDir, config.Backends, config.ControlMode = place.Node, place.StateDir, backends(place), settings.TCP
	config.KeepMark = keepMark(place)
	others, upstream := !place.Private, env["SLURM_LAUNCH_NODE_IPADDR"]
	if place.FluxURI != "" {
		instance, err := inspectFlux(place.FluxURI)
		if err != nil {
			return err
		}
		config.Node, config.ControlMode = cmp.Or(place.Node, strconv.Itoa(instance.rank)), settings.FluxRPC
		others, upstream = instance.severalHosts, instance.upstream
	}
	if config.Transport.Host, err = listenAddress(env["DYAD_LISTEN"], others, upstream); err != nil {
		return fmt.Errorf("--listen (DYAD_LISTEN): %w", err)
	}
	if others && env["DYAD_LISTEN"] == "" {
		config.FastInterface = tcp.FastInterface(config.Transport.Host)
	}
	if err := prepareDirs(config, env); err != nil {
		return err
	}
	if config.Log, err = s.openLog(env, config.Node, verbose); err != nil {
		return err
	}
	if s.lacking != "" {
		config.Log.Warn().Str(zerolog.ErrorFieldName, s.lacking).Msg("going on without UCX and Margo")
	}
	config.Catalog, err = openCatalog(place, config.Transport.Host, config.Log)
	return err
}

func listenAddress(listen string, others bool, upstream string) (host string, err error) {
	_, network, _ := net.ParseCIDR(listen)
	switch ip := net.ParseIP(listen); {
	case ip != nil && !ip.IsUnspecified():
		host = listen
	case network != nil:
		host, err = tcp.AddressIn(network)
	case listen != "":
		host, err = tcp.InterfaceAddress(listen)
	case others:
		host = tcp.AddressToward(upstream)
	}
	if host == "127.0.0.1" {
		host = ""
	}
	return host, err
}

func openCatalog(place settings.Place, host string, log zerolog.Logger) (catalog.Catalog, error) {
	if place.FluxURI != "" {
		return openFluxCatalog(place.FluxURI, log)
	}
	return embedded.Open(place.Group, tcp.Backend(), dtl.Config{Host: host, Timeout: 4 * time.Second, Log: log})
}

func (s *server) serve(config service.Config) error {
	defer runtime.KeepAlive(tuneCollector())
	// Threads that linger in a socket keep a processor of the runtime's, but no core.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(min(max(runtime.NumCPU(), 12), 32))
	}
	_ = os.Chdir("/")
	stopping, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	defer stop()
	if s.supervised {
		go func() {
			_, _ = io.Copy(io.Discard, s.starter)
			stop()
		}()
	}
	starting, cancel := context.WithTimeout(stopping, startTime)
	defer cancel()
	if err := refuseRival(starting, s.place, config.Catalog, config.Node); err != nil {
		return err
	}
	mounts := &mounts{place: s.place, config: &config}
	config.Mounts = mounts
	svc, err := service.Start(starting, config)
	if err != nil {
		config.Log.Error().Err(err).Msg("cannot start")
		return err
	}
	mounts.restore()
	// Reading the ledger and the catalog leaves garbage, which an idle service would keep.
	debug.FreeOSMemory()
	config.Log.Info().Str("version", settings.Version).Stringer("mode", config.Modes).Int("pid", os.Getpid()).Msg("started")
	socketLost := watchSocket(stopping, s.place.Socket())
	s.tell("ready")
	groupStops := false
	select {
	case <-stopping.Done():
	case <-svc.StopAsked():
		groupStops = true
		s.tell("stop")
	case <-socketLost:
		err = fmt.Errorf("the service has stopped, because its socket %s was removed: run `dyad start` again", s.place.Socket())
		config.Log.Error().Err(err).Send()
	}
	time.AfterFunc(closeTime, func() { os.Exit(1) })
	svc.Close()
	endMounts(s.place, groupStops)
	config.Log.Info().Msg("stopped")
	return err
}

// tuneCollector keeps a large catalog's memory close to what it needs. The
// ballast is never touched, so it takes none; it keeps a small heap from
// being collected all the time.
func tuneCollector() (ballast []byte) {
	if os.Getenv("GOGC") != "" {
		return nil
	}
	debug.SetGCPercent(20)
	return make([]byte, 40<<20)
}
