package service

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"dyad/catalog"
	"dyad/catalog/embedded"
	"dyad/internal/ledger"
	"dyad/internal/local"
	"dyad/internal/mirror"
	"dyad/internal/proc"
)

const done = "ok"

// programStep connects in the script's own goroutine, so that only the call runs in the background.
func (s *script) programStep(p *program, verb string, args []string) func() string {
	var err error
	switch verb {
	case "sets":
		for _, setting := range slices.DeleteFunc(args, func(word string) bool { return word == "" }) {
			p.env = append(p.env, "DYAD_"+strings.Replace(setting, "=/", "="+s.dir+"/", 1))
		}
		p.hangUp()
	case "speaks":
		p.version = int64(s.number(args[0]))
	case "dies":
		p.kill()
	case "hangs-up":
		p.hangUp()
	default:
		if _, err = p.connect(); err == nil {
			return func() string { return outcome(s.programCall(p, verb, args)) }
		}
	}
	return func() string { return outcome(done, err) }
}

// programCall has the calls that read.
func (s *script) programCall(p *program, verb string, args []string) (string, error) {
	path := s.path(p.node, args[0])
	switch verb {
	case "reads":
		data, err := p.read(path)
		return s.name(data), err
	case "stats":
		st, err := p.stat(path)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.inodes[path] = st.Ino
		return fmt.Sprintf("%d %o", st.Size, st.Mode&0o777), err
	case "lists":
		names, err := p.list(path)
		return strings.Join(names, " "), err
	case "locates":
		r, _, err := p.ask(local.OpLocate, 0, path, true)
		where, _ := local.ParseLocation(r.Payload)
		return fmt.Sprintf("%d on %s", where.Size, where.Owner), err
	case "slices":
		length := cmp.Or(args[2], strconv.Itoa(math.MaxInt64))
		r, err := p.call(local.Request{Op: local.OpRead, Path: path, A: int64(s.number(cmp.Or(args[1], "0"))), B: int64(s.number(length)),
			Version: uint64(s.number(cmp.Or(args[3], "0")))})
		return s.name(r.data), err
	case "fetches":
		return done, p.tell(local.OpFetch, local.Read|local.Tree, path)
	case "fetches-file":
		return done, p.tell(local.OpFetch, local.Read, path)
	case "prefetches", "queues":
		req := local.Request{Op: local.OpPrefetch, Flags: map[string]local.Flags{"prefetches": local.Wait}[verb]}
		for _, name := range slices.DeleteFunc(args, func(word string) bool { return word == "" }) {
			req.Rest = append(append(req.Rest, s.path(p.node, name)...), 0)
		}
		_, err := p.call(req)
		return done, err
	case "counts-links":
		st, err := p.stat(path)
		return fmt.Sprint(st.Nlink), err
	case "was-told":
		return strconv.Itoa(strings.Count(p.notices, strings.TrimSpace(strings.Join(args, " ")))), nil
	case "would-ask-again":
		r, _, err := p.ask(local.OpOpen, local.Read, path, true)
		return fmt.Sprint(r.Outcome&(local.Published|local.PublishedDir) != 0), err
	case "connects":
		return done, nil
	}
	return s.programMount(p, verb, path, args)
}

func (s *script) programChange(p *program, verb, path string, args []string) (err error) {
	changed := func(err error) error { return cmp.Or(err, p.tell(local.OpChanged, 0, path)) }
	call := func(op local.Op, a, b int) error {
		_, err := p.call(local.Request{Op: op, A: int64(a), B: int64(b)})
		return err
	}
	switch verb {
	case "writes":
		return p.write(path, openModes[args[2]], s.content(args[1]))
	case "opens":
		return p.open(path, openModes[args[1]])
	case "asks":
		return p.tell(local.OpOpen, openModes[args[1]].flags, path)
	case "inherits":
		if p.files[path], err = os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0); err != nil {
			return err
		}
		return p.tell(local.OpHold, local.Write|map[string]local.Flags{"mapped": local.Mapped}[args[1]], path)
	case "puts":
		_, err = p.files[path].Write(s.content(args[1]))
	case "extends":
		return extend(p.files[path], int64(s.number(args[1])))
	case "closes":
		return p.close(path, 0)
	case "abandons":
		return p.close(path, local.Abandon)
	case "fails-to-open":
		return p.tell(local.OpRelease, local.Failed, path)
	case "shuts":
		return p.files[path].Close()
	case "releases":
		return p.tell(local.OpRelease, 0, path)
	case "removes":
		return p.remove(path)
	case "renames":
		return p.rename(path, s.path(p.node, args[1]), 0)
	case "exchanges":
		return p.rename(path, s.path(p.node, args[1]), local.Exchange)
	case "has-removed":
		return p.tell(local.OpRemove, 0, path)
	case "has-renamed":
		return p.renamed(path, s.path(p.node, args[1]), 0)
	case "links":
		return changed(os.Link(s.path(p.node, args[1]), path))
	case "symlinks":
		return changed(os.Symlink(strings.Replace(args[1], "~", p.node.Producer, 1), path))
	case "chmods":
		mode, _ := strconv.ParseUint(args[1], 8, 32)
		return changed(os.Chmod(path, os.FileMode(mode)))
	case "publishes":
		return p.tell(local.OpPublish, local.Tree, path)
	case "seals":
		return p.tell(local.OpSeal, 0, path)
	case "begins":
		return call(local.OpTaskBegin, s.number(cmp.Or(args[0], "1")), 0)
	case "ends":
		return call(local.OpTaskEnd, int(proc.Exited(s.number(args[0])).Status), p.process.Process.Pid)
	case "exits":
		for _, file := range p.files {
			file.Close()
		}
		defer p.kill()
		return call(local.OpExit, s.number(args[0]), 0)
	default:
		return s.programNames(p, verb, path, args)
	}
	return err
}

