package service

import (
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"dyad/internal/local"
	"dyad/internal/settings"
)

// program speaks the socket protocol as the preload does. The test makes its
// system calls, and an idle child stands for its process, so that it can die.
type program struct {
	node    *rigNode
	env     []string
	process *exec.Cmd
	// version is the newest of the protocol that it speaks.
	version int64
	files   map[string]*os.File
	// reading holds the files and streams that it has open to read.
	reading map[string]*os.File
	// notices are the lines that it was to print.
	notices string
	// looked is the version that it last looked at, and epoch that of its last lease.
	looked, epoch uint64

	mu   sync.Mutex
	conn *net.UnixConn
	// connectedTo is the run of the service that conn leads to.
	connectedTo *Service
}

func (n *rigNode) program(env ...string) *program {
	p := &program{node: n, process: exec.Command("sleep", "3600"), version: local.NewestVersion, files: map[string]*os.File{}, reading: map[string]*os.File{},
		env: append([]string{"DYAD_PATH_PRODUCER=" + n.Producer, "DYAD_PATH_CONSUMER=" + n.Consumer}, env...)}
	p.process.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(n.rig.t, p.process.Start())
	n.rig.t.Cleanup(p.kill)
	return p
}

// kill closes its files only once it is dying, as the kernel does.
func (p *program) kill() {
	_ = p.process.Process.Kill()
	for _, file := range p.files {
		file.Close()
	}
	for _, file := range p.reading {
		file.Close()
	}
	p.hangUp()
	_ = p.process.Wait()
}

func (p *program) hangUp() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.conn != nil {
		p.conn.Close()
		p.conn = nil
	}
}

var connecting sync.Mutex

func (p *program) dial() (*net.UnixConn, error) {
	connecting.Lock()
	defer connecting.Unlock()
	conn, err := local.DialSocket(p.node.StateDir + "/socket")
	if err == nil {
		p.node.nextPID <- p.process.Process.Pid
		eventually(func() bool { return len(p.node.nextPID) == 0 })
	}
	return conn, err
}

// reply is all that came in answer to a request.
type reply struct {
	local.Reply
	data    []byte
	notices string
	// placeholder describes the descriptor that came with it.
	placeholder  unix.Stat_t
	stream, lent *os.File
}

// connect returns the connection to the node's present service.
func (p *program) connect() (*net.UnixConn, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.conn != nil && p.connectedTo == p.node.service {
		return p.conn, nil
	} else if p.conn != nil {
		p.conn.Close()
	}
	conn, err := p.dial()
	if err == nil {
		hello := local.Request{Op: local.OpHello, A: local.Version, B: p.version, Rest: local.JoinStrings(p.env)}
		if _, err = exchange(conn, hello); err != nil {
			conn.Close()
			conn = nil
		}
	}
	p.conn, p.connectedTo = conn, p.node.service
	return conn, err
}

func (p *program) call(req local.Request) (reply, error) {
	p.mu.Lock()
	conn := p.conn
	p.mu.Unlock()
	if conn == nil {
		return reply{}, net.ErrClosed
	}
	r, err := exchange(conn, req)
	p.notices += r.notices
	return r, err
}

func exchange(conn *net.UnixConn, req local.Request) (r reply, err error) {
	_ = conn.SetDeadline(time.Now().Add(patience))
	if _, err := conn.Write(req.Append(nil)); err != nil {
		return r, err
	}
	for r.Kind = local.Data; r.Kind != local.Done; {
		if err := r.readFrame(conn); err != nil {
			return r, err
		}
		switch r.Kind {
		case local.Data:
			if req.Op == local.OpRead {
				r.data = r.data[:r.Value]
			}
			r.data = append(r.data, r.Payload...)
		case local.Notice:
			r.notices += string(r.Payload) + "\n"
		}
	}
	if r.Errno != 0 {
		return r, &local.Error{Errno: r.Errno, Text: string(r.Payload)}
	}
	return r, nil
}

func (r *reply) readFrame(conn *net.UnixConn) error {
	header, control := make([]byte, local.ReplyHeader), make([]byte, unix.CmsgSpace(4))
	n, controlSize, _, _, err := conn.ReadMsgUnix(header, control)
	if err == nil {
		_, err = io.ReadFull(conn, header[n:])
	}
	if err != nil {
		return err
	}
	if messages, _ := unix.ParseSocketControlMessage(control[:controlSize]); len(messages) > 0 {
		fds, _ := unix.ParseUnixRights(&messages[0])
		if err = errors.Join(unix.Fstat(fds[0], &r.placeholder), unix.SetNonblock(fds[0], true)); r.placeholder.Mode&unix.S_IFMT == unix.S_IFSOCK {
			r.stream = os.NewFile(uintptr(fds[0]), "stream")
		} else if local.Outcome(binary.LittleEndian.Uint16(header[6:]))&local.Lent != 0 {
			r.lent = os.NewFile(uintptr(fds[0]), "loan")
		} else {
			unix.Close(fds[0])
		}
	}
	le := binary.LittleEndian
	r.Reply = local.Reply{Payload: make([]byte, le.Uint32(header)), Kind: local.Kind(le.Uint16(header[4:])),
		Outcome: local.Outcome(le.Uint16(header[6:])), Errno: syscall.Errno(le.Uint32(header[8:])), Value: int64(le.Uint64(header[16:]))}
	_, readErr := io.ReadFull(conn, r.Payload)
	return cmp.Or(err, readErr)
}

