package auth

import (
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"testing"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/disk/pebblestore/tabletest"
	"github.com/quoinkv/quoin/internal/state/command"
)

func TestWhatEndsAnIdentity(t *testing.T) {
	s := withAnn(t)
	token := login("ann", 2)
	minted := &command.Caller{Proof: command.Caller_FOREIGN_JWT, User: "ann", AuthRevision: s.Revision()}
	certificate := &command.Caller{Proof: command.Caller_CERTIFICATE, User: "ann"}
	for name, tc := range map[string]struct {
		changes               []*change
		wantToken, wantMinted error
	}{
		"other changes": {[]*change{addUser("bob", 3), setPassword("bob", 4), deleteUser("bob"), deleteRole("s")}, nil, nil},
		"new password":  {[]*change{setPassword("ann", 3)}, ErrInvalidToken, ErrOldRevision},
		"deleted":       {[]*change{deleteUser("ann")}, ErrInvalidToken, ErrInvalidToken},
		"created again": {[]*change{deleteUser("ann"), addUser("ann", 3)}, ErrInvalidToken, ErrOldRevision},
		"auth off":      {[]*change{deleteUser("ann"), disable()}, nil, nil},
	} {
		later := after(t, s, tc.changes...)
		for caller, want := range map[*command.Caller]error{token: tc.wantToken, minted: tc.wantMinted, certificate: nil} {
			if err := later.Identify(caller); !errors.Is(err, want) {
				t.Errorf("%s, %v: got %v, want %v", name, caller.Proof, err, want)
			}
		}
	}
}

// The model asks about each key of a universe that has a key in every gap between two possible bounds.
func TestRangesAgainstAModel(t *testing.T) {
	bounds := []string{"\x00", "a", "a\x00", "ab", "b", "b\x00", "c", "d"}
	var universe []string
	for _, b := range bounds {
		universe = append(universe, b, b+"\x00")
	}
	holds := func(key, end, k string) bool { return k == key || end != "" && k > key && (end == "\x00" || k < end) }
	ends := append([]string{""}, bounds...)
	for seed := range uint64(300) {
		r, s := rand.New(rand.NewPCG(seed, 0)), withAnn(t)
		for range r.IntN(16) {
			if held, _ := s.Permissions("r"); len(held) > 0 && r.IntN(3) == 0 {
				p := held[r.IntN(len(held))]
				s = after(t, s, revoke("r", string(p.Key), string(p.RangeEnd)))
			}
			if key, end := bounds[r.IntN(len(bounds))], ends[r.IntN(len(ends))]; end == "" || end == "\x00" || key < end {
				s = after(t, s, grant([]string{"r", "s"}[r.IntN(2)], authpb.Permission_Type(r.IntN(4)), key, end))
			}
		}
		granted := slices.Concat(s.Roles()[0].KeyPermission, s.Roles()[1].KeyPermission)
		for kind, may := range map[authpb.Permission_Type]func(*command.Caller, []byte, []byte) error{
			authpb.Permission_READ: s.MayRead, authpb.Permission_WRITE: s.mayWrite,
		} {
			for _, key := range bounds {
				for _, end := range ends {
					denied := slices.ContainsFunc(universe, func(k string) bool {
						return holds(key, end, k) && !slices.ContainsFunc(granted, func(p *authpb.Permission) bool {
							return (p.PermType == kind || p.PermType == authpb.Permission_READWRITE) && holds(string(p.Key), string(p.RangeEnd), k)
						})
					})
					if err := may(login("ann", 2), []byte(key), []byte(end)); (err != nil) != denied {
						t.Fatalf("seed %d: %v of [%q, %q) with %v: got %v", seed, kind, key, end, granted, err)
					}
				}
			}
		}
	}
}

func TestEveryPartOfATxnIsChecked(t *testing.T) {
	s := after(t, withAnn(t), grant("r", authpb.Permission_READ, "r", ""), grant("r", authpb.Permission_WRITE, "w", ""),
		grant("s", authpb.Permission_READWRITE, "both", ""))
	leaseKeys := func(id int64) iter.Seq[[]byte] {
		return slices.Values(map[int64][][]byte{1: {[]byte("w"), []byte("both")}, 2: {[]byte("w"), []byte("r")}}[id])
	}
	get := func(key string) *pb.RequestOp {
		return &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{Key: []byte(key)}}}
	}
	put := func(key string, prev bool, lease int64) *pb.RequestOp {
		return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(key), PrevKv: prev, Lease: lease}}}
	}
	del := func(key, end string, prev bool) *pb.RequestOp {
		r := &pb.DeleteRangeRequest{Key: []byte(key), RangeEnd: []byte(end), PrevKv: prev}
		return &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: r}}
	}
	txn := func(t *pb.TxnRequest) *pb.RequestOp {
		return &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: t}}
	}
	compare := func(key, end string) *pb.RequestOp {
		return txn(&pb.TxnRequest{Compare: []*pb.Compare{{Key: []byte(key), RangeEnd: []byte(end)}}})
	}
	for op, allowed := range map[*pb.RequestOp]bool{
		get("r"): true, get("w"): false,
		put("w", false, 0): true, put("r", false, 0): false, put("w", true, 0): false, put("both", true, 0): true,
		put("w", false, 1): true, put("w", false, 2): false, put("w", false, 3): true,
		del("w", "", false): true, del("w", "x", false): false, del("w", "", true): false, del("both", "", true): true,
		compare("r", ""): true, compare("r", "s"): false, compare("w", ""): false,
	} {
		ops := []*pb.RequestOp{put("w", false, 1), op}
		for _, request := range []*pb.TxnRequest{
			{Success: ops}, {Failure: ops},
			{Success: []*pb.RequestOp{txn(&pb.TxnRequest{Failure: []*pb.RequestOp{txn(&pb.TxnRequest{Success: ops})}})}},
		} {
			if err := s.MayTxn(login("ann", 2), request, leaseKeys); (err == nil) != allowed {
				t.Errorf("%v: got %v", request, err)
			}
		}
	}
}

// withPermissions has a user ann, whose role r may read n keys.
func withPermissions(t testing.TB, n int) *State {
	role := &authpb.Role{Name: []byte("r")}
	for i := range n {
		role.KeyPermission = append(role.KeyPermission, &authpb.Permission{Key: fmt.Appendf(nil, "/key/%06d", i)})
	}
	s, err := Import(tabletest.Tables{}, true, 1, []*authpb.User{{Name: []byte("ann"), Roles: []string{"r"}}}, []*authpb.Role{role})
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func BenchmarkPermissionsPerRole(b *testing.B) {
	for _, n := range []int{100, 1000, 10_000} {
		s, key := withPermissions(b, n), fmt.Appendf(nil, "/key/%06d", n/3)
		b.Run(fmt.Sprint("check/", n), func(b *testing.B) {
			ann := &command.Caller{Proof: command.Caller_CERTIFICATE, User: "ann"}
			for b.Loop() {
				if err := s.MayRead(ann, key, nil); err != nil {
					b.Fatal(err)
				}
			}
		})
		b.Run(fmt.Sprint("grant/", n), func(b *testing.B) {
			for b.Loop() {
				after(b, s, grant("r", authpb.Permission_READ, "/new", ""))
			}
		})
	}
}

func (s *State) mayWrite(c *command.Caller, key, end []byte) error {
	return s.MayDelete(c, &pb.DeleteRangeRequest{Key: key, RangeEnd: end})
}
