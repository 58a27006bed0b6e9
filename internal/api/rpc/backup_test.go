package rpc

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/quoinkv/quoin/internal/api/flow"
	"github.com/quoinkv/quoin/internal/api/wire"
	"github.com/quoinkv/quoin/internal/config"
)

func TestAnExportThatIsNotReadIsGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget, err := flow.NewBudget(config.Config{}, nil, nil)
		if err != nil {
			t.Fatal(err)
		}
		defer budget.Close()
		transport := wire.NewTransport(config.Config{}, budget, nil, nil)
		defer transport.Stop(t.Context())

		start, result := time.Now(), make(chan error)
		unread := transport.Open(t.Context(), func(_ any, raw grpc.ServerStream) error {
			c := &Call{Context: raw.Context()}
			c.Wire = wire.NewStream(raw, &c.Flow, &wire.Counters{Sent: prometheus.NewCounter(prometheus.CounterOpts{Name: "sent"})})
			c.Flow = budget.Open("host", &c.Wire.Conn.Outbox)
			result <- sendChunk(c, &pb.SnapshotResponse{Blob: make([]byte, exportChunkBytes)})
			return nil
		}, "host", nil)
		defer unread.Close()
		err = <-result
		if took := time.Since(start); !errors.Is(err, errExportUnread) || took != time.Minute {
			t.Errorf("got %v after %v", err, took)
		}
	})
}
