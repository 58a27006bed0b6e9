package quoin_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/quoinkv/quoin/internal/api/lockpb"
	"github.com/quoinkv/quoin/internal/api/lockpb/locktest"
	"github.com/quoinkv/quoin/internal/api/quoinpb"
	"github.com/quoinkv/quoin/internal/inspect/inspectpb"
	"github.com/quoinkv/quoin/quointest"
)

func errorOf[Reply any](_ Reply, err error) error { return err }

// endOf reads a stream to its end, and returns nil if that is a good one.
func endOf[Reply any](stream interface{ Recv() (Reply, error) }, err error) error {
	for err == nil {
		_, err = stream.Recv()
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func firstOf[Reply any](stream interface{ Recv() (Reply, error) }, err error) error {
	if err != nil {
		return err
	}
	return errorOf(stream.Recv())
}

func saysCorrupt(err error) bool {
	return err != nil && strings.Contains(err.Error(), rpctypes.ErrCorrupt.Error())
}

// rootCaller calls one member with root's token.
type rootCaller struct {
	ctx    context.Context
	member *quointest.Member
	conn   *grpc.ClientConn
	token  string
}

func logIn(t *testing.T, m *quointest.Member) rootCaller {
	t.Helper()
	conn := m.Client().ActiveConnection()
	login, err := pb.NewAuthClient(conn).Authenticate(t.Context(), &pb.AuthenticateRequest{Name: "root", Password: "secret"})
	check(t, err)
	return rootCaller{metadata.AppendToOutgoingContext(t.Context(), "token", login.Token), m, conn, login.Token}
}

func (c rootCaller) post(path, body string) error {
	request, err := http.NewRequestWithContext(c.ctx, http.MethodPost, c.member.Endpoint()+path, strings.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", c.token)
	request.Header.Set("Content-Type", "application/json")
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", response.Status, reply)
	}
	return err
}

func (c rootCaller) watch(ctx context.Context) (pb.Watch_WatchClient, error) {
	stream, err := pb.NewWatchClient(c.conn).Watch(ctx)
	if err == nil { // if the stream has been refused, Recv says why
		_ = stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{Key: []byte("idle")}}})
	}
	return stream, err
}

// reads returns the outcome of each call that tells what the state holds.
func (c rootCaller) reads(lease clientv3.LeaseID) map[string]error {
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	kv, leases, auth := pb.NewKVClient(c.conn), pb.NewLeaseClient(c.conn), pb.NewAuthClient(c.conn)
	election, office := locktest.NewElectionClient(c.conn), &lockpb.LeaderRequest{Name: []byte("office")}
	key := &pb.RangeRequest{Key: []byte("key")}
	return map[string]error{
		"Range":              errorOf(kv.Range(ctx, key)),
		"serializable Range": errorOf(kv.Range(ctx, &pb.RangeRequest{Key: key.Key, Serializable: true})),
		"RangeStream":        endOf(kv.RangeStream(ctx, key)),
		"Txn":                errorOf(kv.Txn(ctx, &pb.TxnRequest{Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestRange{RequestRange: key}}}})),
		"Txn of a compare":   errorOf(kv.Txn(ctx, &pb.TxnRequest{Compare: []*pb.Compare{{Key: key.Key}}})),
		"Watch":              firstOf(c.watch(ctx)),
		"LeaseTimeToLive":    errorOf(leases.LeaseTimeToLive(ctx, &pb.LeaseTimeToLiveRequest{ID: int64(lease), Keys: true})),
		"LeaseLeases":        errorOf(leases.LeaseLeases(ctx, &pb.LeaseLeasesRequest{})),
		"UserGet":            errorOf(auth.UserGet(ctx, &pb.AuthUserGetRequest{Name: "root"})),
		"UserList":           errorOf(auth.UserList(ctx, &pb.AuthUserListRequest{})),
		"RoleGet":            errorOf(auth.RoleGet(ctx, &pb.AuthRoleGetRequest{Role: "root"})),
		"RoleList":           errorOf(auth.RoleList(ctx, &pb.AuthRoleListRequest{})),
		"Leader":             errorOf(election.Leader(ctx, office)),
		"Observe":            firstOf(election.Observe(ctx, office)),
		"Snapshot":           endOf(pb.NewMaintenanceClient(c.conn).Snapshot(ctx, &pb.SnapshotRequest{})),
		"Top":                errorOf(inspectpb.NewInspectClient(c.conn).Top(ctx, &inspectpb.TopRequest{IntervalMs: 1})),
		"the gateway":        c.post("/v3/kv/range", `{"key":"a2V5"}`),
		"the console":        c.post("/ui/v3/kv/range", `{"key":"a2V5"}`),
	}
}

// diagnoses returns the outcome of each call that an operator needs to find the wrong member and repair it.
func (c rootCaller) diagnoses() map[string]error {
	maintenance := pb.NewMaintenanceClient(c.conn)
	return map[string]error{
		"Status":       errorOf(maintenance.Status(c.ctx, &pb.StatusRequest{})),
		"HashKV":       errorOf(maintenance.HashKV(c.ctx, &pb.HashKVRequest{})),
		"Alarm":        errorOf(maintenance.Alarm(c.ctx, &pb.AlarmRequest{})),
		"MemberList":   errorOf(pb.NewClusterClient(c.conn).MemberList(c.ctx, &pb.MemberListRequest{Linearizable: true})),
		"quoin status": errorOf(inspectpb.NewInspectClient(c.conn).Status(c.ctx, &inspectpb.StatusRequest{})),
		"backup save":  endOf(quoinpb.NewBackupClient(c.conn).Save(c.ctx, &quoinpb.SaveRequest{})),
	}
}

