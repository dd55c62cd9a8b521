//go:build ucx

package ucx

import (
	"bytes"
	"context"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"dyad/dtl"
)

func TestAnOwnerThatSharesMemoryNeedsNoBufferToPush(t *testing.T) {
	want := make([]byte, 5<<20+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(want)
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, want, 0o600); err != nil {
		t.Fatal(err)
	}
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { file.Close() })
	for tls, shared := range map[string]bool{"sm": true, "tcp": false} {
		t.Setenv("UCX_TLS", tls)
		owner, err := Backend().Open(dtl.Config{Handler: func(_ context.Context, _ []byte, reply *dtl.Reply) error {
			reply.FD, reply.Length = int(file.Fd()), int64(len(want))
			return nil
		}})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { owner.Close() })
		var got bytes.Buffer
		if err := mustOpen(t, dtl.Config{}).Fetch(t.Context(), owner.Addr(), nil, &got); err != nil || !bytes.Equal(got.Bytes(), want) {
			t.Fatalf("over %s: %d bytes, %v", tls, got.Len(), err)
		}
		f := fabricOf(owner)
		f.mu.Lock()
		registered := len(f.buffers)
		f.mu.Unlock()
		if (registered == 0) != shared {
			t.Errorf("over %s the owner registered %d buffers", tls, registered)
		}
	}
}
