package rolling

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin/e2e/harness"
)

// Each request goes through each kind of member, under each kind of leader. Whatever it is answered, the members must
// go on agreeing.
func TestClientBothKindsApplyAlike(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string) {
		c := start(t, version, harness.Options{TLS: true})
		c.enableAuth()
		quoin, etcd := c.Members[0], c.Members[1]
		c.over(quoin)
		for round, turn := range [][2]*harness.Member{{etcd, etcd}, {etcd, quoin}, {quoin, etcd}, {quoin, quoin}} {
			c.lead(turn[0])
			r := requests{mixed: c, ctx: harness.Context(t), through: turn[1], root: turn[1].Client(), name: fmt.Sprint("r", round)}
			for _, step := range []func(){r.auth, r.oddTxns, r.leases, r.alarms, r.compaction} {
				step()
				c.put(turn[1], "mark", r.name)
				c.checkHashes()
			}
		}
		c.settle()
		c.over(etcd)
		c.over(c.Members[2])
		session := quoin.Client(asApp)
		watch := session.Watch(harness.Context(t), "after", clientv3.WithCreatedNotify())
		<-watch
		c.finalize()
		c.checkOrdinary()
		c.put(quoin, "after", "finalize")
		if r := <-watch; len(r.Events) != 1 {
			t.Errorf("a watch with a token from level 0 got %+v, %v", r, r.Err())
		}
		for _, m := range c.Members {
			_, err := m.Client(harness.As("r1", "second")).Put(harness.Context(t), "r1/key", "v")
			harness.Check(t, err)
		}
	})
}

type requests struct {
	*mixed
	ctx     context.Context
	through *harness.Member
	root    *clientv3.Client
	name    string
}

func (r requests) want(what string, got, want error) {
	r.t.Helper()
	if !errors.Is(rpctypes.Error(got), want) {
		r.t.Errorf("%s, through %s: got %v, want %v", what, r.through.Name, got, want)
	}
}

func errOf[T any](_ T, err error) error { return err }

func (r requests) auth() {
	harness.Check(r.t, errors.Join(
		errOf(r.root.UserAdd(r.ctx, r.name, "first")), errOf(r.root.RoleAdd(r.ctx, r.name)), errOf(r.root.UserGrantRole(r.ctx, r.name, r.name)),
		errOf(r.root.RoleGrantPermission(r.ctx, r.name, r.name+"/", r.name+"0", clientv3.PermissionType(clientv3.PermReadWrite))),
	))
	// etcd keeps the first of two grants on one range, if an older one has the same key.
	twice := r.name + "-twice"
	for _, grant := range []struct {
		end  string
		kind authpb.Permission_Type
	}{{"", clientv3.PermRead}, {twice + "z", clientv3.PermWrite}, {twice + "z", clientv3.PermRead}} {
		harness.Check(r.t, errOf(r.root.RoleGrantPermission(r.ctx, r.name, twice, grant.end, clientv3.PermissionType(grant.kind))))
	}
	harness.Check(r.t, errOf(r.through.Client(harness.As(r.name, "first")).Put(r.ctx, twice+"a", "v")))
	r.want("a user twice", errOf(r.root.UserAdd(r.ctx, r.name, "first")), rpctypes.ErrUserAlreadyExist)
	_, _ = r.root.RoleGrantPermission(r.ctx, r.name, "z", "a", clientv3.PermissionType(clientv3.PermRead)) // 3.4 takes it
	login, err := r.root.Authenticate(r.ctx, r.name, "first")
	harness.Check(r.t, err)
	ctx := harness.WithToken(r.ctx, login.Token)
	for _, m := range r.Members {
		r.want("a put on "+m.Name, errOf(m.Stubs().KV.Put(ctx, &pb.PutRequest{Key: []byte(r.name + "/key")})), nil)
		r.want("another's key on "+m.Name, errOf(m.Stubs().KV.Put(ctx, &pb.PutRequest{Key: []byte("other")})), rpctypes.ErrPermissionDenied)
	}
	harness.Check(r.t, errOf(r.root.UserChangePassword(r.ctx, r.name, "second")))
	for _, m := range r.Members {
		r.want("the new password on "+m.Name, errOf(m.Client().Authenticate(r.ctx, r.name, "second")), nil)
		r.want("the old password on "+m.Name, errOf(m.Client().Authenticate(r.ctx, r.name, "first")), rpctypes.ErrAuthFailed)
		if _, err := m.Stubs().KV.Put(ctx, &pb.PutRequest{Key: []byte(r.name + "/key")}); err == nil {
			r.t.Errorf("%s takes a token from before the password changed", m.Name)
		}
	}
	user := r.through.Client(harness.As(r.name, "second"))
	_, _ = user.Txn(r.ctx).Then(clientv3.OpTxn(nil, []clientv3.Op{clientv3.OpPut("other", "nested")}, nil)).Commit() // 3.4 takes it
}