func (s *script) nodeStep(n *rigNode, verb string, args []string) (string, error) {
	gates := map[string]*gate{"appends": &n.appends, "reads": &n.reads, "following": &n.following, "answers": &n.answers, "arrivals": &n.arrivals}
	switch verb {
	case "stops":
		n.stop()
	case "dies":
		n.kill()
	case "is-lost":
		n.kill()
		return done, errors.Join(os.RemoveAll(n.Producer), os.RemoveAll(n.StateDir))
	case "loses-files":
		return done, errors.Join(os.RemoveAll(n.Producer), os.Mkdir(n.Producer+"-inode", 0o700))
	case "ends-rules":
		lost := slices.DeleteFunc(args, func(word string) bool { return word == "" })
		return done, cmp.Or(n.service.router.Inherit(s.t.Context(), lost), n.service.router.EndRules(s.t.Context(), lost))
	case "starts":
		n.start()
	case "restarts":
		n.kill()
		n.start()
	case "holds":
		gates[args[0]].shut()
	case "resumes":
		gates[args[0]].open()
	case "held":
		return strconv.FormatInt(gates[args[0]].held.Load(), 10), nil
	case "damages":
		n.damage.Store(int64(s.number(args[0])))
	case "cannot-append":
		n.refusal.Store(new(error(unix.ENOSPC)))
	case "can-append":
		n.refusal.Store(nil)
	case "appends-again":
		return done, n.Catalog.Append(s.t.Context(), catalog.DefaultNamespace, *n.lastBatch.Load())
	case "runs-fast":
		ahead, _ := time.ParseDuration(args[0])
		n.service.store.NewVersion(uint64(time.Now().Add(ahead).UnixNano()))
	case "catches-up":
		return done, n.service.store.Find(catalog.DefaultNamespace).Refresh(s.t.Context())
	case "resets":
		n.counter(args[0]).Store(0)
	case "count":
		return strconv.FormatInt(n.count(args[0]), 10), nil
	case "unfinished":
		var names []string
		for _, file := range n.service.status().Unfinished {
			names = append(names, filepath.Base(file.Path))
		}
		slices.Sort(names)
		return strings.Join(names, " "), nil
	case "set-aside":
		var files []string
		for _, file := range n.service.status().SetAside {
			data, _ := os.ReadFile(file.Path)
			files = append(files, filepath.Base(file.Path)+"="+s.name(data))
		}
		return strings.Join(files, " "), nil
	case "forgets":
		return done, os.Remove(n.StateDir + "/ledger")
	case "kept-inode":
		var st unix.Stat_t
		err := unix.Stat(s.path(n, args[0]), &st)
		return strconv.FormatBool(st.Ino == s.inodes[s.path(n, args[0])]), err
	case "served-request-of":
		served := regexp.MustCompile(`"request":(\d+),"peer":"` + args[0] + `"`).FindStringSubmatch(n.log.String())
		return strconv.FormatBool(served != nil && strings.Contains(s.nodes[s.number(args[0])].log.String(), `"request":`+served[1]+`,"pid"`)), nil
	case "disk":
		return s.diskStep(n, args[0], s.path(n, args[1]), args[2])
	default:
		return "", errors.New("unknown verb")
	}
	return done, nil
}

