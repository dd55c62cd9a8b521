package service

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"dyad/internal/local"
)

// change asks the service to change a name. If that declines, it makes the program's own call.
func (p *program) change(req local.Request, own func() error) error {
	req.Version = cmp.Or(req.Version, rand.Uint64())
	r, err := p.call(req)
	if err != nil || r.Outcome&local.Declined == 0 && req.Op != local.OpReserve {
		return err
	}
	return own()
}

// programNames has the calls on names of the protocol's version 3.
func (s *script) programNames(p *program, verb, path string, args []string) error {
	then := func(call func() error, op local.Op, flags local.Flags, path string) func() error {
		return func() error {
			if err := call(); err != nil {
				return err
			}
			return p.tell(op, flags, path)
		}
	}
	other := s.path(p.node, args[1])
	switch verb {
	case "mkdirs":
		return p.change(local.Request{Op: local.OpMakeDir, Path: path, A: 0o755}, then(func() error { return unix.Mkdir(path, 0o755) }, local.OpChanged, 0, path))
	case "rmdirs":
		return p.change(local.Request{Op: local.OpUnlink, Flags: local.Tree, Path: path}, then(func() error { return unix.Rmdir(path) }, local.OpRemove, local.Tree, path))
	case "unlinks":
		return p.change(local.Request{Op: local.OpUnlink, Path: path, Version: uint64(s.number(cmp.Or(args[1], "0")))}, func() error { return p.remove(path) })
	case "moves":
		flags := map[string]local.Flags{"exchange": local.Exchange, "no-replace": local.Exclusive}[args[2]]
		token := uint64(s.number(cmp.Or(args[3], "0")))
		return p.change(local.Request{Op: local.OpMove, Flags: flags, Path: other, Rest: []byte(path), Version: token},
			func() error { return p.rename(path, other, flags&local.Exchange) })
	case "hard-links":
		return p.change(local.Request{Op: local.OpLink, Path: path, Rest: []byte(other)}, then(func() error { return os.Link(other, path) }, local.OpChanged, 0, path))
	case "reserves":
		return p.change(local.Request{Op: local.OpReserve, Path: path}, func() error { return nil })
	case "sets-mode":
		mode, _ := strconv.ParseInt(args[1], 8, 32)
		return p.change(local.Request{Op: local.OpSetAttributes, Path: path, A: mode}, then(func() error { return os.Chmod(path, os.FileMode(mode)) }, local.OpChanged, 0, path))
	case "sets-time":
		return p.change(local.Request{Op: local.OpSetAttributes, Path: path, A: local.SetsTime, B: 1e18}, func() error { return errors.New("declined") })
	case "follows":
		p.files[other] = p.files[path]
		return nil
	}
	return errors.New("unknown verb")
}
