package service

import (
	"errors"
	"fmt"

	"dyad/internal/checksum"
	"dyad/internal/local"
)

// programMount has the calls that only a mount makes.
func (s *script) programMount(p *program, verb, path string, args []string) (string, error) {
	switch verb {
	case "looks":
		sight, err := p.look(path, map[string]local.Flags{"waiting": local.Wait, "to-open": local.Read}[args[1]])
		if sight.Seen == local.SeenVersion {
			return fmt.Sprint(sight.Size, " bytes"), err
		}
		return [...]string{"here", "", "origin", "begun", "expected", "awaited", "absent"}[sight.Seen], err
	case "leases":
		sight, err := p.look(path, 0)
		if sight.Lease == 0 {
			return "none", err
		}
		same := sight.Epoch == p.epoch
		p.epoch = sight.Epoch
		return map[bool]string{true: "same", false: "new"}[same], err
	case "borrows-again":
		// Each read plans anew what a failed worker has dropped. The result is a count of the node's.
		err := p.borrow(path, make([]byte, 1), int64(s.number(args[1]))*checksum.Block)
		return fmt.Sprint(p.node.counter(args[2]).Load()), err
	case "borrows":
		// Each piece is compared with the content that the line names.
		want, first := s.content(args[1]), s.number(args[2])
		for block := first; block < first+s.number(args[3]); block++ {
			from := block * checksum.Block
			piece := make([]byte, min(4096, len(want)-from))
			if err := p.borrow(path, piece, int64(from)); err != nil {
				return "", err
			} else if string(piece) != string(want[from:][:len(piece)]) {
				return "other bytes", nil
			}
		}
		return done, nil
	}
	return s.programKeep(p, verb, path, args)
}

// look remembers the version, as a descriptor would.
func (p *program) look(path string, flags local.Flags) (local.Sight, error) {
	r, _, err := p.ask(local.OpLook, flags, path, false)
	if err != nil {
		return local.Sight{}, err
	}
	r.lent.Close()
	sight, err := local.ParseSight(r.Payload)
	p.looked = sight.Version
	return sight, err
}

func (p *program) borrow(path string, piece []byte, offset int64) error {
	r, err := p.call(local.Request{Op: local.OpRead, Flags: local.TakesFile, Path: path, A: offset, B: int64(len(piece)), Version: p.looked})
	if err != nil || r.lent == nil {
		copy(piece, r.data)
		return err
	}
	defer r.lent.Close()
	if loan, err := local.ParseLoan(r.Payload); err != nil || offset < loan.From || offset+int64(len(piece)) > loan.To {
		return errors.Join(err, fmt.Errorf("the loan is %+v", loan))
	}
	_, err = r.lent.ReadAt(piece, offset)
	return err
}
