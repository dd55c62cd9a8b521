package client_test

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"dyad/client"
	"dyad/test/harness"
)

func TestKeepWhyAndTrace(t *testing.T) {
	g := harness.Start(t, harness.Options{Mode: "tcp", Flags: []string{"--trace"}})
	a, b, ctx, dest := g.Nodes[0].Dial(), g.Nodes[1].Dial(), t.Context(), g.Dir+"/saved"
	publish(t, a, "out/frame", []byte("12345"))
	check(t, b.Keep(ctx, "out", client.KeepOptions{Dest: dest, Replicas: 1}))
	var last client.Progress
	check(t, b.AwaitKept(ctx, "", func(p client.Progress) { last = p }))
	if data, err := os.ReadFile(dest + "/frame"); string(data) != "12345" || last.Files != last.AllFiles {
		t.Errorf("saved %q, %v, and the last report was %+v", data, err, last)
	}
	if kept, err := a.Kept(ctx); err != nil || len(kept.Rules) != 2 || string(kept.Rules[0].Dest) != dest || kept.Rules[1].Replicas != 1 {
		t.Errorf("the rules are %+v, %v", kept, err)
	}
	check(t, a.CancelKeep(ctx, "out"))
	want(t, a.CancelKeep(ctx, "out"), syscall.ENOENT)
	want(t, a.Keep(ctx, g.Dir, client.KeepOptions{Replicas: 1}), client.ErrUnmanaged)

	if reason, err := b.Why(ctx, "out/farme"); err != nil || reason.Cause != "spelling" {
		t.Errorf("the reason is %+v, %v", reason, err)
	}
	timeline, err := b.Trace(ctx)
	check(t, err)
	var trace strings.Builder
	if check(t, timeline.WriteJSON(&trace)); !strings.Contains(trace.String(), "replicate out/frame") {
		t.Errorf("the trace is %s", &trace)
	}
}
