package soak

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/quoinkv/quoin/e2e/harness"
	"github.com/quoinkv/quoin/internal/api/lockpb"
	"github.com/quoinkv/quoin/internal/api/lockpb/locktest"
	"github.com/quoinkv/quoin/internal/api/quoinpb"
	"github.com/quoinkv/quoin/internal/inspect/inspectpb"
)

const (
	shortTTL = 2 * time.Second
	// sessionTTL is how long a lock stays with a client that a fault has cut off.
	sessionTTL = 5 * time.Second
)

func grant(ctx context.Context, s *harness.Stubs, ttl time.Duration) (int64, error) {
	reply, err := s.Lease.LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: int64(ttl.Seconds())})
	return reply.GetID(), err
}

func putLeased(ctx context.Context, s *harness.Stubs, key []byte, ttl time.Duration) (lease int64, err error) {
	if lease, err = grant(ctx, s, ttl); err != nil {
		return 0, err
	}
	return lease, errorOf(s.KV.Put(ctx, &pb.PutRequest{Key: key, Lease: lease}))
}

// holdLease keeps a lease alive for a while, and then lets it expire. Its key is a new one, so that whatever a member
// keeps of deleted keys adds up.
func holdLease(ctx context.Context, c *client) error {
	key, renewed := fmt.Appendf(nil, "/leased/%x", rand.Uint64()), time.Now()
	calls, cancel := context.WithTimeout(ctx, longTurn/2)
	defer cancel()
	lease, err := putLeased(calls, c.Stubs, key, shortTTL)
	if err != nil {
		return err
	}
	stream, err := c.Lease.LeaseKeepAlive(calls)
	if err != nil {
		return err
	}
	// A lease's TTL runs from some time after its renewal was sent, so a slow machine cannot fail this.
	ended := func() error {
		if age := time.Since(renewed); age < shortTTL {
			return violated("lease %x ended %v after a renewal for %v", lease, age, shortTTL)
		}
		return nil
	}
	for range rand.N(8) {
		pause(calls, shortTTL/5)
		sent := time.Now()
		if err := stream.Send(&pb.LeaseKeepAliveRequest{ID: lease}); err != nil {
			return err
		}
		reply, err := stream.Recv()
		if err != nil {
			return err
		}
		if reply.TTL <= 0 {
			return ended()
		}
		renewed = sent
	}
	for abandoned := time.Now(); ctx.Err() == nil; pause(ctx, shortTTL/5) {
		overdue := time.Since(abandoned) > harness.Patience
		switch reply, err := c.KV.Range(ctx, &pb.RangeRequest{Key: key}); {
		case err != nil:
			return err
		case reply.Count == 0:
			return ended()
		case overdue:
			return violated("lease %x never expired", lease)
		}
	}
	return ctx.Err()
}

// checkFirst requires that a key, unless its lease has ended, is the oldest under its name.
func (c *client) checkFirst(ctx context.Context, name string, key []byte) error {
	reply, err := c.KV.Txn(ctx, &pb.TxnRequest{Compare: hasVersion(key, 0), Failure: rangeOp(&pb.RangeRequest{
		Key: []byte(name + "/"), RangeEnd: []byte(name + "0"), SortTarget: pb.RangeRequest_CREATE, SortOrder: pb.RangeRequest_ASCEND, Limit: 1,
	})})
	if err != nil || reply.Succeeded {
		return err
	}
	if first := reply.Responses[0].GetResponseRange().Kvs[0]; !bytes.Equal(first.Key, key) {
		return violated("%s was given %s while %s held it", key, name, first.Key)
	}
	return nil
}

func holdLock(ctx context.Context, c *client) error {
	const name = "/lock"
	lease, err := grant(ctx, c.Stubs, sessionTTL)
	if err != nil {
		return err
	}
	locks := locktest.NewLockClient(c.Conn)
	held, err := locks.Lock(ctx, &lockpb.LockRequest{Name: []byte(name), Lease: lease})
	if err != nil {
		return err
	}
	if err := c.checkFirst(ctx, name, held.Key); err != nil {
		return err
	}
	pause(ctx, 300*time.Millisecond)
	return cmp.Or(errorOf(locks.Unlock(ctx, &lockpb.UnlockRequest{Key: held.Key})), errorOf(c.Lease.LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: lease})))
}

func lead(ctx context.Context, c *client) error {
	const name = "/election"
	lease, err := grant(ctx, c.Stubs, sessionTTL)
	if err != nil {
		return err
	}
	elections := locktest.NewElectionClient(c.Conn)
	won, err := elections.Campaign(ctx, &lockpb.CampaignRequest{Name: []byte(name), Lease: lease})
	if err != nil {
		return err
	}
	if err := c.checkFirst(ctx, name, won.Leader.Key); err != nil {
		return err
	}
	leaders, err := elections.Observe(ctx, &lockpb.LeaderRequest{Name: []byte(name)})
	if err != nil {
		return err
	}
	return cmp.Or(
		errorOf(elections.Proclaim(ctx, &lockpb.ProclaimRequest{Leader: won.Leader, Value: []byte(c.name)})),
		errorOf(leaders.Recv()),
		errorOf(elections.Resign(ctx, &lockpb.ResignRequest{Leader: won.Leader})),
	)
}

