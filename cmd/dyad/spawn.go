package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"dyad/internal/settings"
)

// child is a service that this process started.
type child struct {
	*exec.Cmd
	// lifeline leads to its descriptor 3.
	lifeline *os.File
}

// silentDeath is a service that ended without reporting an error, as when a library
// crashes as it loads.
type silentDeath struct{ error }

// spawnService returns when the service is ready. One of the flags names the
// descriptor on which it says so.
func spawnService(place settings.Place, env settings.Env, flags ...string) (child, error) {
	if isRunning(place) {
		return child{}, errRunning
	}
	self, err := os.Executable()
	if err != nil {
		return child{}, err
	}
	log, err := appendTo(place.Log())
	if err != nil {
		return child{}, err
	}
	defer log.Close()
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return child{}, err
	}
	c := child{exec.Command(self, append([]string{"serve", pack(env)}, flags...)...), os.NewFile(uintptr(ends[0]), "lifeline")}
	c.Stdout, c.Stderr, c.ExtraFiles = log, log, []*os.File{os.NewFile(uintptr(ends[1]), "starter")}
	err = startDetached(c.Cmd)
	c.ExtraFiles[0].Close()
	line, _ := bufio.NewReader(c.lifeline).ReadString('\n')
	if line == "ready\n" {
		return c, nil
	}
	c.lifeline.Close()
	if err != nil {
		return child{}, err
	}
	_ = c.Wait()
	text, failed := strings.CutPrefix(strings.TrimSpace(line), "error: ")
	switch {
	case text == errRunning.Error():
		return child{}, errRunning
	case failed:
		return child{}, errors.New(text)
	}
	return child{}, silentDeath{fmt.Errorf("the service ended as it started (%s): see %s", lastLine(place.Log()), place.Log())}
}

// startDetached starts a process that outlives this one, and so must not hold
// the caller's pipes open or hear its terminal.
func startDetached(cmd *exec.Cmd) error {
	for _, fd := range openDescriptors() {
		if fd > 2 {
			syscall.CloseOnExec(fd)
		}
	}
	cmd.Env = withoutPreload(os.Environ())
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd.Start()
}

func withoutPreload(environ []string) []string {
	return slices.DeleteFunc(environ, func(setting string) bool { return strings.HasPrefix(setting, "LD_PRELOAD=") })
}

func isRunning(place settings.Place) bool {
	conn, err := dialOnce(place)
	if err == nil {
		conn.Close()
	}
	return err == nil
}

func lastLine(path string) string {
	raw, _ := os.ReadFile(path)
	text := strings.TrimSpace(string(raw))
	return text[strings.LastIndexByte(text, '\n')+1:]
}
