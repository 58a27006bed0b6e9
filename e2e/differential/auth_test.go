package differential

import (
	"testing"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"
)

const (
	root   = "root"
	forger = "forger" // holds a token that no server issued
)

var (
	users     = []string{"ann", "bob", "cy"}
	roles     = []string{"read", "write", "mixed"}
	passwords = []string{"pw", "pw", "pw", "other"}
)

func TestAuthHistory(t *testing.T) {
	forEachSeed(t, func(t *testing.T, g *generator) {
		h := newHistory(t, g)
		h.enableAuth()
		for range 2 * *steps {
			h.authStep()
		}
	})
}

func (h *history) enableAuth() {
	h.t.Helper()
	h.g.guarded = true
	h.etcd.tokens[forger], h.quoin.tokens[forger] = "forged", "forged"
	h.call("Authenticate", &pb.AuthenticateRequest{Name: root, Password: "pw"})
	h.call("AuthEnable", &pb.AuthEnableRequest{})
	h.must("UserAdd", &pb.AuthUserAddRequest{Name: root, Password: "pw"})
	h.call("AuthEnable", &pb.AuthEnableRequest{})
	h.must("UserGrantRole", &pb.AuthUserGrantRoleRequest{User: root, Role: root})
	h.must("AuthEnable", &pb.AuthEnableRequest{})
	h.must("Authenticate", &pb.AuthenticateRequest{Name: root, Password: "pw"})
}

func (h *history) authStep() {
	h.t.Helper()
	g := h.g
	h.caller = pick(g, users...)
	if g.oneIn(4) {
		h.caller = pick(g, root, root, "", forger)
	}
	switch n := g.IntN(100); {
	case n < 8:
		h.caller = ""
		h.call("Authenticate", &pb.AuthenticateRequest{Name: pick(g, users...), Password: pick(g, passwords...)})
	case n < 30:
		h.caller = root
		h.call(g.authChange())
	case n < 33:
		h.call(g.authChange())
	case n < 45:
		h.call(g.query())
	case n < 46:
		h.compact()
	case n < 47:
		h.toggleAuth()
	case n < 52 && !h.gateway:
		// Only the creation: what an open watch outlives is a listed difference.
		key := g.key()
		h.watchAlone(&pb.WatchCreateRequest{Key: key, RangeEnd: g.rangeEnd(key)}, (*pb.WatchResponse).GetCreated)
	default:
		h.step()
	}
}

func (h *history) toggleAuth() {
	h.t.Helper()
	if h.call("AuthDisable", &pb.AuthDisableRequest{}).Failure != "" {
		return
	}
	h.step()
	h.call(h.g.query())
	h.caller = ""
	h.must("AuthEnable", &pb.AuthEnableRequest{})
	h.must("Authenticate", &pb.AuthenticateRequest{Name: root, Password: "pw"})
}

func (g *generator) authChange() (string, proto.Message) {
	user, role := pick(g, users...), pick(g, roles...)
	if g.oneIn(30) {
		user, role = pick(g, user, "", "nobody"), pick(g, role, "", root)
	}
	// Listed: given two ranges that start at one key, etcd may keep a grant that was replaced.
	key := g.key()
	end, chosen := g.grantEnds[role+string(key)]
	if !chosen {
		end = g.anyEnd()
		g.grantEnds[role+string(key)] = end
	}
	switch n := g.IntN(100); {
	case n < 12:
		options := rarely(g, 4, &authpb.UserAddOptions{NoPassword: g.oneIn(3)})
		return "UserAdd", &pb.AuthUserAddRequest{Name: user, Password: pick(g, passwords...), Options: options}
	case n < 24:
		return "RoleAdd", &pb.AuthRoleAddRequest{Name: role}
	case n < 42:
		return "UserGrantRole", &pb.AuthUserGrantRoleRequest{User: user, Role: role}
	case n < 75:
		permission := &authpb.Permission{PermType: authpb.Permission_Type(g.IntN(3)), Key: key, RangeEnd: end}
		return "RoleGrantPermission", &pb.AuthRoleGrantPermissionRequest{Name: role, Perm: permission}
	case n < 82:
		return "RoleRevokePermission", &pb.AuthRoleRevokePermissionRequest{Role: role, Key: key, RangeEnd: pick(g, end, end, g.anyEnd())}
	case n < 90:
		return "UserRevokeRole", &pb.AuthUserRevokeRoleRequest{Name: pick(g, user, user, root), Role: role}
	case n < 96:
		return "UserChangePassword", &pb.AuthUserChangePasswordRequest{Name: user, Password: pick(g, passwords...)}
	case n < 98:
		return "UserDelete", &pb.AuthUserDeleteRequest{Name: pick(g, user, user, root)}
	default:
		return "RoleDelete", &pb.AuthRoleDeleteRequest{Role: role}
	}
}

// query makes a request that changes nothing, whoever sends it.
func (g *generator) query() (string, proto.Message) {
	queries := []struct {
		name    string
		request proto.Message
	}{
		{"AuthStatus", &pb.AuthStatusRequest{}},
		{"UserGet", &pb.AuthUserGetRequest{Name: pick(g, users...)}},
		{"UserGet", &pb.AuthUserGetRequest{Name: pick(g, root, "nobody")}},
		{"UserList", &pb.AuthUserListRequest{}},
		{"RoleGet", &pb.AuthRoleGetRequest{Role: pick(g, roles...)}},
		{"RoleGet", &pb.AuthRoleGetRequest{Role: pick(g, root, "nothing")}},
		{"RoleList", &pb.AuthRoleListRequest{}},
		{"Status", &pb.StatusRequest{}},
		{"Hash", &pb.HashRequest{}},
		{"Alarm", &pb.AlarmRequest{}},
		{"MemberList", &pb.MemberListRequest{Linearizable: g.oneIn(2)}},
		{"MemberRemove", &pb.MemberRemoveRequest{ID: 1}},
		{"MemberPromote", &pb.MemberPromoteRequest{ID: 1}},
		{"MoveLeader", &pb.MoveLeaderRequest{TargetID: 1}},
	}
	q := pick(g, queries...)
	return q.name, q.request
}
