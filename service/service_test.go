package service

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"dyad/catalog"
	"dyad/internal/local"
)

func startRig(t *testing.T, nodes int) *rig {
	r := newRig(t, nodes)
	for _, n := range r.nodes {
		n.start()
	}
	return r
}

func (n *rigNode) connected(env ...string) *program {
	p := n.program(env...)
	_, err := p.connect()
	must(n.rig.t, err)
	return p
}

func (p *program) mustWrite(name, text string) {
	must(p.node.rig.t, p.write(p.node.Producer+"/"+name, openModes[""], []byte(text)))
}

func TestFinishedProgramsLeaveNothingBehind(t *testing.T) {
	n := startRig(t, 1).nodes[0]
	p := n.program()
	for i := range 300 {
		dir := fmt.Sprint(n.rig.dir, "/p", i)
		p.env = []string{"DYAD_PATH_PRODUCER=" + dir, fmt.Sprint("DYAD_KVS_NAMESPACE=n", i%100)}
		_, err := p.connect()
		must(t, errors.Join(err, p.write(dir+"/f", openModes[""], []byte("text")), p.remove(dir+"/f")))
		p.hangUp()
	}
	for i := range 300 {
		p.env = []string{"DYAD_PATH_PRODUCER=" + n.Producer, "DYAD_TASK_OUT=" + n.Producer + "/out", fmt.Sprint("DYAD_TASK=", i+1)}
		_, err := p.connect()
		must(t, errors.Join(err, p.tell(local.OpTaskBegin, 0, ""), p.tell(local.OpTaskEnd, 0, "")))
		p.hangUp()
	}
	s := n.service.store
	if !eventually(func() bool { s.Sweep(0); return len(s.Spaces()) == 1 && len(s.Dirs()) == 1 }) {
		t.Errorf("%d namespaces and %d directories are open", len(s.Spaces()), len(s.Dirs()))
	}
	must(t, s.Find(catalog.DefaultNamespace).Refresh(t.Context()))
	n.stop()
	n.start()
	n.stop()
	if info, err := os.Stat(n.StateDir + "/ledger"); err != nil || info.Size() > 400 {
		t.Errorf("the ledger keeps %d bytes: %v", info.Size(), err)
	}
}

func TestStatusProbeRouteAndStop(t *testing.T) {
	r := newRig(t, 2)
	r.nodes[0].Metrics = "0"
	for _, n := range r.nodes {
		n.start()
	}
	p := r.nodes[0].connected()
	p.mustWrite("f", "text")
	var status local.Status
	var probes []local.Probe
	for op, into := range map[local.Op]any{local.OpStatus: &status, local.OpProbe: &probes} {
		answer, err := p.call(local.Request{Op: op})
		must(t, errors.Join(err, json.Unmarshal(answer.data, into)))
	}
	if len(status.Nodes) != 2 || status.Nodes[0].FilesPublished != 1 || !status.Nodes[1].Reachable || len(probes) < 2 || probes[1].Error != "" {
		t.Errorf("the status is %+v, and the probes are %+v", status, probes)
	}

	request, err := http.NewRequest(http.MethodGet, "http://"+status.Nodes[0].Metrics+"/metrics", nil)
	must(t, err)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	defer response.Body.Close()
	if page, _ := io.ReadAll(response.Body); !strings.Contains(string(page), "\ndyad_published_files_total 1\n") {
		t.Errorf("the metrics are:\n%s", page)
	}

	if route, err := p.call(local.Request{Op: local.OpRoute, Rest: []byte("1")}); err != nil || !json.Valid(route.Payload[32:]) {
		t.Errorf("the route is %q, %v", route.Payload, err)
	}
	must(t, p.tell(local.OpStop, local.Tree, ""))
	for _, n := range r.nodes {
		<-n.service.StopAsked()
	}
}

