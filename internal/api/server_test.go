package api_test

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin"
	"github.com/quoinkv/quoin/internal/api/lockpb"
	"github.com/quoinkv/quoin/quointest"
)

func TestMaintenance(t *testing.T) {
	s := startOne(t)
	if hash := got(s.HashKV(s.ctx, &pb.HashKVRequest{}))(t); hash.Hash != 1084519789 || hash.CompactRevision != -1 || hash.HashRevision != 1 {
		t.Errorf("an empty store has %v", hash)
	}
	wantStatus(t, failure(s.HashKV(s.ctx, &pb.HashKVRequest{Revision: 9})), rpctypes.ErrGRPCFutureRev)
	before := got(s.Hash(s.ctx, &pb.HashRequest{}))(t)
	s.put("k", "v")
	if after := got(s.Hash(s.ctx, &pb.HashRequest{}))(t); after.Hash == before.Hash || after.Header.Revision != 2 {
		t.Errorf("a put took the hash from %v to %v", before, after)
	}
	got(s.Defragment(s.ctx, &pb.DefragmentRequest{}))(t)
	if _, err := s.Downgrade(s.ctx, &pb.DowngradeRequest{Version: "3.6"}); !strings.Contains(fmt.Sprint(err), "quoin upgrade") {
		t.Errorf("a downgrade got %v", err)
	}
	wantStatus(t, failure(s.MoveLeader(s.ctx, &pb.MoveLeaderRequest{TargetID: 7})), rpctypes.ErrGRPCBadLeaderTransferee)
	if health := got(grpc_health_v1.NewHealthClient(s.conn).Check(s.ctx, &grpc_health_v1.HealthCheckRequest{}))(t); health.Status != grpc_health_v1.HealthCheckResponse_SERVING {
		t.Errorf("the health is %v", health)
	}

	alarm := func(action pb.AlarmRequest_AlarmAction, kind pb.AlarmType) int {
		return len(got(s.Alarm(s.ctx, &pb.AlarmRequest{Action: action, MemberID: 5, Alarm: kind}))(t).Alarms)
	}
	counts := []int{
		alarm(pb.AlarmRequest_ACTIVATE, pb.AlarmType_NONE), alarm(pb.AlarmRequest_ACTIVATE, pb.AlarmType_NOSPACE),
		alarm(pb.AlarmRequest_GET, pb.AlarmType_NONE), alarm(pb.AlarmRequest_GET, pb.AlarmType_CORRUPT),
	}
	wantStatus(t, failure(s.Put(s.ctx, &pb.PutRequest{Key: []byte("k")})), rpctypes.ErrGRPCNoSpace)
	now := got(s.Status(s.ctx, &pb.StatusRequest{}))(t)
	if now.Version != "3.7.4" || now.StorageVersion != "3.7.0" || now.Leader != s.member.ID() || now.DbSize != 2 || now.DbSizeQuota != 100<<30 ||
		now.DowngradeInfo == nil || now.RaftAppliedIndex == 0 || !slices.Equal(now.Errors, []string{"memberID:5 alarm:NOSPACE"}) {
		t.Errorf("the status is %v", now)
	}
	counts = append(counts, alarm(pb.AlarmRequest_DEACTIVATE, pb.AlarmType_NOSPACE), alarm(pb.AlarmRequest_DEACTIVATE, pb.AlarmType_NOSPACE))
	if want := []int{0, 1, 1, 0, 1, 0}; !slices.Equal(counts, want) {
		t.Errorf("the replies held %v alarms, want %v", counts, want)
	}
}

func TestHashKVAtACompactionRepeatsOnlyAnEarlierAnswer(t *testing.T) {
	s := startOne(t)
	hash := func(revision int64) *pb.HashKVResponse {
		return got(s.HashKV(s.ctx, &pb.HashKVRequest{Revision: revision}))(t)
	}
	s.put("k", "1")
	asked, unasked := s.put("k", "2"), s.put("k", "3")
	before := hash(asked)
	got(s.Compact(s.ctx, &pb.CompactionRequest{Revision: asked}))(t)
	if after := hash(asked); after.Hash != before.Hash || after.CompactRevision != -1 {
		t.Errorf("got %v, and after the compaction %v", before, after)
	}
	got(s.Compact(s.ctx, &pb.CompactionRequest{Revision: unasked}))(t)
	if fresh := hash(unasked); fresh.CompactRevision != unasked {
		t.Errorf("got %v", fresh)
	}
	wantStatus(t, failure(s.HashKV(s.ctx, &pb.HashKVRequest{Revision: asked})), rpctypes.ErrGRPCCompacted)
}

