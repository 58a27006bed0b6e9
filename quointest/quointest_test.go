package quointest_test

import (
	"context"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/goleak"

	"github.com/quoinkv/quoin"
	"github.com/quoinkv/quoin/quointest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func put(t *testing.T, client *clientv3.Client, value string) {
	t.Helper()
	if _, err := client.Put(t.Context(), "key", value); err != nil {
		t.Fatal(err)
	}
}

func wantValue(t *testing.T, client *clientv3.Client, want string, options ...clientv3.OpOption) {
	t.Helper()
	got, err := client.Get(t.Context(), "key", options...)
	if err != nil {
		t.Fatal(err)
	}
	if len(got.Kvs) != 1 || string(got.Kvs[0].Value) != want {
		t.Fatalf("key = %v, want %q", got.Kvs, want)
	}
}

func TestNewTakesOptions(t *testing.T) {
	client := quointest.New(t, func(cfg *quoin.Config) { cfg.MaxRequestBytes = 1000 })
	put(t, client, "small")
	if _, err := client.Put(t.Context(), "key", string(make([]byte, 2000))); err == nil {
		t.Error("a put over the option's limit succeeded")
	}
	wantValue(t, client, "small")
}

func TestDataAndEndpointsOutliveARestartOfAll(t *testing.T) {
	cluster := quointest.NewCluster(t, 3)
	client := cluster.Client()
	put(t, client, "kept")
	cluster.Stop(cluster.Members()...)
	cluster.Start(cluster.Members()...)
	wantValue(t, client, "kept")
}

func TestAPartitionedLeaderIsReplacedAndCatchesUp(t *testing.T) {
	cluster := quointest.NewCluster(t, 3)
	old := cluster.Leader()
	oldClient := old.Client()
	put(t, oldClient, "before")

	cluster.Partition(old)
	leader := cluster.Leader()
	if leader == old {
		t.Fatal("the member that was cut off still counts as leader")
	}
	put(t, leader.Client(), "after")
	wantValue(t, oldClient, "before", clientv3.WithSerializable())
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if got, err := oldClient.Get(ctx, "key"); err == nil {
		t.Fatalf("the member that was cut off answered a linearizable read: %v", got.Kvs)
	}

	cluster.Heal()
	wantValue(t, oldClient, "after")
}
