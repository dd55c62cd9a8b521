package service

import (
	"cmp"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"dyad/catalog"
	"dyad/internal/local"
	"dyad/internal/mirror"
	"dyad/internal/settings"
)

// neverAwaited are names that programs probe for, and that mostly never come.
var neverAwaited = []string{"__pycache__", "*.lock", "*-journal", "*-wal", ".ncrc", ".daprc", ".dodsrc", ".Renviron*", ".Rprofile"}

// program is what a HELLO said.
type program struct {
	settings.Program
	svc                *Service
	pid                int
	space              *space
	producer, consumer *store
	// viewUnknown says that the service could not check which storage it sees.
	viewUnknown bool
}

func (s *session) hello(req *local.Request, res *result) error {
	svc := s.svc
	if s.refusal != nil {
		return s.refusal
	}
	if req.A != local.Version {
		return fail(unix.EPROTO, "this program speaks protocol version %d, the service %d: use the libraries of the service's release", req.A, local.Version)
	}
	chosen, err := settings.ParseProgram(settings.FromList(local.SplitStrings(req.Rest)))
	if err == nil {
		err = svc.router.Admit(svc.ctx, chosen.Modes)
	}
	if err != nil {
		return fail(unix.EINVAL, "%v", err)
	}
	p := &program{Program: chosen, svc: svc, pid: s.pid}
	p.Origin = cmp.Or(p.Origin, svc.Origin)
	if p.Origin != "" && slices.ContainsFunc([]string{p.Producer, p.Consumer}, func(dir string) bool { return Overlap(dir, p.Origin) }) {
		return fail(unix.EINVAL, "the origin %s overlaps a managed directory: it must lie apart, since it is never written", p.Origin)
	}
	if err := p.checkView(); err != nil {
		return err
	}
	svc.cache.capacity.CompareAndSwap(0, p.Capacity)
	if p.Producer != "" || p.Consumer != "" {
		if p.space, err = svc.openSpace(cmp.Or(p.Namespace, catalog.DefaultNamespace)); err != nil {
			return err
		}
		p.producer, p.consumer = p.space.store(p.Producer), p.space.store(p.Consumer)
		p.space.follow()
	}
	s.program = p
	res.Payload = local.JoinStrings([]string{"DYAD_NODE=" + svc.Node, "DYAD_KVS_NAMESPACE=" + catalog.DefaultNamespace,
		"DYAD_PATH_PRODUCER=" + svc.Producer, "DYAD_PATH_CONSUMER=" + svc.Consumer})
	return nil
}

// Overlap reports whether one directory is, or lies below, the other.
func Overlap(a, b string) bool {
	_, below := settings.Below(a, b)
	_, above := settings.Below(b, a)
	return a != "" && b != "" && (below || above)
}

// role is a row of the table of waits in docs/files.md. Each waits in the
// cases of the one before it, and one more.
type role uint8

const (
	roleProducer role = iota
	roleBoth
	roleConsumer
	roleInput
)

// target is a path in a managed directory, and what it is to the program.
type target struct {
	store     *store
	name      string
	path      string
	role      role
	publishes bool
}

// target finds the directory that a path lies in; of two, the inner one.
func (p *program) target(file string) (target, bool) {
	t := target{path: file}
	produced, inProducer := settings.Below(p.Producer, file)
	consumed, inConsumer := settings.Below(p.Consumer, file)
	switch {
	case inProducer && p.Producer == p.Consumer:
		t.store, t.name, t.role, t.publishes = p.producer, produced, roleBoth, true
	case inProducer && (!inConsumer || len(p.Producer) > len(p.Consumer)):
		t.store, t.name, t.role, t.publishes = p.producer, produced, roleProducer, true
	case inConsumer:
		t.store, t.name, t.role = p.consumer, consumed, roleConsumer
	default:
		return t, false
	}
	in, out := innermost(p.In, file), innermost(p.Out, file)
	if t.publishes = t.publishes || out > 0; in > out {
		t.role = roleInput
	} else if out > 0 {
		t.role = roleProducer
	}
	return t, mirror.ValidName(t.name) || t.name == "" && file == t.store.Root
}

// innermost returns the length of the longest of dirs that holds file.
func innermost(dirs []string, file string) (length int) {
	for _, dir := range dirs {
		if _, ok := settings.Below(dir, file); ok {
			length = max(length, len(dir))
		}
	}
	return length
}

// below returns the target of a relative path under t.
func (t target) below(relative string) target {
	if relative != "" {
		t.name, t.path = strings.TrimPrefix(t.name+"/"+relative, "/"), t.path+"/"+relative
	}
	return t
}

func (p *program) unmanaged(file string) error {
	if t, _ := p.target(file); t.store != nil {
		if len(file) >= unix.PathMax || slices.ContainsFunc(strings.Split(file, "/"), func(part string) bool { return len(part) > unix.NAME_MAX }) {
			return &local.Error{Errno: unix.ENAMETOOLONG}
		}
		return fail(unix.EINVAL, "this is not a name that can be published")
	}
	dirs := slices.Compact(slices.DeleteFunc([]string{p.Producer, p.Consumer}, func(dir string) bool { return dir == "" }))
	return fail(unix.EINVAL, "not in a managed directory (%s): set DYAD_PATH_PRODUCER or DYAD_PATH_CONSUMER to one that holds it",
		cmp.Or(strings.Join(dirs, ", "), "there is none"))
}

// waits reports whether a call waits, given the first role in which it does.
func (p *program) waits(t target, from role, flags local.Flags) bool {
	if flags.Has(local.Wait) {
		return true
	}
	return t.role >= from && !flags.Has(local.NoWait|local.Directory|local.Truncate|local.Exclusive)
}

// neverAwaits is apart from waits, since it is needed only for absent names.
func (p *program) neverAwaits(name string) bool {
	for part := range strings.SplitSeq(name, "/") {
		matches := func(pattern string) bool {
			ok, _ := path.Match(pattern, part)
			whole, _ := path.Match(pattern, name)
			return ok || whole
		}
		if slices.ContainsFunc(neverAwaited, matches) || slices.ContainsFunc(p.NoWait, matches) {
			return true
		}
	}
	return false
}

// rankOf reads a node's name as a Flux rank.
func rankOf(node string) uint32 {
	rank, err := strconv.ParseUint(node, 10, 32)
	if err != nil {
		return local.NoRank
	}
	return uint32(rank)
}

// sharesStorageWith reports whether the program sees a node's files itself.
func (p *program) sharesStorageWith(node string) bool {
	if p.SharedStorage || p.ServiceMux <= 1 {
		return p.SharedStorage
	}
	mine, theirs, mux := rankOf(p.svc.Node), rankOf(node), uint32(p.ServiceMux)
	return mine != local.NoRank && theirs != local.NoRank && mine/mux == theirs/mux
}