func TestWithoutALeader(t *testing.T) {
	t.Parallel()
	cluster := quointest.NewCluster(t, 3, func(cfg *quoin.Config) { cfg.ElectionTimeout = 500 * time.Millisecond })
	s := dialStubs(t, cluster.Members()[0])
	strict := *s
	strict.ctx = clientv3.WithRequireLeader(s.ctx)
	k := []byte("k")
	ending, lasting := strict.watch(), s.watch()
	ending.create(&pb.WatchCreateRequest{Key: k})
	lasting.create(&pb.WatchCreateRequest{Key: k})

	cluster.Partition(s.member)
	waiting := async(func() (*pb.RangeResponse, error) { return s.Range(s.ctx, &pb.RangeRequest{Key: k}) })
	wantStatus(t, failure(ending.Recv()), rpctypes.ErrGRPCNoLeader)
	wantStatus(t, failure(s.Put(strict.ctx, &pb.PutRequest{Key: k})), rpctypes.ErrGRPCNoLeader)
	wantStatus(t, failure(strict.watch().Recv()), rpctypes.ErrGRPCNoLeader)
	wantStatus(t, failure(s.MoveLeader(s.ctx, &pb.MoveLeaderRequest{TargetID: s.member.ID()})), rpctypes.ErrGRPCNotLeader)
	got(s.Range(s.ctx, &pb.RangeRequest{Key: k, Serializable: true}))(t)
	if problems := got(s.Status(s.ctx, &pb.StatusRequest{}))(t).Errors; !slices.Equal(problems, []string{"etcdserver: no leader"}) {
		t.Errorf("the status has the errors %q", problems)
	}
	if !testing.Short() { // it takes the server's deadline of six seconds
		wantStatus(t, failure(waiting()), rpctypes.ErrGRPCTimeout)
	}

	cluster.Heal()
	s.put("k", "v")
	if r := lasting.next(); len(r.Events) != 1 {
		t.Errorf("the watch that needs no leader got %v", r)
	}
}

func TestALearnerServesOnlyStatusAndSerializableReads(t *testing.T) {
	voter := startOne(t)
	voter.put("k", "v")
	cfg := quoin.DefaultConfig()
	cfg.DataDir, cfg.Logger, cfg.UnsafeNoFsync = t.TempDir(), slog.New(slog.DiscardHandler), true
	cfg.ListenClientURLs, cfg.ListenPeerURLs = []string{"http://127.0.0.1:0"}, []string{"unix://" + voter.member.DataDir() + ".learner"}
	added := got(pb.NewClusterClient(voter.conn).MemberAdd(voter.ctx, &pb.MemberAddRequest{PeerURLs: cfg.ListenPeerURLs, IsLearner: true}))(t)
	cfg.InitialClusterState, cfg.InitialCluster = "existing", map[string][]string{}
	for _, m := range added.Members {
		cfg.InitialCluster[cmp.Or(m.Name, cfg.Name)] = m.PeerURLs
	}
	learner := got(quoin.Start(voter.ctx, cfg))(t)
	defer learner.Close()
	s := dialEndpoint(t, learner.ClientURLs()[0])

	k := []byte("k")
	if !got(s.Status(s.ctx, &pb.StatusRequest{}))(t).IsLearner || got(s.Range(s.ctx, &pb.RangeRequest{Key: k, Serializable: true}))(t).Count != 1 {
		t.Error("it is no learner, or lacks the key")
	}
	for _, err := range []error{
		failure(s.Range(s.ctx, &pb.RangeRequest{Key: k})),
		failure(s.Put(s.ctx, &pb.PutRequest{Key: k})),
		failure(s.watch().Recv()),
		failure(s.Lock(s.ctx, &lockpb.LockRequest{Name: k})),
		failure(grpc_health_v1.NewHealthClient(s.conn).Check(s.ctx, &grpc_health_v1.HealthCheckRequest{})),
	} {
		wantStatus(t, err, rpctypes.ErrGRPCNotSupportedForLearner)
	}
}

