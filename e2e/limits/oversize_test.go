package limits

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sync/errgroup"

	"github.com/quoinkv/quoin/e2e/harness"
)

func refusedWith(err error, text string) error {
	switch {
	case err == nil:
		return errors.New("it was accepted")
	case !strings.Contains(err.Error(), text):
		return fmt.Errorf("the refusal does not say %q: %w", text, err)
	}
	return nil
}

func TestInputPastALimitIsRefusedInLittleMemory(t *testing.T) {
	m, ctx := startOne(t), harness.Context(t)
	stubs := m.Stubs()
	putOf := func(r *pb.PutRequest) func() error {
		return func() error { _, err := stubs.KV.Put(ctx, r); return err }
	}
	txnOf := func(r *pb.TxnRequest) func() error {
		return func() error { _, err := stubs.KV.Txn(ctx, r); return err }
	}
	post := func(path, body string) func() error {
		return func() error {
			code, reply, err := m.Fetch(ctx, http.MethodPost, path, body)
			if err == nil && code != http.StatusOK {
				err = fmt.Errorf("%d %s", code, reply)
			}
			return err
		}
	}
	deep := &pb.TxnRequest{}
	for range 300 {
		deep = &pb.TxnRequest{Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestTxn{RequestTxn: deep}}}}
	}

	check := limitGrowth(t, m, maxGrowth)
	for _, c := range []struct {
		name, refusal string
		call          func() error
	}{
		{"a value", "request is too large", putOf(&pb.PutRequest{Key: []byte("k"), Value: make([]byte, 1600<<10)})},
		{"a key", "request is too large", putOf(&pb.PutRequest{Key: make([]byte, 1600<<10)})},
		{"a message", "larger than max", putOf(&pb.PutRequest{Key: []byte("k"), Value: make([]byte, 8*megabyte)})},
		{"a deep txn", "too many operations", txnOf(deep)},
		{"a txn of empty parts", "too many operations", txnOf(&pb.TxnRequest{Compare: slices.Repeat([]*pb.Compare{{}}, 500_000)})},
		{"a JSON body", "large", post("/v3/kv/put", `{"key":"`+strings.Repeat("a", 12*megabyte)+`"}`)},
		{"deep JSON", "400", post("/v3/kv/txn", strings.Repeat(`{"success":[{"request_txn":`, 50_000))},
		{"JSON of empty parts", "400", post("/v3/kv/txn", `{"compare":[{}`+strings.Repeat(`,{}`, 500_000)+`]}`)},
		{"a role's name", "limit", func() error {
			_, err := stubs.Auth.RoleAdd(ctx, &pb.AuthRoleAddRequest{Name: strings.Repeat("r", 2000)})
			return err
		}},
	} {
		var callers errgroup.Group
		for range 8 {
			callers.Go(func() error { return refusedWith(c.call(), c.refusal) })
		}
		if err := callers.Wait(); err != nil {
			t.Errorf("%s: %.300v", c.name, err)
		}
		t.Logf("after %s, the peak is %d MB", c.name, memory(t, m, "VmHWM")/megabyte)
	}
	check()
	harness.Eventually(t, "it still serves", func(ctx context.Context) error { return put(ctx, stubs.KV, "k") })
}
