package harness

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// StartOnSlowLinks starts three members whose links carry 2 MB a second each way.
func StartOnSlowLinks(t testing.TB, server Program) *Cluster {
	t.Helper()
	c := New(t, Options{Server: server, Size: 3, Proxy: true})
	c.Throttle(2_000_000)
	c.Start()
	return c
}

// LargePuts is eight clients that each put one value of 1 MB after another.
type LargePuts struct {
	Done, Failed atomic.Int64
	// Stop returns once the clients have.
	Stop func()
}

// StartLargePuts spreads the clients over the given members. They stop with the test at the latest.
func StartLargePuts(t testing.TB, through ...*Member) *LargePuts {
	const clients, valueBytes = 8, 1_000_000
	value := make([]byte, valueBytes)
	rand.Read(value)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	puts := &LargePuts{Stop: func() { cancel(); running.Wait() }}
	for i := range clients {
		m := through[i%len(through)]
		kv, put := m.Dial(m.cluster.ClientTLS()).KV, &pb.PutRequest{Key: fmt.Append(nil, "/large/", i), Value: value}
		running.Go(func() {
			for ctx.Err() == nil {
				if _, err := kv.Put(ctx, put); err == nil {
					puts.Done.Add(1)
				} else if ctx.Err() == nil {
					puts.Failed.Add(1)
				}
			}
		})
	}
	t.Cleanup(puts.Stop)
	return puts
}
