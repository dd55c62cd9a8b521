package rdma

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func tree(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestOnlyActivePortsCount(t *testing.T) {
	active, down := portsIn(tree(t, map[string]string{
		"mlx5_0/ports/1/state": "1: DOWN\n", "mlx5_0/ports/2/state": "4: ACTIVE\n", "mlx5_1/ports/1/state": "2: INIT\n"}))
	if !slices.Equal(active, []string{"mlx5_0:2"}) || !slices.Equal(down, []string{"mlx5_0:1", "mlx5_1:1"}) {
		t.Errorf("active %v, down %v", active, down)
	}
}

func TestEverySlingshotDeviceOfTheJob(t *testing.T) {
	dev := tree(t, map[string]string{"cxi0": "", "cxi1": "", "cxi2": "", "cxi_sbl": ""})
	for granted, want := range map[string][]string{"": {"cxi0", "cxi1", "cxi2"}, "cxi2,cxi1,cxi3": {"cxi1", "cxi2"}} {
		if got := slingshotIn(dev, granted); !slices.Equal(got, want) {
			t.Errorf("SLINGSHOT_DEVICES=%s gives %v", granted, got)
		}
	}
}

func TestTheFastestLinkIsOfEitherKind(t *testing.T) {
	links := map[string]string{"net/eth0/speed": "25000\n", "net/lo/speed": "", "net/eth1/speed": "-1\n"}
	ethernet := fastestIn(tree(t, links))
	links["infiniband/mlx5_0/ports/1/rate"] = "100 Gb/sec (4X EDR)\n"
	if both := fastestIn(tree(t, links)); ethernet != 25 || both != 100 {
		t.Errorf("got %v and %v Gb/s", ethernet, both)
	}
}