func wantAllServed(t *testing.T, when string, outcomes map[string]error) {
	t.Helper()
	for call, err := range outcomes {
		if err != nil {
			t.Errorf("%s, %s fails: %v", when, call, err)
		}
	}
}

// startWithAnOffice starts two members with auth on, and a lease that holds an election and a lock.
func startWithAnOffice(t *testing.T, options ...quointest.Option) (*quointest.Cluster, clientv3.LeaseID) {
	cluster := quointest.NewCluster(t, 2, options...)
	ctx, client, lease := t.Context(), cluster.Client(), grantEverywhere(t, cluster)
	check(t, errors.Join(
		errorOf(client.Put(ctx, "office/1", "holder")),
		errorOf(client.UserAdd(ctx, "root", "secret")),
		errorOf(client.RoleAdd(ctx, "root")),
		errorOf(client.UserGrantRole(ctx, "root", "root")),
		errorOf(client.AuthEnable(ctx)),
	))
	return cluster, lease
}

func (c rootCaller) awaitDispute(t *testing.T) {
	t.Helper()
	eventually(t, func() error {
		if _, err := pb.NewKVClient(c.conn).Range(c.ctx, &pb.RangeRequest{Key: []byte("key")}); !saysCorrupt(err) {
			return fmt.Errorf("a read through %s = %w, want it refused", c.member.Name(), err)
		}
		return nil
	})
}

func (c rootCaller) disarm(t *testing.T) {
	t.Helper()
	maintenance := pb.NewMaintenanceClient(c.conn)
	raised, err := maintenance.Alarm(c.ctx, &pb.AlarmRequest{})
	check(t, err)
	for _, a := range raised.Alarms {
		check(t, errorOf(maintenance.Alarm(c.ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_DEACTIVATE, MemberID: a.MemberID, Alarm: a.Alarm})))
	}
}

func TestNothingIsReadFromADisputedState(t *testing.T) {
	t.Parallel()
	cluster, lease := startWithAnOffice(t)
	sick, healthy := cluster.Members()[0], cluster.Members()[1]
	forgetLeases(t, cluster, sick)
	root := logIn(t, healthy)
	watch, err := root.watch(root.ctx)
	check(t, firstOf(watch, err))
	observer, err := locktest.NewElectionClient(root.conn).Observe(root.ctx, &lockpb.LeaderRequest{Name: []byte("office")})
	check(t, firstOf(observer, err))

	// The waiter's place in the line is the write that one member takes and the other refuses.
	lock := &lockpb.LockRequest{Name: []byte("office"), Lease: int64(lease)}
	ended := map[string]error{"a waiting Lock": errorOf(locktest.NewLockClient(root.conn).Lock(root.ctx, lock))}
	ended["an open watch"], ended["an open Observe"] = endOf(watch, nil), endOf(observer, nil)
	ended["Lock"] = errorOf(locktest.NewLockClient(root.conn).Lock(root.ctx, lock))
	ended["Campaign"] = errorOf(locktest.NewElectionClient(root.conn).Campaign(root.ctx, &lockpb.CampaignRequest{Name: []byte("vacant"), Lease: int64(lease)}))
	for call, err := range ended {
		if !saysCorrupt(err) {
			t.Errorf("%s ends with %v", call, err)
		}
	}
	for _, m := range cluster.Members() {
		root := logIn(t, m)
		root.awaitDispute(t)
		for call, err := range root.reads(lease) {
			if !saysCorrupt(err) {
				t.Errorf("%s through %s = %v, want it refused", call, m.Name(), err)
			}
		}
		wantAllServed(t, "in the dispute", root.diagnoses())
		if code, body := fetch(t, m, "/livez"); code != http.StatusOK {
			t.Errorf("/livez = %d %q", code, body)
		}
	}

	members, err := pb.NewClusterClient(root.conn).MemberList(root.ctx, &pb.MemberListRequest{})
	check(t, err)
	cluster.Stop(sick)
	for _, m := range members.Members {
		if m.ID == healthy.ID() {
			check(t, errorOf(runRepair(sick, "--from", m.PeerURLs[0])))
		}
	}
	cluster.Start(sick)
	root.disarm(t)
	for _, m := range cluster.Members() {
		wantAllServed(t, "after the disarm", logIn(t, m).reads(lease))
	}
}

func TestAnAlarmRaisedByHandStopsNoReadAndHidesNoDispute(t *testing.T) {
	t.Parallel()
	cluster, lease := startWithAnOffice(t, scrubOften)
	root := logIn(t, cluster.Members()[1])
	for _, m := range cluster.Members() {
		alarm := &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: m.ID(), Alarm: pb.AlarmType_CORRUPT}
		check(t, errorOf(pb.NewMaintenanceClient(root.conn).Alarm(root.ctx, alarm)))
	}
	wantAllServed(t, "under an operator's alarm", root.reads(lease))
	forgetLeases(t, cluster, cluster.Members()[0])
	root.awaitDispute(t)
}
