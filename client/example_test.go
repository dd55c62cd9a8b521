package client_test

import (
	"context"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"

	"dyad/client"
	"dyad/dtl"
	"dyad/dtl/tcp"
)

// One node publishes a file, and another fetches it. On a real node, Dial needs
// no option.
func Example() {
	nodes, stop := startTwoNodes()
	defer stop()
	ctx := context.Background()

	producer := must(client.Dial(ctx, client.WithEnviron(nodes[0])))
	defer producer.Close()
	if err := os.WriteFile(filepath.Join(producer.Producer(), "result"), []byte("42"), 0o644); err != nil {
		log.Panic(err)
	}
	if err := producer.Publish(ctx, "result"); err != nil {
		log.Panic(err)
	}

	consumer := must(client.Dial(ctx, client.WithEnviron(nodes[1])))
	defer consumer.Close()
	path := must(consumer.Fetch(ctx, "result"))
	fmt.Printf("%s\n", must(os.ReadFile(path)))
	// Output: 42
}

// Five bytes come straight from the node that owns them.
func ExampleWithTransport() {
	nodes, stop := startTwoNodes()
	defer stop()
	ctx := context.Background()

	c := must(client.Dial(ctx, client.WithEnviron(nodes[1]), client.WithTransport(tcp.Backend(), dtl.Config{})))
	defer c.Close()
	file := must(c.Open(ctx, "frames/0"))
	defer file.Close()
	word := make([]byte, 5)
	must(file.ReadAt(word, 10))
	fmt.Printf("%s\n", word)
	// Output: frame
}

func ExampleClient_FS() {
	nodes, stop := startTwoNodes()
	defer stop()
	ctx := context.Background()

	c := must(client.Dial(ctx, client.WithEnviron(nodes[1])))
	defer c.Close()
	for _, name := range must(fs.Glob(c.FS(ctx), "frames/*")) {
		fmt.Printf("%s: %s\n", name, must(fs.ReadFile(c.FS(ctx), name)))
	}
	// Output: frames/0: the first frame
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}
