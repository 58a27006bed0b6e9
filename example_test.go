package quoin_test

import (
	"context"
	"fmt"
	"log"
	"os"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quoinkv/quoin"
)

func ExampleStart() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	cfg := quoin.DefaultConfig()
	cfg.DataDir = dir
	cfg.ListenClientURLs = []string{"http://127.0.0.1:0"}
	cfg.ListenPeerURLs = []string{"http://127.0.0.1:0"}
	cfg.LogLevel = "warn"
	server, err := quoin.Start(ctx, cfg)
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()

	client, err := clientv3.New(clientv3.Config{Endpoints: server.ClientURLs()})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	if _, err := client.Put(ctx, "greeting", "hello"); err != nil {
		log.Fatal(err)
	}
	got, err := client.Get(ctx, "greeting")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s at revision %d\n", got.Kvs[0].Value, got.Header.Revision)
	// Output: hello at revision 2
}
