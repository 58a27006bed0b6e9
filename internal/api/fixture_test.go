package api_test

import (
	"context"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin/internal/api/lockpb/locktest"
	"github.com/quoinkv/quoin/quointest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// stubs call one member through raw gRPC, which hides nothing by trying again.
type stubs struct {
	pb.KVClient
	pb.LeaseClient
	pb.MaintenanceClient
	locktest.LockClient
	locktest.ElectionClient

	t      *testing.T
	ctx    context.Context
	conn   *grpc.ClientConn
	member *quointest.Member
}

func startOne(t *testing.T, options ...quointest.Option) *stubs {
	t.Helper()
	return dialStubs(t, quointest.NewCluster(t, 1, options...).Members()[0])
}

func dialStubs(t *testing.T, m *quointest.Member, options ...grpc.DialOption) *stubs {
	t.Helper()
	s := dialEndpoint(t, m.Endpoint(), options...)
	s.member = m
	return s
}

func dialEndpoint(t *testing.T, endpoint string, options ...grpc.DialOption) *stubs {
	t.Helper()
	options = append(options, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(1<<30)))
	conn := got(grpc.NewClient("passthrough:///"+strings.TrimPrefix(endpoint, "http://"), options...))(t)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(func() {
		cancel()
		conn.Close()
	})
	return &stubs{
		pb.NewKVClient(conn), pb.NewLeaseClient(conn), pb.NewMaintenanceClient(conn),
		locktest.NewLockClient(conn), locktest.NewElectionClient(conn), t, ctx, conn, nil,
	}
}

// got returns the result of a call that must succeed, as in got(call())(t).
func got[T any](result T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return result
	}
}

func failure[T any](_ T, err error) error { return err }

func wantStatus(t *testing.T, err, want error) {
	t.Helper()
	if have, want := status.Convert(err), status.Convert(want); have.Code() != want.Code() || have.Message() != want.Message() {
		t.Errorf("got %v, want %v", err, want.Err())
	}
}

func (s *stubs) put(key, value string) (revision int64) {
	s.t.Helper()
	return got(s.Put(s.ctx, &pb.PutRequest{Key: []byte(key), Value: []byte(value)}))(s.t).Header.Revision
}

func (s *stubs) grant() int64 {
	s.t.Helper()
	return got(s.LeaseGrant(s.ctx, &pb.LeaseGrantRequest{TTL: 600}))(s.t).ID
}

func (s *stubs) count(prefix string) int64 {
	s.t.Helper()
	r := under(prefix)
	r.CountOnly = true
	return got(s.Range(s.ctx, r))(s.t).Count
}

func under(prefix string) *pb.RangeRequest {
	end := []byte(prefix)
	end[len(end)-1]++
	return &pb.RangeRequest{Key: []byte(prefix), RangeEnd: end}
}

func putOp(key, value string) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(key), Value: []byte(value)}}}
}

func rangeOp(r *pb.RangeRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: r}}
}

func txnOp(ops ...*pb.RequestOp) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: &pb.TxnRequest{Success: ops}}}
}

// metric returns the sum of the series whose lines in /metrics begin with prefix.
func (s *stubs) metric(prefix string) (sum float64) {
	s.t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get(s.member.Endpoint() + "/metrics")
	if err != nil {
		s.t.Fatal(err)
	}
	defer response.Body.Close()
	for line := range strings.Lines(string(got(io.ReadAll(response.Body))(s.t))) {
		if strings.HasPrefix(line, prefix) {
			sum += got(strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64))(s.t)
		}
	}
	return sum
}

func (s *stubs) await(what string, holds func() bool) {
	s.t.Helper()
	for !holds() {
		select {
		case <-s.ctx.Done():
			s.t.Fatalf("gave up waiting until %s", what)
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// awaitEmptyBudgets waits until all that was granted has been given back.
func (s *stubs) awaitEmptyBudgets() {
	s.t.Helper()
	s.await("the budgets are free", func() bool { return s.metric("quoin_budget_held") == 0 })
}

// async runs a call that is expected to wait.
func async[T any](call func() (T, error)) func() (T, error) {
	var result T
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		result, err = call()
	}()
	return func() (T, error) {
		<-done
		return result, err
	}
}

func followerAndLeader(t *testing.T, cluster *quointest.Cluster) (follower, leader *stubs) {
	t.Helper()
	members, leading := cluster.Members(), cluster.Leader()
	if members[0] == leading {
		members = members[1:]
	}
	return dialStubs(t, members[0]), dialStubs(t, leading)
}