func TestBadRequestsAreRefused(t *testing.T) {
	n := startRig(t, 1).nodes[0]
	p := n.connected()
	for errno, req := range map[unix.Errno]local.Request{
		unix.EPROTO:       {Op: 999},
		unix.EINVAL:       {Op: local.OpRead, Path: n.Producer + "/f", A: -1},
		unix.ENAMETOOLONG: {Op: local.OpFetch, Path: n.Producer + "/" + strings.Repeat("x", 2000)},
	} {
		if _, err := p.call(req); !errors.Is(err, errno) {
			t.Errorf("%+v gave %v", req.Op, err)
		}
	}
	for _, first := range []local.Request{{Op: local.OpStatus}, {Op: local.OpHello, A: local.NewestVersion + 1}} {
		conn, err := p.dial()
		must(t, err)
		if _, err := exchange(conn, first); !errors.Is(err, unix.EPROTO) {
			t.Errorf("%+v as the first request gave %v", first, err)
		}
		conn.Close()
	}
}

func TestPrefetchesWaitForRoomInTheirQueue(t *testing.T) {
	r := startRig(t, 2)
	r.nodes[0].connected().mustWrite("f", "text")
	consumer := r.nodes[1]
	p := consumer.connected("DYAD_TIMEOUT=0.05")
	must(t, consumer.service.store.Find(catalog.DefaultNamespace).Refresh(t.Context()))
	consumer.reads.shut()
	batch := []byte(strings.Repeat(consumer.Consumer+"/"+strings.Repeat("x", 200)+"\x00", 3000))
	for queued := 0; ; queued += len(batch) {
		_, err := p.call(local.Request{Op: local.OpPrefetch, Rest: batch})
		if errors.Is(err, unix.ETIMEDOUT) && queued > 16<<20 {
			return
		} else if err != nil || queued > 32<<20 {
			t.Fatalf("with %d bytes queued: %v", queued, err)
		}
	}
}

// Each name has one writer, whose versions count up, so a reader can tell a
// stale or mixed file. This is for the race detector; test/faults has the chaos.
func TestManyProgramsAtOnce(t *testing.T) {
	const names, rounds = 6, 120
	r := newRig(t, 3)
	r.nodes[2].Capacity = 600 << 10
	for _, n := range r.nodes {
		n.Consumer += "-in"
		n.start()
	}
	content := func(version int64) []byte {
		return []byte(strings.Repeat(fmt.Sprintf("%8d", version), []int{1, 500, 20_000}[version%3]))
	}
	var closed [names]atomic.Int64
	var work []func(*rand.Rand) error
	for i := range names {
		n := r.nodes[i%len(r.nodes)]
		writer, reader, path := n.connected(), n.connected(), fmt.Sprint(n.Producer, "/f", i)
		work = append(work, func(random *rand.Rand) (err error) {
			next := content(closed[i].Load() + 1)
			if random.IntN(2) == 0 {
				err = writer.write(path, openModes[""], next)
			} else if err = writer.write(path+".part", openModes[""], next); err == nil {
				err = writer.rename(path+".part", path, 0)
			}
			closed[i].Add(1)
			return err
		}, func(random *rand.Rand) error {
			name := random.IntN(names)
			least, path := closed[name].Load(), fmt.Sprint(n.Consumer, "/f", name)
			if _, err := reader.list(n.Consumer); err != nil {
				return err
			}
			data, err := reader.read(path)
			if err != nil {
				return err
			}
			if version, _ := strconv.ParseInt(strings.TrimSpace(string(data[:8])), 10, 64); version < least || string(data) != string(content(version)) {
				return fmt.Errorf("%s has version %d in %d bytes, after %d was closed", path, version, len(data), least)
			}
			_, err = reader.stat(path)
			return err
		})
	}
	var programs sync.WaitGroup
	for seed, step := range work {
		programs.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(seed)))
			for range rounds {
				if err := step(random); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	programs.Wait()
}
