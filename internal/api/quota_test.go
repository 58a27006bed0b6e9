package api_test

import (
	"net/http"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin"
	"github.com/quoinkv/quoin/internal/api/quoinpb"
	"github.com/quoinkv/quoin/quointest"
)

func (s *stubs) setQuota(prefix string, bytes int64) error {
	return failure(quoinpb.NewQuotaClient(s.conn).Set(s.ctx, &quoinpb.SetQuotaRequest{Prefix: []byte(prefix), LimitBytes: &bytes}))
}

func (s *stubs) mustSetQuota(prefix string, bytes int64) {
	s.t.Helper()
	s.await("the level has risen", func() bool { return s.metric("quoin_cluster_level") >= 3 })
	got(0, s.setQuota(prefix, bytes))(s.t)
}

func TestAQuotaRefusesThroughEveryMember(t *testing.T) {
	follower, leader := followerAndLeader(t, quointest.NewCluster(t, 3))
	const odd = "/\xff\"\n/"
	leader.put(odd+"k", "1234")
	follower.mustSetQuota(odd, 15)
	follower.mustSetQuota(`/\xff"`+"\n/", 16) // which a careless escape would give the same label
	for _, s := range []*stubs{follower, leader} {
		err := failure(s.Txn(s.ctx, &pb.TxnRequest{Success: []*pb.RequestOp{putOp("other", "v"), putOp(odd+"k", "1234")}}))
		if status.Code(err) != codes.ResourceExhausted || !strings.Contains(err.Error(), `prefix "/\xff\"\n/" uses 10 of its 15 bytes`) {
			t.Errorf("got %v", err)
		}
		const labels = `{prefix="/\\xff\\\"\\n/",resource="bytes"}`
		if s.count("other") != 0 || s.metric("quoin_prefix_quota_used"+labels) != 10 || s.metric("quoin_prefix_quota_limit"+labels) != 15 {
			t.Errorf("the txn was not refused whole, or the metrics are wrong")
		}
	}

	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Post(leader.member.Endpoint()+"/v3/quoin/quota/set", "application/json", strings.NewReader(`{"prefix": "L/8iCi8=", "limit_bytes": 20}`))
	if err != nil {
		t.Fatal(err)
	}
	response.Body.Close()
	follower.put(odd+"k", "1234")
}

func TestQuotasNeedTheirLevel(t *testing.T) {
	s := startOne(t, func(c *quoin.Config) { c.MaxLevel = 2 })
	if err := s.setQuota("a", 1); status.Code(err) != codes.FailedPrecondition || !strings.Contains(err.Error(), "quoin upgrade finalize") {
		t.Errorf("got %v", err)
	}
}

func TestAUserSeesTheQuotasThatBindIt(t *testing.T) {
	s := startOne(t)
	for _, prefix := range []string{"/", "/a/", "/a/x/", "/a0", "/b/", "/c/", "/c/d/", "\xff"} {
		s.mustSetQuota(prefix, 100)
	}
	users := pb.NewAuthClient(s.conn)
	for _, name := range []string{"root", "a"} {
		got(users.UserAdd(s.ctx, &pb.AuthUserAddRequest{Name: name, Password: "p"}))(t)
		got(users.RoleAdd(s.ctx, &pb.AuthRoleAddRequest{Name: name}))(t)
		got(users.UserGrantRole(s.ctx, &pb.AuthUserGrantRoleRequest{User: name, Role: name}))(t)
	}
	for prefix, kind := range map[string]authpb.Permission_Type{"/a/": authpb.Permission_WRITE, "/c/d/": authpb.Permission_READ} {
		keys := under(prefix)
		got(users.RoleGrantPermission(s.ctx, &pb.AuthRoleGrantPermissionRequest{Name: "a", Perm: &authpb.Permission{PermType: kind, Key: keys.Key, RangeEnd: keys.RangeEnd}}))(t)
	}
	got(users.AuthEnable(s.ctx, &pb.AuthEnableRequest{}))(t)
	login := got(users.Authenticate(s.ctx, &pb.AuthenticateRequest{Name: "a", Password: "p"}))(t)

	var seen []string
	for _, q := range got(quoinpb.NewQuotaClient(s.conn).List(metadata.AppendToOutgoingContext(s.ctx, "token", login.Token), &quoinpb.ListQuotasRequest{}))(t).Quotas {
		seen = append(seen, string(q.Prefix))
	}
	if strings.Join(seen, " ") != "/ /a/ /a/x/ /c/d/" {
		t.Errorf("it sees %q", seen)
	}
}
