package local

import (
	"bytes"
	"encoding/hex"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

func unhex(text string) []byte {
	b, _ := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	return b
}

// Frames of version 1, written out from docs/socket-protocol.md.
var (
	version1Request = unhex("05000000 0900 0200 00020000 00000000 0100000000000000 feffffffffffffff 0300000000000000 2f61 2f6262")
	version1Reply   = unhex("02000000 0300 0c00 1c000000 00000000 ffffffffffffffff")
)

func TestVersion1Frames(t *testing.T) {
	request := Request{Op: OpRename, Flags: Exchange, A: 1, B: -2, Version: 3, Path: "/a", Rest: []byte("/bb")}
	size, err := RequestSize(version1Request)
	if got := ParseRequest(version1Request); err != nil || size != len(version1Request) || !reflect.DeepEqual(got, request) {
		t.Errorf("read %+v, of %d bytes: %v", got, size, err)
	}
	if got := request.Append(nil); !bytes.Equal(got, version1Request) {
		t.Errorf("wrote %x", got)
	}
	reply := Reply{Kind: Data, Outcome: Placeholder | Published, Errno: syscall.Errno(28), Value: -1}
	if got, length, err := parseReplyHeader(version1Reply); err != nil || length != 2 || !reflect.DeepEqual(got, reply) {
		t.Errorf("read %+v, of %d bytes: %v", got, length, err)
	}
	reply.Payload = []byte("ok")
	if got := reply.AppendHeader(nil); !bytes.Equal(got, version1Reply) {
		t.Errorf("wrote %x", got)
	}
}

func TestNumbersAreThoseOfTheSpecification(t *testing.T) {
	text, err := os.ReadFile("../../docs/socket-protocol.md")
	must(t, err)
	specified := map[string]int{}
	for _, match := range regexp.MustCompile("[|,] (\\d+) `([A-Z_]+)`").FindAllStringSubmatch(string(text), -1) {
		specified[match[1]+" "+match[2]]++
	}
	ours := map[string]int{"HELLO": int(OpHello), "OPEN": int(OpOpen), "STAT": int(OpStat), "LIST": int(OpList), "HOLD": int(OpHold),
		"RELEASE": int(OpRelease), "EXIT": int(OpExit), "CHANGED": int(OpChanged), "RENAME": int(OpRename), "REMOVE": int(OpRemove),
		"PUBLISH": int(OpPublish), "FETCH": int(OpFetch), "LOCATE": int(OpLocate), "READ": int(OpRead), "PREFETCH": int(OpPrefetch),
		"SEAL": int(OpSeal), "TASK_BEGIN": int(OpTaskBegin), "TASK_END": int(OpTaskEnd), "STATUS": int(OpStatus), "STOP": int(OpStop),
		"ROUTE": int(OpRoute), "PROBE": int(OpProbe), "DONE": int(Done), "WAITING": int(Waiting), "NOTICE": int(Notice), "DATA": int(Data),
		"TRACK": int(Track), "AGAIN": int(Again), "PLACEHOLDER": int(Placeholder), "PUBLISHED": int(Published), "WRITE": int(Write),
		"CREATE": int(Create), "TRUNCATE": int(Truncate), "EXCLUSIVE": int(Exclusive), "NO_WAIT": int(NoWait), "MAPPED": int(Mapped),
		"FAILED": int(Failed), "TREE": int(Tree), "EXCHANGE": int(Exchange), "DIRECTORY": int(Directory), "WAIT": int(Wait), "ABANDON": int(Abandon)}
	for name, number := range ours {
		if specified[strconv.Itoa(number)+" "+name] == 0 {
			t.Errorf("%s is %d here, but not in the specification", name, number)
		}
	}
}

func TestOversizedFramesAreRefused(t *testing.T) {
	for header, fits := range map[string]bool{"00001000 0200 0000": true, "01001000 0200 0000": false, "01000000 0200 0200": false} {
		if _, err := RequestSize(unhex(header)); (err == nil) != fits {
			t.Errorf("%s gave %v", header, err)
		}
	}
	if _, _, err := parseReplyHeader(slices.Concat(unhex("01001000"), version1Reply[4:])); err == nil {
		t.Error("an oversized reply was accepted")
	}
}

func TestVersion1Payloads(t *testing.T) {
	location := unhex("0100000000000000 0200000000000000 0300000000000000 a4810000 ffffffff 6e31")
	if got, err := ParseLocation(location); err != nil || got != (Location{1, 2, 3, 0o100644, NoRank, "n1"}) {
		t.Errorf("got %+v, %v", got, err)
	}
	if got, err := ParseProgress(unhex("0100000000000000 0200000000000000 0300000000000000 0400000000000000")); err != nil || got != (Progress{1, 2, 3, 4}) {
		t.Errorf("got %+v, %v", got, err)
	}
	var names []string
	err := EachListed([]byte("\x00unknown\x00\xffhidden\x00\x08cut"), func(kind byte, name string) { names = append(names, strconv.Itoa(int(kind))+name) })
	if err == nil || !slices.Equal(names, []string{"0unknown", "255hidden"}) {
		t.Errorf("got %q, %v", names, err)
	}
}

// Whatever is accepted encodes to the same bytes again.
func FuzzFrames(f *testing.F) {
	for _, seed := range [][]byte{version1Request, version1Reply, make([]byte, 32), make([]byte, sightSize), make([]byte, loanSize), []byte("\x04d\x00\x08f\x00")} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		same := func(what string, again, original []byte, err error) {
			if err == nil && !bytes.Equal(again, original) {
				t.Errorf("the %s came back as %x", what, again)
			}
		}
		location, err := ParseLocation(b)
		same("location", location.Append(nil), b, err)
		progress, err := ParseProgress(b)
		same("progress", progress.Append(nil), b, err)
		sight, err := ParseSight(b)
		same("sight", sight.Append(nil), b, err)
		loan, err := ParseLoan(b)
		same("loan", loan.Append(nil), b, err)
		var listing []byte
		err = EachListed(b, func(kind byte, name string) { listing = append(append(append(listing, kind), name...), 0) })
		same("listing", listing, b, err)
		if len(b) < RequestHeader {
			return
		}
		frame := slices.Concat(b[:12], make([]byte, 4), b[16:])
		if reply, length, err := parseReplyHeader(b); err == nil {
			reply.Payload = make([]byte, length)
			same("reply", reply.AppendHeader(nil), frame[:ReplyHeader], nil)
		}
		if size, err := RequestSize(b); err == nil && size <= len(b) {
			request := ParseRequest(b[:size])
			same("request", request.Append(nil), frame[:size], nil)
		}
	})
}