func (n *rigNode) counter(what string) *atomic.Int64 {
	m := n.service.counts
	return map[string]*atomic.Int64{"published": &m.FilesPublished, "fetched": &m.FilesFetched, "bytes": &m.Fetch.Bytes,
		"served": &m.BytesServed, "loaded": &m.FilesFromOrigin, "from-origin": &m.BytesFromOrigin, "flushed": &m.FilesFlushed, "ahead": &m.FilesReadAhead, "hits": &m.Hits,
		"misses": &m.Misses, "saved": &m.FilesSaved, "saved-bytes": &m.BytesSaved, "replicated": &m.FilesReplicated,
		"evictions": &m.Evictions, "damaged": &m.Fetch.ChecksumFailures, "appends": &m.Catalog.Appends,
		"summed": &m.BytesSummed, "early": &m.BytesEarly, "unread": &m.BytesUnread, "requests": &n.requests}[what]
}

func (n *rigNode) count(what string) int64 {
	var count int
	switch what {
	case "waiters":
		count = n.service.status().Waiters
	case "outstanding":
		return n.service.status().OutstandingFiles
	case "replicas":
		return n.service.store.ReplicaBytes()
	case "writers":
		count = n.service.status().Writers
	case "cached":
		return n.service.store.CachedBytes()
	case "unnamed":
		// These are files that are open and have no name, such as those that blocks arrive in.
		links, _ := filepath.Glob("/proc/self/fd/*")
		for _, link := range links {
			if target, _ := os.Readlink(link); strings.HasPrefix(target, n.Consumer+"/") && strings.HasSuffix(target, " (deleted)") {
				count++
			}
		}
	case "sums":
		// A file that is being summed is marked as complete.
		for _, d := range n.service.store.Dirs() {
			for _, name := range d.DraftNames() {
				if r := d.File(name).Record(); r.Flags&ledger.Held != 0 {
					count++
				}
			}
		}
	default:
		return n.counter(what).Load()
	}
	return int64(count)
}

// diskStep does what a program without DYAD would.
func (s *script) diskStep(n *rigNode, verb, path, arg string) (string, error) {
	switch verb {
	case "writes":
		return done, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, s.content(arg), 0o644))
	case "reads":
		data, err := os.ReadFile(path)
		return s.name(data), err
	case "removes":
		return done, os.RemoveAll(path)
	case "renames":
		return done, os.Rename(path, s.path(n, arg))
	case "links":
		return done, os.Link(s.path(n, arg), path)
	case "symlinks":
		return done, os.Symlink(arg, path)
	case "stores":
		var st unix.Stat_t
		err := unix.Stat(path, &st)
		return strconv.FormatInt(st.Blocks*512, 10), err
	case "holes":
		return done, errors.Join(os.WriteFile(path, []byte("start"), 0o644), os.Truncate(path, int64(s.number(arg))))
	case "scribbles":
		return done, scribble(path, int64(s.number(arg)))
	case "mkfifo":
		return done, unix.Mkfifo(path, 0o600)
	case "feeds":
		fifo, err := os.OpenFile(path, os.O_WRONLY, 0)
		return done, errors.Join(err, fifo.Close())
	case "lists":
		entries, err := os.ReadDir(path)
		var names []string
		for _, entry := range slices.DeleteFunc(entries, func(e os.DirEntry) bool { return e.Name() == local.PrivateDir }) {
			names = append(names, regexp.MustCompile(`^\.dyad-tmp-.*`).ReplaceAllString(entry.Name(), "PART"))
		}
		return strings.Join(names, " "), err
	}
	return "", errors.New("unknown verb")
}

func (s *script) groupStep(verb string, args []string) (string, error) {
	var limit unix.Rlimit
	must(s.t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	switch verb {
	case "disband", "adjourn":
		group, err := embedded.OpenGroup(s.dir, false)
		must(s.t, err)
		if verb == "adjourn" {
			return done, group.Adjourn(mirror.StopBatch())
		}
		return done, group.Disband()
	case "descriptors":
		s.t.Cleanup(func() { _ = unix.Setrlimit(unix.RLIMIT_NOFILE, &limit) })
		return done, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: map[string]uint64{"run-out": 3, "return": limit.Max}[args[0]], Max: limit.Max})
	case "sleep":
		pause, err := time.ParseDuration(args[0])
		time.Sleep(pause)
		return done, err
	}
	return "", errors.New("unknown verb")
}

// extend adds zeros. In a huge file it writes one of them to each of many blocks,
// since a checksum passes over a hole in no time.
func extend(file *os.File, size int64) error {
	const slowPart = 32 << 30
	old, err := file.Stat()
	if err != nil {
		return err
	}
	err = file.Truncate(size)
	for at := old.Size(); err == nil && size > slowPart && at < slowPart; at += 1 << 20 {
		_, err = file.WriteAt([]byte{0}, at)
	}
	return err
}
