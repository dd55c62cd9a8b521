package peer

import (
	"context"
	crand "crypto/rand"
	"math/rand/v2"
	"slices"

	"github.com/zeebo/xxh3"

	"dyad/dtl"
	"dyad/dtl/trust"
)

// AppendSummed adds a reply whose body fill supplies, with its checksum.
func AppendSummed(reply *dtl.Reply, length int64, fill func([]byte) error) error {
	start := len(reply.Head)
	head := Head{Status: OK, Length: length}
	b := head.Append(reply.Head)
	b = slices.Grow(b, int(length))
	body := b[len(b) : len(b)+int(length)]
	if err := fill(body); err != nil {
		return err
	}
	head.Sum = xxh3.Hash(body)
	head.Append(b[:start])
	reply.Head = b[:len(b)+len(body)]
	return nil
}

// AnswerPing answers with bytes that would show any damage.
func AnswerPing(req Request, reply *dtl.Reply) error {
	return AppendSummed(reply, min(req.Length, MaxRange), func(p []byte) error {
		_, err := rand.NewChaCha8([32]byte{}).Read(p)
		return err
	})
}

// TryOut makes a transfer between two rails of a back end in this process.
func TryOut(ctx context.Context, backend dtl.Backend, config dtl.Config) error {
	caller, err := backend.Open(config)
	if err != nil {
		return err
	}
	defer caller.Close()
	key := trust.NewKey([]byte(crand.Text()))
	config.Handler = key.Guard(0, config.Log, func(_ context.Context, _ []byte, reply *dtl.Reply) error {
		return AnswerPing(Request{Length: MaxRange}, reply)
	})
	owner, err := backend.Open(config)
	if err != nil {
		return err
	}
	defer owner.Close()
	_, err = Link{Transport: caller, Key: key, Addr: owner.Addr()}.Read(ctx, Request{Op: Ping}, make([]byte, MaxRange))
	return err
}
