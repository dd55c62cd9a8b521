package service

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"strconv"
	"syscall"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"dyad/internal/local"
)

// programGrowth has the verbs for streams, blocks and reading ahead.
func (s *script) programGrowth(p *program, verb, path string, args []string) (_ string, err error) {
	switch verb {
	case "streams", "keeps":
		if p.reading[path], err = p.openToRead(local.OpOpen, local.Read|local.TakesStream, path); err != nil {
			return "", err
		}
		info, err := p.reading[path].Stat()
		return map[bool]string{true: "file", false: "stream"}[info.Mode().IsRegular()], err
	case "tails":
		p.reading[path], err = p.openToRead(local.OpFollow, map[string]local.Flags{"appends": local.Append}[args[1]], path)
	case "takes":
		data, err := p.take(p.reading[path], int64(s.number(cmp.Or(args[1], strconv.Itoa(math.MaxInt64)))))
		return cmp.Or(s.name(data), "nothing"), err
	case "drops":
		err = p.reading[path].Close()
	case "checks-run":
		_, err = p.call(local.Request{Op: local.OpStreamError, Rest: []byte(p.node.StateDir + "/marker")})
	case "runs-below-marker":
		p.env = append(p.env, "DYAD_RUN=1 "+p.node.StateDir+"/marker")
		p.hangUp()
	case "agrees":
		got, err := p.read(path)
		want, _ := os.ReadFile(s.path(s.nodes[s.number(cmp.Or(args[1], "0"))], args[0]))
		return map[bool]string{true: done, false: "other bytes"}[bytes.Equal(got, want)], err
	case "puts-at":
		_, err = p.files[path].WriteAt(s.content(args[2]), int64(s.number(args[1])))
	case "marks":
		// Such a file takes long to sum, and little room.
		for at := int64(0); err == nil && at < int64(s.number(args[1])); at += 1 << 20 {
			_, err = p.files[path].WriteAt([]byte("mark"), at)
		}
	case "reports-rewrite":
		err = p.tell(local.OpHold, local.Rewrites, path)
	case "writes-hashed", "reads-hashed":
		return done, s.hashedFiles(p, verb == "writes-hashed", path, s.number(args[1]), args[2], args[3])
	default:
		err = s.programChange(p, verb, path, args)
	}
	return done, err
}

// hashedFiles writes files of a size whose names form no series, or reads them in some order.
func (s *script) hashedFiles(p *program, write bool, dir string, count int, size, order string) error {
	var names []string
	for i := range count {
		names = append(names, fmt.Sprintf("%016x.dat", xxh3.HashString(strconv.Itoa(i))))
	}
	switch order {
	case "listed":
		listed, err := p.list(dir)
		if names = listed[:count]; err != nil {
			return err
		}
	case "shuffled":
		rand.New(rand.NewPCG(1, 1)).Shuffle(count, func(i, j int) { names[i], names[j] = names[j], names[i] })
	}
	for _, name := range names {
		content := bytes.Repeat([]byte(name[:16]), s.number(size)/16)
		if write {
			if err := p.write(dir+"/"+name, openModes[""], content); err != nil {
				return err
			}
		} else if data, err := p.read(dir + "/" + name); !bytes.Equal(data, content) {
			return cmp.Or(err, errors.New("other bytes"))
		}
	}
	return nil
}

// scribble changes a byte of a file, and leaves its modification time.
func scribble(path string, offset int64) error {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	before, _ := file.Stat()
	_, err = file.WriteAt([]byte("x"), offset)
	st := before.Sys().(*syscall.Stat_t)
	return cmp.Or(err, unix.UtimesNano(path, []unix.Timespec{unix.Timespec(st.Atim), unix.Timespec(st.Mtim)}))
}
