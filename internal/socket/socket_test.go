package socket

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const hang = 30 * time.Second

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eachNetwork gives test a way to make both ends of a connection.
func eachNetwork(t *testing.T, test func(t *testing.T, pair func() (*Conn, *Conn))) {
	for network, address := range map[string]string{"unix": "socket", "tcp": "127.0.0.1:0"} {
		t.Run(network, func(t *testing.T) {
			t.Chdir(t.TempDir())
			poller, err := NewPoller()
			must(t, err)
			t.Cleanup(poller.Close)
			listener, err := net.Listen(network, address)
			must(t, err)
			defer listener.Close()
			adopt := func(raw net.Conn, err error) *Conn {
				must(t, err)
				c, err := poller.Adopt(raw.(interface {
					syscall.Conn
					io.Closer
				}))
				must(t, err)
				t.Cleanup(c.Close)
				return c
			}
			test(t, func() (*Conn, *Conn) {
				return adopt(net.Dial(network, listener.Addr().String())), adopt(listener.Accept())
			})
		})
	}
}

func TestEveryWayOfWritingOutlastsAFullSocket(t *testing.T) {
	eachNetwork(t, func(t *testing.T, pair func() (*Conn, *Conn)) {
		data := make([]byte, 8<<20)
		_, _ = rand.NewChaCha8([32]byte{}).Read(data)
		must(t, os.WriteFile("file", slices.Concat([]byte("abc"), data), 0o600))
		file, err := os.Open("file")
		must(t, err)
		defer file.Close()
		ctx := t.Context()
		for name, write := range map[string]func(*Conn) error{
			"Write":        func(c *Conn) error { return c.Write(ctx, data, false, hang) },
			"a small head": func(c *Conn) error { return c.WriteParts(ctx, data[:24], data[24:]) },
			"a large head": func(c *Conn) error { return c.WriteParts(ctx, data[:7<<20], data[7<<20:]) },
			"SendFile": func(c *Conn) error {
				sent, err := c.SendFile(ctx, int(file.Fd()), 3, int64(len(data))+1, hang)
				if sent == int64(len(data)) && errors.Is(err, io.ErrUnexpectedEOF) {
					return nil
				}
				return errors.Join(errors.New("the end of the file was not reported"), err)
			},
		} {
			a, b := pair()
			var writer errgroup.Group
			writer.Go(func() error { defer a.Close(); return write(a) })
			time.Sleep(4 * linger)
			got := make([]byte, len(data)+1)
			n, err := b.Read(ctx, got, len(got), hang)
			if writeErr := writer.Wait(); writeErr != nil || !errors.Is(err, io.ErrUnexpectedEOF) || !bytes.Equal(got[:n], data) {
				t.Errorf("%s: %v; then %d bytes and %v", name, writeErr, n, err)
			}
		}
	})
}

// More connections than may linger, with pauses on both sides of the times to
// spin and to linger.
func TestNoWakeUpIsLost(t *testing.T) {
	eachNetwork(t, func(t *testing.T, pair func() (*Conn, *Conn)) {
		var ends errgroup.Group
		for seed := range uint64(100) {
			a, b := pair()
			for side, c := range []*Conn{a, b} {
				ends.Go(func() (err error) {
					random, got := rand.New(rand.NewPCG(seed, uint64(side))), []byte{0}
					for turn := 0; turn < 40 && err == nil; turn++ {
						if turn%2 == side {
							time.Sleep(time.Duration(random.Int64N(int64(2*linger))) >> random.IntN(10))
							err = c.Write(t.Context(), []byte{byte(turn)}, false, hang)
							continue
						}
						// With no patience of its own, a read has no timer to save it.
						ctx, cancel := context.WithTimeout(t.Context(), hang)
						if _, err = c.Read(ctx, got, 1, 0); err == nil && got[0] != byte(turn) {
							err = errors.New("another turn's byte arrived")
						}
						cancel()
					}
					return err
				})
			}
		}
		must(t, ends.Wait())
		if n := blocked.Load(); n != 0 {
			t.Errorf("%d threads still count as blocked", n)
		}
	})
}

func TestWaitsEnd(t *testing.T) {
	eachNetwork(t, func(t *testing.T, pair func() (*Conn, *Conn)) {
		large := make([]byte, 64<<20)
		for name, wait := range map[string]func(context.Context, *Conn, time.Duration) error{
			"Read": func(ctx context.Context, c *Conn, patience time.Duration) error {
				_, err := c.Read(ctx, large, 1, patience)
				return err
			},
			"Write": func(ctx context.Context, c *Conn, patience time.Duration) error {
				return c.Write(ctx, large, false, patience)
			},
		} {
			c, _ := pair()
			if err := wait(t.Context(), c, 3*linger); !errors.Is(err, ErrStalled) {
				t.Errorf("%s out of patience: %v", name, err)
			}
			ctx, cancel := context.WithTimeout(t.Context(), 3*linger)
			if err := wait(ctx, c, 0); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("%s out of time: %v", name, err)
			}
			cancel()
			time.AfterFunc(3*linger, c.Interrupt)
			if err := wait(t.Context(), c, hang); err == nil || errors.Is(err, ErrStalled) {
				t.Errorf("%s interrupted: %v", name, err)
			}
		}
	})
}

func TestWatchTellsOfBytesAndHangUps(t *testing.T) {
	eachNetwork(t, func(t *testing.T, pair func() (*Conn, *Conn)) {
		for _, act := range []func(*Conn){(*Conn).Close, func(c *Conn) { must(t, c.Write(t.Context(), []byte{1}, false, 0)) }} {
			a, b := pair()
			ready, silent := b.Watch(), b.Silent()
			act(a)
			select {
			case <-ready:
			case <-time.After(hang):
				t.Fatal("no word from Watch")
			}
			if !silent || b.Silent() {
				t.Errorf("silent before: %v, after: %v", silent, b.Silent())
			}
		}
	})
}

func TestDescriptorTravelsWithItsMessage(t *testing.T) {
	eachNetwork(t, func(t *testing.T, pair func() (*Conn, *Conn)) {
		a, b := pair()
		if !a.local {
			return
		}
		must(t, a.WriteWithFile(t.Context(), []byte("frame"), unix.Stdin))
		message, control := make([]byte, 16), make([]byte, unix.CmsgSpace(4))
		n, size, _, _, err := unix.Recvmsg(b.fd, message, control, 0)
		if err != nil || string(message[:n]) != "frame" || size != len(control) {
			t.Errorf("got %q and %d bytes of control: %v", message[:max(n, 0)], size, err)
		}
	})
}