func TestStoppingEndsWhatLastsWithUnavailable(t *testing.T) {
	cluster := quointest.NewCluster(t, 1)
	s := dialStubs(t, cluster.Members()[0])
	lock := func() (*lockpb.LockResponse, error) { return s.Lock(s.ctx, &lockpb.LockRequest{Name: []byte("l")}) }
	got(lock())(t)
	waiter := async(lock)
	s.awaitWaiters("l/", 2)
	watch, keepAlive := s.watch(), got(s.LeaseKeepAlive(s.ctx))(t)
	observer := got(s.Observe(s.ctx, &lockpb.LeaderRequest{Name: []byte("e")}))(t)

	// Nor does a client that has stopped reading hold the member up.
	s.fill("k", 4, 1<<20)
	stalled, all := dialStubs(t, s.member, grpc.WithStaticStreamWindowSize(64<<10)), under("k")
	stalled.watch().create(&pb.WatchCreateRequest{Key: all.Key, RangeEnd: all.RangeEnd, StartRevision: 1})
	s.await("all are open", func() bool { return s.metric(`quoin_budget_held{budget="streams"}`) == 5 })

	cluster.Stop(s.member)
	for _, err := range []error{failure(waiter()), failure(watch.Recv()), failure(keepAlive.Recv()), failure(observer.Recv())} {
		if status.Code(err) != codes.Unavailable {
			t.Errorf("got %v", err)
		}
	}
}

func TestCanceledAndAbandonedRepliesGiveTheirMemoryBack(t *testing.T) {
	s := startOne(t)
	s.fill("k", 100, 10_000)
	for i := range 100 {
		ctx, cancel := context.WithTimeout(s.ctx, time.Duration(i)*20*time.Microsecond)
		_, _ = s.Range(ctx, under("k")) // cut off at any stage, or not at all
		cancel()
	}
	s.awaitEmptyBudgets()

	gone := dialStubs(t, s.member, grpc.WithStaticStreamWindowSize(64<<10))
	got(gone.RangeStream(gone.ctx, under("k")))(t)
	s.await("the reply is stuck", func() bool { return s.metric(`quoin_budget_held{budget="large_reply_bytes"}`) > 0 })
	gone.conn.Close()
	s.awaitEmptyBudgets()
}

func TestCallsAreCounted(t *testing.T) {
	s := startOne(t, func(cfg *quoin.Config) { cfg.ExtensiveMetrics = true })
	s.put("k", strings.Repeat("v", 1000))
	wantStatus(t, failure(s.Put(s.ctx, &pb.PutRequest{})), rpctypes.ErrGRPCEmptyKey)
	const put = `grpc_method="Put",grpc_service="etcdserverpb.KV",grpc_type="unary"}`
	for series, want := range map[string]float64{
		`grpc_server_started_total{` + put:                             2,
		`grpc_server_handled_total{grpc_code="OK",` + put:              1,
		`grpc_server_handled_total{grpc_code="InvalidArgument",` + put: 1,
		`grpc_server_handling_seconds_count{` + put:                    2,
		`etcd_network_client_grpc_received_bytes_total`:                1006,
	} {
		s.await(fmt.Sprint(series, " is ", want), func() bool { return s.metric(series) == want })
	}
}

// logLines keeps what a JSON logger writes.
type logLines struct {
	mu    sync.Mutex
	lines []map[string]any
}

func (l *logLines) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var fields map[string]any
	err := json.Unmarshal(line, &fields)
	if fields["msg"] == "slow request" {
		l.lines = append(l.lines, fields)
	}
	return len(line), err
}

func TestSlowRequestsAreLoggedSparingly(t *testing.T) {
	var log logLines
	s := startOne(t, func(cfg *quoin.Config) {
		cfg.SlowRequest, cfg.Logger = time.Nanosecond, slog.New(slog.NewJSONHandler(&log, nil))
	})
	const calls = 200
	for range calls {
		s.put("line\nbreak", "secret")
	}
	s.await("all are counted", func() bool { return s.metric("quoin_slow_requests_total") == calls })
	log.mu.Lock()
	defer log.mu.Unlock()
	if len(log.lines) == 0 || len(log.lines) >= calls {
		t.Fatalf("%d slow calls made %d lines", calls, len(log.lines))
	}
	line := log.lines[0]
	if line["method"] != "/etcdserverpb.KV/Put" || line["key"] != `"line\nbreak"` || line["apply"] == 0.0 ||
		!strings.HasPrefix(fmt.Sprint(line["remote"]), "127.0.0.1:") || strings.Contains(fmt.Sprint(line), "secret") {
		t.Errorf("the line is %v", line)
	}
}
