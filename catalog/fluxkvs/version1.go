//go:build flux

package fluxkvs

// In version 1 of the format every node appended to the log itself. A namespace
// held, each behind prefix1:
//
//	id.ID       a random number: the log's lineage
//	ID          a token that was never spent
//	head        a link to the open segment
//	sN.batches  the open segment and the one before it, a piece for each batch
//	old.X.X…    older segments, by the count of N's hexadecimal digits and then each digit

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"

	"dyad/internal/journal"
)

// prefix1 is that of version 1, which the secret and the roster still have.
const prefix1 = "dyad1-"

// readVersion1 is for a namespace without a log of the present version. The
// condition that it returns also removes a log of version 1.
func (s store) readVersion1(ctx context.Context, top directory) (log stored, err error) {
	log.condition = []operation{claim(snapshotDir), mkdir(snapshotDir)}
	if _, begun := top[prefix1+"id"]; !begun {
		return log, nil
	}
	ids, err := s.subdirectory(ctx, top, prefix1+"id")
	if err != nil {
		return log, err
	}
	for name := range ids {
		log.Lineage, _ = strconv.ParseUint(name, 16, 64)
		log.condition = append(log.condition, token{name: prefix1 + name}.spend()...)
	}
	var head struct{ Target string }
	_ = json.Unmarshal(top[prefix1+"head"].Data, &head)
	open, _ := strconv.Atoi(strings.TrimPrefix(head.Target, prefix1+"s"))
	if open < 1 || log.Lineage == 0 {
		return log, errDamaged
	}
	for number := 1; number <= open; number++ {
		batches, err := s.segment(ctx, top, number, open)
		if err != nil {
			return log, err
		}
		for _, batch := range batches {
			log.Tail = journal.Append(log.Tail, batch)
		}
	}
	for name := range top {
		if strings.HasPrefix(name, prefix1) && name != prefix1+"group" {
			log.condition = append(log.condition, unlink(name))
		}
	}
	log.Epoch = rand.Uint64() | 1
	log.tail, err = s.extend(ctx, tail{}, log.Tail)
	return log, err
}

func (s store) segment(ctx context.Context, top directory, number, open int) ([][]byte, error) {
	path := []string{fmt.Sprint(prefix1, "s", number)}
	if number+1 < open {
		digits := strconv.FormatInt(int64(number), 16)
		path = append([]string{prefix1 + "old", strconv.Itoa(len(digits))}, strings.Split(digits, "")...)
	}
	dir, err := s.subdirectory(ctx, top, path...)
	if err != nil {
		return nil, err
	}
	return s.pieces(ctx, dir, "batches")
}
