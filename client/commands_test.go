package client_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"dyad/client"
	"dyad/test/harness"
)

func TestTreesReportProgress(t *testing.T) {
	_, producer, consumer := startPair(t)
	check(t, os.Mkdir(producer.Producer()+"/d", 0o755))
	for _, name := range []string{"a", "b", "c"} {
		check(t, os.WriteFile(producer.Producer()+"/d/"+name, []byte("12345"), 0o644))
	}
	for _, move := range []func(context.Context, string, func(client.Progress)) error{producer.PublishTree, consumer.FetchTree} {
		var last client.Progress
		check(t, move(t.Context(), "d", func(p client.Progress) { last = p }))
		if last != (client.Progress{Files: 3, AllFiles: 3, Bytes: 15, AllBytes: 15}) {
			t.Errorf("the last report was %+v", last)
		}
	}
	if data, err := os.ReadFile(consumer.Consumer() + "/d/c"); string(data) != "12345" {
		t.Errorf("fetched %q, %v", data, err)
	}
}

func TestPublishedDescribeAndFetchFile(t *testing.T) {
	_, producer, consumer := startPair(t)
	ctx := t.Context()
	publish(t, producer, "d/f", []byte("hello"))
	check(t, os.Symlink("f", producer.Producer()+"/d/link"))
	check(t, producer.Publish(ctx, "d/link"))
	check(t, os.WriteFile(producer.Producer()+"/d/local", nil, 0o600))
	if names, err := producer.Published(ctx, "d"); err != nil || !slices.Equal(names, []string{"f", "link"}) {
		t.Errorf("published: %q, %v", names, err)
	}
	_, err := consumer.Published(ctx, "absent")
	want(t, err, fs.ErrNotExist)
	_, err = consumer.Published(ctx, "d/f")
	want(t, err, syscall.ENOTDIR)
	if info, err := consumer.Describe(ctx, "d/link"); err != nil || info.Mode().Type() != fs.ModeSymlink {
		t.Errorf("the link is %v, %v", info.Mode(), err)
	}

	_, _ = consumer.FetchFile(ctx, "d")
	_, err = os.Stat(consumer.Consumer() + "/d/f")
	want(t, err, fs.ErrNotExist)
	path, err := consumer.FetchFile(ctx, "d/f")
	check(t, err)
	if data, err := os.ReadFile(path); string(data) != "hello" {
		t.Errorf("fetched %q, %v", data, err)
	}
}