// ask makes a request about a path, again whenever the service has changed a link on it.
func (p *program) ask(op local.Op, flags local.Flags, path string, follow bool) (r reply, resolved string, err error) {
	for again := true; again && err == nil; again = r.Outcome&local.Again != 0 {
		if resolved, err = settings.FollowLinks(path, !follow); err == nil {
			r, err = p.call(local.Request{Op: op, Flags: flags, Path: resolved})
		}
	}
	return r, resolved, err
}

func (p *program) tell(op local.Op, flags local.Flags, path string) error {
	_, err := p.call(local.Request{Op: op, Flags: flags, Path: path})
	return err
}

// openMode is a way to open a file, for the service and for the kernel.
type openMode struct {
	flags  local.Flags
	system int
}

var openModes = map[string]openMode{
	"":          {local.Write | local.Create | local.Truncate, os.O_WRONLY | os.O_CREATE | os.O_TRUNC},
	"create":    {local.Write | local.Create, os.O_WRONLY | os.O_CREATE},
	"append":    {local.Write | local.Create | local.Append | local.Guarded, os.O_WRONLY | os.O_CREATE | os.O_APPEND},
	"unguarded": {local.Write | local.Create | local.Append, os.O_WRONLY | os.O_CREATE | os.O_APPEND},
	"in-place":  {local.Read | local.Write, os.O_RDWR},
	"exclusive": {local.Write | local.Create | local.Exclusive, os.O_WRONLY | os.O_CREATE | os.O_EXCL},
	"directory": {local.Read | local.Directory | local.NoWait, os.O_RDONLY | unix.O_DIRECTORY},
}

func (p *program) open(path string, mode openMode) error {
	r, resolved, err := p.ask(local.OpOpen, mode.flags, path, true)
	if err != nil {
		return err
	}
	p.files[path], err = os.OpenFile(resolved, mode.system, 0o644)
	if err != nil && r.Outcome&local.Track != 0 {
		err = cmp.Or(p.tell(local.OpRelease, local.Failed, resolved), err)
	}
	return err
}

func (p *program) close(path string, flags local.Flags) error {
	return cmp.Or(p.files[path].Close(), p.tell(local.OpRelease, flags, path))
}

func (p *program) write(path string, mode openMode, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	} else if err := p.open(path, mode); err != nil {
		return err
	}
	_, err := p.files[path].Write(data)
	return cmp.Or(err, p.close(path, 0))
}

func (p *program) openToRead(op local.Op, flags local.Flags, path string) (*os.File, error) {
	for {
		r, resolved, err := p.ask(op, flags, path, true)
		if err != nil || r.stream != nil {
			return r.stream, err
		}
		// A file that is published may be evicted or withdrawn before it is opened.
		if file, err := os.Open(resolved); !errors.Is(err, unix.ENOENT) || r.Outcome&local.Published == 0 {
			return file, err
		}
	}
}

func (p *program) read(path string) ([]byte, error) {
	file, err := p.openToRead(local.OpOpen, local.Read, path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(file)
}

// take reads up to limit bytes of a file or a stream, and asks why a stream has failed.
func (p *program) take(file *os.File, limit int64) ([]byte, error) {
	_ = file.SetReadDeadline(time.Now().Add(patience))
	data, err := io.ReadAll(io.LimitReader(file, limit))
	if errors.Is(err, unix.ECONNRESET) {
		info, _ := file.Stat()
		_, err = p.call(local.Request{Op: local.OpStreamError, A: int64(info.Sys().(*syscall.Stat_t).Ino)})
	}
	return data, err
}

func (p *program) stat(path string) (st unix.Stat_t, err error) {
	r, resolved, err := p.ask(local.OpStat, 0, path, true)
	if err != nil {
		return st, err
	} else if r.Outcome&local.Placeholder == 0 {
		return st, unix.Stat(resolved, &st)
	}
	r.placeholder.Ino = cmp.Or(uint64(r.Value), r.placeholder.Ino)
	return r.placeholder, nil
}

func (p *program) list(dir string) (names []string, err error) {
	r, _, err := p.ask(local.OpList, 0, dir, true)
	if err != nil {
		return nil, err
	}
	shown := map[string]bool{}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		shown[entry.Name()] = !strings.HasPrefix(entry.Name(), local.TempPrefix)
	}
	err = cmp.Or(err, local.EachListed(r.data, func(kind byte, name string) { shown[name] = kind != local.Hidden }))
	maps.DeleteFunc(shown, func(_ string, shown bool) bool { return !shown })
	return slices.Sorted(maps.Keys(shown)), err
}

func (p *program) remove(path string) error {
	if err := os.Remove(path); errors.Is(err, unix.ENOENT) {
		return p.tell(local.OpRemove, local.Failed, path)
	} else if err != nil {
		return err
	}
	return p.tell(local.OpRemove, 0, path)
}

func (p *program) rename(from, to string, flags local.Flags) error {
	if _, managed := settings.Below(p.node.Producer, from); managed {
		if err := p.tell(local.OpFetch, local.Tree|local.NoWait, from); err != nil {
			return err
		}
	}
	how := uint(0)
	if flags.Has(local.Exchange) {
		how = unix.RENAME_EXCHANGE
	} else if info, err := os.Lstat(to); err == nil && !info.IsDir() {
		if err := p.tell(local.OpHold, local.Write|local.Truncate, to); err != nil {
			return err
		}
	}
	if err := unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, how); err != nil {
		return err
	}
	return p.renamed(from, to, flags)
}

func (p *program) renamed(from, to string, flags local.Flags) error {
	if file := p.files[from]; file != nil {
		p.files[to] = file
	}
	_, err := p.call(local.Request{Op: local.OpRename, Flags: flags, Path: from, Rest: []byte(to)})
	return err
}