func (r requests) oddTxns() {
	// etcd takes it, and Quoin refuses it. The compaction that follows is at a later revision, where it does etcd no harm.
	_, _ = r.root.Txn(r.ctx).Then(clientv3.OpDelete("zz", clientv3.WithFromKey()), clientv3.OpPut("zzz", r.name)).Commit()
	r.want("a missing lease", errOf(r.root.Put(r.ctx, "k", "v", clientv3.WithLease(7))), rpctypes.ErrLeaseNotFound)
	r.want("a missing key", errOf(r.root.Put(r.ctx, "none", "", clientv3.WithIgnoreValue())), rpctypes.ErrKeyNotFound)
	// Up to 3.6, an etcd member that proposed this would be the only one to refuse it.
	if r.through.RunsQuoin() || r.version > "3.6" {
		future := clientv3.OpGet("k", clientv3.WithRev(1<<40))
		r.want("a read of the future", errOf(r.root.Txn(r.ctx).Then(clientv3.OpPut("k", "v"), future).Commit()), rpctypes.ErrFutureRev)
		r.want("one that is not made", errOf(r.root.Txn(r.ctx).Then(clientv3.OpPut("k", "v")).Else(future).Commit()), nil)
	}
}

func (r requests) leases() {
	short, err := r.root.Grant(r.ctx, 1)
	harness.Check(r.t, err)
	long, err := r.root.Grant(r.ctx, 600)
	harness.Check(r.t, err)
	harness.Check(r.t, errors.Join(errOf(r.root.Put(r.ctx, "short", "", clientv3.WithLease(short.ID))), errOf(r.root.Put(r.ctx, "long", "", clientv3.WithLease(long.ID)))))
	for _, m := range r.Members {
		client := m.Client()
		if renewed, err := client.KeepAliveOnce(r.ctx, long.ID); err != nil || renewed.TTL != 600 {
			r.t.Errorf("a renewal through %s: %+v, %v", m.Name, renewed, err)
		}
		r.want("renewing none through "+m.Name, errOf(client.KeepAliveOnce(r.ctx, 7)), rpctypes.ErrLeaseNotFound)
		if left, err := client.TimeToLive(r.ctx, long.ID, clientv3.WithAttachedKeys()); err != nil || left.TTL < 500 || len(left.Keys) != 1 {
			r.t.Errorf("a time to live through %s: %+v, %v", m.Name, left, err)
		}
	}
	harness.Eventually(r.t, "a lease to expire", func(ctx context.Context) error {
		reply, err := r.root.Get(ctx, "short")
		if err == nil && len(reply.Kvs) > 0 {
			return errors.New("its key is there")
		}
		return err
	})
	r.want("a revocation", errOf(r.root.Revoke(r.ctx, long.ID)), nil)
}

func (r requests) alarms() {
	set := func(action pb.AlarmRequest_AlarmAction) {
		harness.Check(r.t, errOf(r.through.Stubs().Maintenance.Alarm(r.ctx, &pb.AlarmRequest{Action: action, Alarm: pb.AlarmType_NOSPACE, MemberID: 1})))
	}
	if r.through.RunsQuoin() {
		_, err := r.through.Stubs().Maintenance.Alarm(r.ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, Alarm: 7, MemberID: 1})
		if status.Code(err) != codes.InvalidArgument {
			r.t.Errorf("an alarm that etcd panics on: %v", err)
		}
	}
	set(pb.AlarmRequest_ACTIVATE)
	for _, m := range r.Members {
		if alarms := r.mixed.alarms(m); len(alarms) != 1 {
			r.t.Errorf("%s has the alarms %v", m.Name, alarms)
		}
	}
	r.want("a put under NOSPACE", errOf(r.root.Put(r.ctx, "k", "v")), rpctypes.ErrNoSpace)
	r.want("a delete under NOSPACE", errOf(r.root.Delete(r.ctx, "k")), nil)
	_, _ = r.root.Txn(r.ctx).Then(clientv3.OpTxn(nil, []clientv3.Op{clientv3.OpPut("k", "nested")}, nil)).Commit() // 3.4 takes it
	set(pb.AlarmRequest_DEACTIVATE)
}

func (r requests) compaction() {
	deleted, err := r.root.Delete(r.ctx, "mark")
	harness.Check(r.t, err)
	harness.Check(r.t, errOf(r.root.Compact(r.ctx, deleted.Header.Revision, clientv3.WithCompactPhysical())))
	for _, m := range r.Members {
		r.want("a compacted read on "+m.Name, errOf(m.Client().Get(r.ctx, "k", clientv3.WithRev(deleted.Header.Revision-1))), rpctypes.ErrCompacted)
	}
}

func TestClientJWTsWorkOnBothKinds(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string) {
		secret := filepath.Join(t.TempDir(), "secret")
		harness.Check(t, os.WriteFile(secret, []byte(rand.Text()), 0o600))
		c := start(t, version, harness.Options{TLS: true, Flags: []string{"--auth-token=jwt,sign-method=HS256,priv-key=" + secret}})
		c.enableAuth()
		c.over(c.Members[0])
		for _, issuer := range c.Members[:2] {
			login, err := issuer.Client().Authenticate(harness.Context(t), "app", "app's password")
			harness.Check(t, err)
			for _, m := range c.Members {
				_, err := m.Stubs().KV.Put(harness.WithToken(harness.Context(t), login.Token), &pb.PutRequest{Key: []byte("k")})
				harness.Check(t, err)
			}
		}
		c.checkHashes()
	})
}
