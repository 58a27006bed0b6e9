package bench

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/quoinkv/quoin/e2e/harness"
	"github.com/quoinkv/quoin/internal/cli/bench"
)

// dataset is keys with Kubernetes' names, and values that do not compress. It costs the client next to nothing, since
// the client shares its cores with the server.
type dataset struct {
	names
	valueBytes int
	// random holds the values. It is longer than any compressor looks back.
	random []byte
}

func (tr *trial) newDataset(keys, valueBytes int) dataset {
	const randomBytes, maxValueBytes = 64 << 20, 1 << 20
	if keys < 1 || keys > maxNames || valueBytes < 1 || valueBytes > maxValueBytes {
		tr.t.Fatalf("there must be 1 to %d keys, with values of 1 to %d bytes", maxNames, maxValueBytes)
	}
	d := dataset{names(keys), valueBytes, make([]byte, min(keys, randomBytes/valueBytes)*valueBytes)}
	_, _ = rand.NewChaCha8([32]byte{}).Read(d.random) // never fails
	return d
}

func (d dataset) keys() int { return int(d.names) }

func (d dataset) value(n int) []byte { return d.random[n*d.valueBytes%len(d.random):][:d.valueBytes] }

// dial returns a connection whose calls fail once the member has died, where the harness's would wait for it.
func (tr *trial) dial(m *harness.Member) *harness.Stubs {
	return m.Dial(tr.ClientTLS(), grpc.WithDefaultCallOptions(grpc.WaitForReady(false)))
}

// spread has so many clients make total calls between them, and logs how far a long run has come. A client is what
// newClient returns.
func (tr *trial) spread(m *harness.Member, clients, total int, newClient func(*harness.Stubs) func(context.Context, int) error) {
	const connections = 4
	var conns [connections]*harness.Stubs
	for i := range conns {
		conns[i] = tr.dial(m)
		defer conns[i].Conn.Close()
	}
	group, ctx := errgroup.WithContext(tr.t.Context())
	var next atomic.Int64
	for i := range clients {
		call := newClient(conns[i%connections])
		group.Go(func() error {
			ctx, cancel := context.WithCancel(ctx) // or all calls would contend for one context's lock
			defer cancel()
			for n := int(next.Add(1)) - 1; n < total; n = int(next.Add(1)) - 1 {
				if err := call(ctx, n); err != nil {
					return err
				}
			}
			return nil
		})
	}
	done := make(chan error)
	go func() { done <- group.Wait() }()
	for progress := time.Tick(15 * time.Second); ; {
		select {
		case err := <-done:
			harness.Check(tr.t, err)
			return
		case <-progress:
			tr.t.Logf("%d of %d calls", min(next.Load(), int64(total)), total)
		}
	}
}

// put writes the first count keys, many in a txn.
func (tr *trial) put(m *harness.Member, d dataset, count int) {
	const clients, txnBytes, longestKey, tries = 16, 1 << 20, 128, 10
	perTxn := max(min(bench.TxnKeys, txnBytes/(d.valueBytes+longestKey)), 1)
	tr.spread(m, clients, (count+perTxn-1)/perTxn, func(stubs *harness.Stubs) func(context.Context, int) error {
		ops := make([]*pb.RequestOp, perTxn)
		for i := range ops {
			ops[i] = &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{}}}
		}
		return func(ctx context.Context, n int) error {
			first := n * perTxn
			txn := &pb.TxnRequest{Success: ops[:min(perTxn, count-first)]}
			for i, op := range txn.Success {
				put := op.GetRequestPut()
				put.Key, put.Value = d.append(put.Key[:0], first+i), d.value(first+i)
			}
			for try := 1; ; try++ {
				// The reply is not decoded. A later count shows that the keys are there.
				err := stubs.Conn.Invoke(ctx, pb.KV_Txn_FullMethodName, txn, &emptypb.Empty{})
				if overloaded := errors.Is(err, rpctypes.ErrGRPCTimeout) || errors.Is(err, rpctypes.ErrGRPCRequestTooManyRequests); !overloaded || try == tries {
					return err
				}
				tr.t.Logf("a txn is sent again: %v", err)
			}
		}
	})
}

// get reads so many random keys, and checks their values.
func (tr *trial) get(m *harness.Member, d dataset, count int) {
	const clients = 64
	tr.spread(m, clients, count, func(stubs *harness.Stubs) func(context.Context, int) error {
		req := &pb.RangeRequest{}
		return func(ctx context.Context, n int) error {
			n = int(mix(uint64(n)) % uint64(d.keys()))
			req.Key = d.append(req.Key[:0], n)
			reply, err := stubs.KV.Range(ctx, req)
			if err == nil && (len(reply.Kvs) != 1 || !bytes.Equal(reply.Kvs[0].Value, d.value(n))) {
				return fmt.Errorf("the server did not return the value of %s", req.Key)
			}
			return err
		}
	})
}

// list pages through the first count keys at one revision, as Kubernetes does.
func (tr *trial) list(m *harness.Member, d dataset, count int) {
	const pageKeys = 500
	tr.spread(m, 1, (count+pageKeys-1)/pageKeys, func(stubs *harness.Stubs) func(context.Context, int) error {
		req := &pb.RangeRequest{Key: []byte(registry), RangeEnd: []byte(registryEnd)}
		return func(ctx context.Context, n int) error {
			req.Limit = int64(min(pageKeys, count-n*pageKeys))
			page, err := stubs.KV.Range(ctx, req)
			if err != nil {
				return err
			}
			if left := int64(d.keys() - n*pageKeys); page.Count != left || int64(len(page.Kvs)) != req.Limit {
				return fmt.Errorf("with %d keys left, a page has %d and counts %d", left, len(page.Kvs), page.Count)
			}
			if req.Key = append(page.Kvs[len(page.Kvs)-1].Key, 0); n == 0 {
				req.Revision = page.Header.Revision
			}
			return nil
		}
	})
}

// wantKeys checks the number of keys at a revision, or with zero at the latest. It returns the latest.
func (tr *trial) wantKeys(m *harness.Member, revision int64, want int) int64 {
	tr.t.Helper()
	stubs := tr.dial(m)
	defer stubs.Conn.Close()
	reply, err := stubs.KV.Range(tr.t.Context(), &pb.RangeRequest{
		Key: []byte(registry), RangeEnd: []byte(registryEnd), Revision: revision, CountOnly: true,
		Serializable: true, // a learner serves no other
	})
	harness.Check(tr.t, err)
	if reply.Count != int64(want) {
		tr.t.Fatalf("%s has %d keys at revision %d, and should have %d", m.Name, reply.Count, revision, want)
	}
	return reply.Header.Revision
}