// logInAndOut leaves every other token to expire.
func logInAndOut(ctx context.Context, c *client) error {
	token, err := logIn(asRoot(ctx), c.Stubs)
	if err != nil {
		return err
	}
	ctx = harness.WithToken(asRoot(ctx), token)
	get := func() error { return errorOf(c.anyEndpoint().KV.Range(ctx, &pb.RangeRequest{Key: keyName(0)})) }
	if err = get(); errors.Is(err, rpctypes.ErrGRPCInvalidAuthToken) {
		return violated("a new token was refused")
	}
	if err != nil || rand.N(2) == 0 {
		return err
	}
	if _, err := quoinpb.NewSessionClient(c.Conn).Logout(ctx, &quoinpb.LogoutRequest{}); err != nil {
		return err
	}
	switch err := get(); {
	case err == nil:
		return violated("a token was accepted after its logout")
	case !errors.Is(err, rpctypes.ErrGRPCInvalidAuthToken):
		return err
	}
	return nil
}

func addAndDeleteRole(ctx context.Context, c *client) error {
	const role = "passing"
	ctx = asRoot(ctx)
	return cmp.Or(errorOf(c.Auth.RoleAdd(ctx, &pb.AuthRoleAddRequest{Name: role})), errorOf(c.Auth.RoleDelete(ctx, &pb.AuthRoleDeleteRequest{Role: role})))
}

// fetch makes a call over HTTP, on a connection of its own. It is a GET if there is no body.
func (c *client) fetch(ctx context.Context, path, body string, read func(io.Reader) error) error {
	method := http.MethodPost
	if body == "" {
		method = http.MethodGet
	}
	request, err := http.NewRequestWithContext(ctx, method, c.url+path, strings.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", c.cluster.appToken)
	request.Header.Set("Content-Type", "application/json")
	response, err := c.http.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(response.Body)
		return fmt.Errorf("%s: %s: %s", path, response.Status, text)
	}
	return read(response.Body)
}

func discard(r io.Reader) error { return errorOf(io.Copy(io.Discard, r)) }

// useGateway lists a group as JSON, and then leaves a watch of it at the first event.
func useGateway(ctx context.Context, c *client) error {
	group, floor := rand.N(groupCount), c.ledger.floor()
	keys := protojson.Format(groupRange(group))
	err := c.fetch(ctx, "/v3/kv/range", keys, func(r io.Reader) error {
		text, err := io.ReadAll(r)
		if err != nil {
			return err
		}
		var reply pb.RangeResponse
		if err := protojson.Unmarshal(text, &reply); err != nil {
			return violation{err}
		}
		return errorOf(c.ledger.listed(group, reply.Kvs, reply.Header.Revision, floor))
	})
	if err != nil {
		return err
	}
	return c.fetch(ctx, "/v3/watch", `{"create_request":`+keys+`}`, func(r io.Reader) error {
		for lines := json.NewDecoder(r); ; {
			var line struct{ Result struct{ Events []struct{} } }
			if err := lines.Decode(&line); err != nil || len(line.Result.Events) > 0 {
				return err
			}
		}
	})
}

// useConsole makes the calls of the console's pages, and those of a monitor.
func useConsole(ctx context.Context, c *client) error {
	return cmp.Or(
		c.fetch(ctx, "/ui/", "", discard),
		c.fetch(ctx, "/ui/v3/quoin/status", "{}", discard),
		c.fetch(ctx, "/ui/v3/kv/range", protojson.Format(&pb.RangeRequest{Key: []byte("/"), RangeEnd: []byte("0"), KeysOnly: true}), discard),
		c.fetch(ctx, "/metrics", "", discard),
		c.fetch(ctx, "/health", "", discard),
	)
}

func drain[Reply any](stream grpc.ServerStreamingClient[Reply], err error) error {
	for err == nil {
		_, err = stream.Recv()
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func maintain(ctx context.Context, c *client) error {
	ctx = asRoot(ctx)
	return cmp.Or(
		errorOf(c.Maintenance.HashKV(ctx, &pb.HashKVRequest{})),
		errorOf(c.Maintenance.Defragment(ctx, &pb.DefragmentRequest{})),
		drain(c.Maintenance.Snapshot(ctx, &pb.SnapshotRequest{})),
		drain(quoinpb.NewBackupClient(c.Conn).Save(ctx, &quoinpb.SaveRequest{})),
		errorOf(inspectpb.NewInspectClient(c.Conn).Top(ctx, &inspectpb.TopRequest{Depth: 2, IntervalMs: 200})),
	)
}
