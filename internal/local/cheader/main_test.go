package main

import (
	"bytes"
	"os"
	"testing"
)

func TestTheCommittedHeaderIsCurrent(t *testing.T) {
	want, err := header("../frame.go")
	if err != nil {
		t.Fatal(err)
	}
	if got, err := os.ReadFile("../../../bindings/stub/protocol.h"); err != nil || !bytes.Equal(got, want) {
		t.Errorf("run `go generate ./internal/local`: bindings/stub/protocol.h (%v) should be\n%s", err, want)
	}
}
