package quoin_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"path/filepath"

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

// Start waits for a quorum, so the members of a new cluster start side by side.
func ExampleStart_cluster() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	// On three machines these would be URLs such as https://10.0.0.1:2380.
	peers := map[string][]string{}
	for _, name := range []string{"a", "b", "c"} {
		peers[name] = []string{"unix://" + filepath.Join(dir, name+".socket")}
	}
	started := make(chan *quoin.Server)
	for name, urls := range peers {
		cfg := quoin.DefaultConfig()
		cfg.Name, cfg.DataDir = name, filepath.Join(dir, name)
		cfg.InitialCluster, cfg.ListenPeerURLs = peers, urls
		cfg.ListenClientURLs = []string{"http://127.0.0.1:0"}
		cfg.Logger = slog.New(slog.DiscardHandler)
		go func() {
			server, err := quoin.Start(ctx, cfg)
			if err != nil {
				log.Fatal(err)
			}
			started <- server
		}()
	}
	var endpoints []string
	for range peers {
		server := <-started
		defer server.Close()
		endpoints = append(endpoints, server.ClientURLs()...)
	}

	client, err := clientv3.New(clientv3.Config{Endpoints: endpoints})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	list, err := client.MemberList(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(list.Members), "members")
	// Output: 3 members
}