func TestAnOutdatedLinkIsNotFollowed(t *testing.T) {
	_, producer, consumer := startPair(t)
	for _, name := range []string{"first", "second"} {
		publish(t, producer, name, []byte(name))
		check(t, os.Symlink(name, producer.Producer()+"/new"))
		check(t, os.Rename(producer.Producer()+"/new", producer.Producer()+"/latest"))
		check(t, producer.Publish(t.Context(), "latest"))
		if data, err := fs.ReadFile(consumer.FS(t.Context()), "latest"); string(data) != name {
			t.Errorf("read %q, %v; want %q", data, err, name)
		}
	}
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestCopyRange(t *testing.T) {
	g, producer, consumer := startPair(t)
	data := randomBytes(16 << 20)
	publish(t, producer, "f", data)
	size := int64(len(data))
	for _, span := range [][2]int64{{0, math.MaxInt64}, {7, 10}, {size - 3, 10}, {size + 1, 10}, {5, 0}} {
		var got bytes.Buffer
		n, err := consumer.CopyRange(t.Context(), &got, "f", span[0], span[1])
		rest := data[min(span[0], size):]
		if expected := rest[:min(span[1], int64(len(rest)))]; err != nil || n != int64(len(expected)) || !bytes.Equal(got.Bytes(), expected) {
			t.Errorf("%v gave %d bytes, %v", span, n, err)
		}
	}
	_, err := consumer.CopyRange(t.Context(), writerFunc(func([]byte) (int, error) { return 0, io.ErrShortWrite }), "f", 0, size)
	want(t, err, io.ErrShortWrite)

	writes := 0
	_, err = consumer.CopyRange(t.Context(), writerFunc(func(p []byte) (int, error) {
		if writes++; writes == 1 {
			g.Nodes[1].Restart()
		}
		return len(p), nil
	}), "f", 0, size)
	if want(t, err, syscall.ESTALE); err != nil && !strings.Contains(err.Error(), "read it again") {
		t.Errorf("a read that started over gave %v", err)
	}
}

func TestTasks(t *testing.T) {
	g, producer, _ := startPair(t)
	n, ctx := g.Nodes[1], t.Context()
	for dir, c := range map[string]struct {
		status syscall.WaitStatus
		err    error
	}{"good": {0, fs.ErrNotExist}, "bad": {3 << 8, syscall.EIO}} {
		task, err := producer.BeginTask(ctx, client.TaskOptions{Out: []string{dir}, PublishAtExit: true})
		check(t, err)
		command := g.Nodes[0].Preloaded("sh", "-c", "echo text > $0", producer.Producer()+"/"+dir+"/f").With(task.Environ()...).Start()
		command.OK()
		if names, _ := producer.Published(ctx, dir); len(names) > 0 {
			t.Errorf("%q were published before the task's end", names)
		}
		check(t, task.End(ctx, command.PID(), c.status))

		waiter, err := client.Dial(ctx, client.WithEnviron(append(n.Environ(), "DYAD_TASK_IN="+n.Consumer+"/"+dir)))
		check(t, err)
		defer waiter.Close()
		_, err = waiter.Stat(ctx, dir+"/absent")
		want(t, err, c.err)
		// fs.Glob by itself would call a failure "no match".
		matches, err := fs.Glob(waiter.FS(ctx), dir+"/*")
		if c.status == 0 && (err != nil || !slices.Equal(matches, []string{"good/f"})) || c.status != 0 && !errors.Is(err, c.err) {
			t.Errorf("the glob in %s gave %q, %v", dir, matches, err)
		}
	}
	_, err := producer.BeginTask(ctx, client.TaskOptions{In: []string{"/elsewhere"}})
	want(t, err, client.ErrUnmanaged)
	_, err = producer.BeginTask(ctx, client.TaskOptions{Out: []string{"two\nlines"}})
	want(t, err, syscall.EINVAL)
}

func TestAClientWithoutDirectories(t *testing.T) {
	n, ctx := harness.Start(t, harness.Options{Split: true, Mode: "tcp"}).Nodes[0], t.Context()
	c, err := client.Dial(ctx, client.WithStateDir(n.StateDir), client.WithoutDirectories(),
		client.WithEnviron([]string{"DYAD_PATH_CONSUMER=" + n.Consumer}))
	check(t, err)
	defer c.Close()
	if c.Service() != (client.Service{Node: n.Name, Producer: n.Producer, Consumer: n.Consumer}) || len(c.Environ()) > 0 {
		t.Errorf("the service is %+v, and the variables %q", c.Service(), c.Environ())
	}
	for _, name := range []string{"f", n.Consumer + "/f"} {
		_, err = c.Stat(ctx, name)
		want(t, err, client.ErrUnmanaged)
	}
	if status, err := c.Status(ctx); err != nil || len(status.Nodes) != 2 {
		t.Errorf("the status is %+v, %v", status, err)
	}
	probes, err := c.Probe(ctx)
	if err != nil || len(probes) == 0 || slices.ContainsFunc(probes, func(p client.Probe) bool { return p.Error != "" }) {
		t.Errorf("the probes are %+v, %v", probes, err)
	}
	n.Kill()
	_, err = client.Dial(ctx, client.WithEnviron(n.Environ()), client.WithPatience(0))
	want(t, err, client.ErrNoService)
	want(t, err, syscall.ECONNREFUSED)
}

func TestWhenDialStartsAService(t *testing.T) {
	inFlux, named := "FLUX_URI=local://"+t.TempDir()+"/local", "DYAD_PATH_CONSUMER="+t.TempDir()
	errJoin, errStart := errors.New("asked to join"), errors.New("asked to start")
	starter := client.WithStarter(func(_ context.Context, joinOnly bool) error {
		return map[bool]error{true: errJoin, false: errStart}[joinOnly]
	})
	stuck := client.WithStarter(func(ctx context.Context, _ bool) error { <-ctx.Done(); return ctx.Err() })
	for _, c := range []struct {
		environ []string
		option  client.Option
		err     error
	}{
		{[]string{inFlux}, starter, errJoin},
		{[]string{inFlux, named}, starter, errStart},
		{[]string{inFlux, named}, client.WithStarter(nil), client.ErrNoService},
		{[]string{"DYAD_STATE_DIR=" + t.TempDir(), named}, starter, client.ErrNoService},
		{[]string{inFlux, "DYAD_TIMEOUT=1ms"}, stuck, syscall.ETIMEDOUT},
	} {
		_, err := client.Dial(t.Context(), client.WithEnviron(c.environ), c.option)
		want(t, err, c.err)
	}
}

func TestMountAndUnmount(t *testing.T) {
	harness.NeedFUSE(t)
	g, producer, consumer := startPair(t)
	publish(t, producer, "f", []byte("hello"))
	check(t, consumer.Mount(t.Context(), g.Dir+"/m{node}"))
	point := g.Dir + "/m" + g.Nodes[1].Name
	if data, err := os.ReadFile(point + "/f"); string(data) != "hello" {
		t.Errorf("read %q, %v", data, err)
	}
	err := consumer.Mount(t.Context(), g.Dir+"/m{node}")
	if failed, _ := errors.AsType[client.MountError](err); len(failed) != 2 || !strings.Contains(err.Error(), "already mounted") {
		t.Errorf("a second mount gave %v", err)
	}
	check(t, producer.Unmount(t.Context(), ""))
	_, err = os.Stat(point + "/f")
	want(t, err, fs.ErrNotExist)
}
