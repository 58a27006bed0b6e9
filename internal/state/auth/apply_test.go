package auth

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/disk/pebblestore/tabletest"
	"github.com/quoinkv/quoin/internal/state/command"
)

type change = command.AuthChange

func enable(key string) *change {
	return &change{Change: &command.AuthChange_Enable_{Enable: &command.AuthChange_Enable{SigningKey: []byte(key)}}}
}

func supplyKey(key string) *change {
	return &change{Change: &command.AuthChange_SupplySigningKey{SupplySigningKey: &command.AuthChange_Enable{SigningKey: []byte(key)}}}
}

func disable() *change { return &change{Change: &command.AuthChange_Disable{}} }

func credential(name string, id uint64) *command.AuthChange_Credential {
	return &command.AuthChange_Credential{User: name, PasswordHash: fmt.Append(nil, "hash", id), Id: id}
}

func addUser(name string, id uint64) *change {
	return &change{Change: &command.AuthChange_UserAdd{UserAdd: credential(name, id)}}
}

func setPassword(name string, id uint64) *change {
	return &change{Change: &command.AuthChange_UserChangePassword{UserChangePassword: credential(name, id)}}
}

func deleteUser(name string) *change {
	return &change{Change: &command.AuthChange_UserDelete{UserDelete: &pb.AuthUserDeleteRequest{Name: name}}}
}

func grantRole(user, role string) *change {
	return &change{Change: &command.AuthChange_UserGrantRole{UserGrantRole: &pb.AuthUserGrantRoleRequest{User: user, Role: role}}}
}

func revokeRole(user, role string) *change {
	return &change{Change: &command.AuthChange_UserRevokeRole{UserRevokeRole: &pb.AuthUserRevokeRoleRequest{Name: user, Role: role}}}
}

func addRole(name string) *change {
	return &change{Change: &command.AuthChange_RoleAdd{RoleAdd: &pb.AuthRoleAddRequest{Name: name}}}
}

func deleteRole(name string) *change {
	return &change{Change: &command.AuthChange_RoleDelete{RoleDelete: &pb.AuthRoleDeleteRequest{Role: name}}}
}

func grant(role string, t authpb.Permission_Type, key, end string) *change {
	return &change{Change: &command.AuthChange_RoleGrantPermission{RoleGrantPermission: &pb.AuthRoleGrantPermissionRequest{
		Name: role, Perm: &authpb.Permission{PermType: t, Key: []byte(key), RangeEnd: []byte(end)},
	}}}
}

func revoke(role, key, end string) *change {
	return &change{Change: &command.AuthChange_RoleRevokePermission{RoleRevokePermission: &pb.AuthRoleRevokePermissionRequest{
		Role: role, Key: []byte(key), RangeEnd: []byte(end),
	}}}
}

func after(t testing.TB, s *State, changes ...*change) *State {
	t.Helper()
	for _, ch := range changes {
		var err error
		if s, _, err = s.Apply(tabletest.Tables{}, command.Internal(), ch); err != nil {
			t.Fatalf("%v: %v", ch, err)
		}
	}
	return s
}

func login(user string, id uint64) *command.Caller {
	return &command.Caller{Proof: command.Caller_CREDENTIAL, User: user, CredentialId: id}
}

// withAnn has auth on, and a user ann with credential 2 who holds the empty roles r and s.
func withAnn(t testing.TB) *State {
	return after(t, empty(), addUser(Root, 1), grantRole(Root, Root), enable("key"),
		addUser("ann", 2), addRole("r"), addRole("s"), grantRole("ann", "r"), grantRole("ann", "s"))
}

func describe(s *State) string {
	text := fmt.Sprint(s.enabled, s.revision, string(s.signingKey), s.grantBytes, s.Roles())
	for name, u := range s.users.Scan {
		text += fmt.Sprint(name, *u)
	}
	for _, r := range s.roles.Scan {
		text += fmt.Sprint(r.lastNumber, r.keyBytes, r.grants.Items(), steps(r.covered[read]), steps(r.covered[write]))
	}
	return text
}

func steps(c *coverage) string {
	if c == nil {
		return ""
	}
	return fmt.Sprintf("%s%q%+d%s", steps(c.left), c.key, c.step, steps(c.right))
}

func TestChangesAndTheRevision(t *testing.T) {
	s := empty()
	for _, step := range []struct {
		ch     *change
		want   error
		counts bool
	}{
		{ch: &change{}, want: ErrInvalidChange},
		{ch: disable()},
		{ch: supplyKey("k"), want: ErrNotEnabled},
		{ch: enable("k"), want: ErrRootUserMissing},
		{ch: addUser("", 1), want: ErrUserEmpty},
		{ch: addUser(strings.Repeat("n", maxNameBytes+1), 1), want: ErrLimit},
		{ch: addUser(Root, 1), counts: true},
		{ch: addUser(Root, 2), want: ErrUserExists},
		{ch: enable("k"), want: ErrRootRoleMissing},
		{ch: grantRole(Root, Root), counts: true},
		{ch: grantRole(Root, Root)},
		{ch: enable("k")},
		{ch: deleteUser(Root), want: ErrInvalidChange},
		{ch: deleteRole(Root), want: ErrInvalidChange},
		{ch: revokeRole(Root, Root), want: ErrInvalidChange},
		{ch: deleteUser("x"), want: ErrUserNotFound},
		{ch: setPassword("x", 1), want: ErrUserNotFound},
		{ch: grantRole(Root, "r"), want: ErrRoleNotFound},
		{ch: addRole(""), want: ErrRoleEmpty},
		{ch: addRole("r"), counts: true},
		{ch: addRole("r"), want: ErrRoleExists},
		{ch: revokeRole(Root, "r"), want: ErrRoleNotGranted},
		{ch: &change{Change: &command.AuthChange_RoleGrantPermission{}}, want: ErrPermissionNotGiven},
		{ch: grant("r", authpb.Permission_READ, "", "b"), want: ErrInvalidChange},
		{ch: grant("r", authpb.Permission_READ, "b", "b"), want: ErrInvalidChange},
		{ch: grant("r", authpb.Permission_READ, "a", "c"), counts: true},
		{ch: grant("r", authpb.Permission_READ, strings.Repeat("k", maxRoleBytes), ""), want: ErrLimit},
		{ch: revoke("r", "a", "b"), want: ErrPermissionNotGranted},
		{ch: revoke("r", "a", "c"), counts: true},
		{ch: deleteRole("r"), counts: true},
		{ch: disable(), counts: true},
		{ch: deleteUser(Root), counts: true},
	} {
		next, _, err := s.Apply(tabletest.Tables{}, command.Internal(), step.ch)
		if moved := next.Revision() - s.Revision(); !errors.Is(err, step.want) || moved > 1 || (moved == 1) != step.counts {
			t.Fatalf("%.100v: got %v and revision +%d, want %v", step.ch, err, moved, step.want)
		}
		s = next
	}
}

func TestOnlyRootChangesAnything(t *testing.T) {
	s := withAnn(t)
	for caller, want := range map[*command.Caller]error{
		nil: ErrUserEmpty, login("ann", 2): ErrPermissionDenied, login(Root, 2): ErrInvalidToken, login(Root, 1): nil,
		{Proof: command.Caller_CERTIFICATE, User: Root}:       nil,
		{Proof: command.Caller_CERTIFICATE, User: "stranger"}: ErrUserNotFound,
		{User: Root}: ErrUserEmpty,
	} {
		if _, _, err := s.Apply(tabletest.Tables{}, caller, setPassword("ann", 3)); !errors.Is(err, want) {
			t.Errorf("%v: got %v, want %v", caller, err, want)
		}
	}
}

func TestSigningKeyIsReplacedOnlyByEnablingAnew(t *testing.T) {
	s := after(t, withAnn(t), enable("second"), supplyKey("third"))
	if got := string(s.SigningKey()); got != "key" {
		t.Errorf("key %q", got)
	}
	if got := string(after(t, s, disable(), enable("new")).SigningKey()); got != "new" {
		t.Errorf("key %q", got)
	}
}

func TestARepeatedGrantReplacesTheType(t *testing.T) {
	s := after(t, withAnn(t), grant("r", authpb.Permission_READ, "a", ""), grant("r", authpb.Permission_READWRITE, "a", "c"),
		grant("r", authpb.Permission_READ, "a", "c"))
	if permissions, _ := s.Permissions("r"); len(permissions) != 2 || s.mayWrite(login("ann", 2), []byte("b"), nil) == nil {
		t.Errorf("permissions %v", permissions)
	}
}

func TestPermissionsAreListedByKeyAndThenByFirstGrant(t *testing.T) {
	const kind = authpb.Permission_READ
	s := after(t, withAnn(t), grant("r", kind, "b", ""), grant("r", kind, "a", "z"), grant("r", kind, "a", "y"), grant("r", kind, "a", ""),
		grant("r", kind, "a", "y"), revoke("r", "a", "z"), grant("r", kind, "a", "z"))
	var got []string
	for _, p := range s.Roles()[0].KeyPermission {
		got = append(got, fmt.Sprintf("%s-%s", p.Key, p.RangeEnd))
	}
	if want := []string{"a-y", "a-", "a-z", "b-"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAGrantToALargeRoleCostsLittleMore(t *testing.T) {
	cost := func(permissions int) (written int, allocations float64) {
		s, ch, w := withPermissions(t, permissions), grant("r", authpb.Permission_READWRITE, "/", "0"), tabletest.Tables{}
		allocations = testing.AllocsPerRun(1, func() {
			if _, _, err := s.Apply(w, command.Internal(), ch); err != nil {
				t.Fatal(err)
			}
		})
		for _, value := range w {
			written += len(value)
		}
		return written, allocations
	}
	smallWritten, smallAllocations := cost(100)
	if written, allocations := cost(10_000); written > 2*smallWritten || allocations > 2*smallAllocations {
		t.Errorf("%d bytes and %v allocations, against %d and %v in a role a hundredth the size", written, allocations, smallWritten, smallAllocations)
	}
}

func TestAUsersRolesAreNotWrittenAgain(t *testing.T) {
	s := withAnn(t)
	for i := range 100 {
		name := fmt.Sprintf("%01000d", i)
		s = after(t, s, addRole(name), grantRole("ann", name))
	}
	for _, ch := range []*change{grantRole("ann", Root), revokeRole("ann", "r"), setPassword("ann", 3), deleteRole("s")} {
		w := tabletest.Tables{}
		if _, _, err := s.Apply(w, command.Internal(), ch); err != nil || len(fmt.Sprint(w)) > 200 {
			t.Errorf("%v wrote %d bytes: %v", ch, len(fmt.Sprint(w)), err)
		}
	}
}

func TestCountsAreBounded(t *testing.T) {
	name := func(i int) []byte { return fmt.Append(nil, i) }
	users, roles := make([]*authpb.User, maxUsers), make([]*authpb.Role, maxRoles)
	for i := range users {
		users[i] = &authpb.User{Name: name(i)}
	}
	for i := range roles {
		roles[i] = &authpb.Role{Name: name(i)}
	}
	for i := range maxRolesPerUser {
		users[0].Roles = append(users[0].Roles, string(name(i)))
	}
	const coversNothing = authpb.Permission_Type(9) // which makes so many quick to import
	for i := range maxRolePermissions {
		roles[0].KeyPermission = append(roles[0].KeyPermission, &authpb.Permission{PermType: coversNothing, Key: name(i)})
	}
	s, err := Import(tabletest.Tables{}, false, 1, users, roles)
	if err != nil {
		t.Fatal(err)
	}
	for refused, makesRoom := range map[*change]*change{
		addUser("new", 1):    deleteUser("1"),
		addRole("new"):       deleteRole("1"),
		grantRole("0", Root): revokeRole("0", "1"),
		grant("0", authpb.Permission_READ, "new", ""): revoke("0", "1", ""),
	} {
		if _, _, err := s.Apply(tabletest.Tables{}, nil, refused); !errors.Is(err, ErrLimit) {
			t.Errorf("%v: got %v", refused, err)
		}
		after(t, s, makesRoom, refused)
	}
}

func TestAllGrantsTogetherAreBounded(t *testing.T) {
	const kind = authpb.Permission_READ
	s := after(t, withAnn(t), grant("r", kind, "a", ""))
	s.grantBytes = maxGrantBytes + 1 // as after an import
	for ch, want := range map[*change]error{
		grant("r", kind, "b", ""): ErrLimit, grantRole("ann", Root): ErrLimit,
		grant("r", authpb.Permission_WRITE, "a", ""): nil, revoke("r", "a", ""): nil,
	} {
		if _, _, err := s.Apply(tabletest.Tables{}, command.Internal(), ch); !errors.Is(err, want) {
			t.Errorf("%v: got %v, want %v", ch, err, want)
		}
	}
	after(t, s, deleteRole("r"), grantRole("ann", Root))
}

func TestARangeImportedTwiceIsReplacedAndRevokedAsOne(t *testing.T) {
	twice := []*authpb.Permission{{Key: []byte("a")}, {Key: []byte("a"), PermType: authpb.Permission_WRITE}}
	for ch, want := range map[*change]int{grant("r", authpb.Permission_READ, "a", ""): 1, revoke("r", "a", ""): 0} {
		w := tabletest.Tables{}
		s, err := Import(w, false, 1, nil, []*authpb.Role{{Name: []byte("r"), KeyPermission: twice}})
		if err == nil {
			s, _, err = s.Apply(w, nil, ch)
		}
		if err != nil {
			t.Fatal(err)
		}
		if loaded, err := Load(w); err != nil || describe(loaded) != describe(s) || len(s.Roles()[0].KeyPermission) != want {
			t.Errorf("%v: %v, %s", ch, err, describe(s))
		}
	}
}

func TestStateIsImmutableAndEqualsWhatLoadReads(t *testing.T) {
	for seed := range uint64(20) {
		r, w, s := rand.New(rand.NewPCG(seed, 0)), tabletest.Tables{}, empty()
		pick := func(from ...string) string { return from[r.IntN(len(from))] }
		for range 200 {
			user, role, key, end := pick(Root, "a", "b"), pick(Root, "r", "s"), pick("a", "b", "c"), pick("", "b", "d", "\x00")
			changes := []*change{
				enable(pick("k", "l")), disable(), addUser(user, r.Uint64()), setPassword(user, r.Uint64()), deleteUser(user),
				grantRole(user, role), grantRole(user, role), revokeRole(user, role), addRole(role), addRole(role), deleteRole(role),
				grant(role, authpb.Permission_Type(r.IntN(4)), key, end), revoke(role, key, end),
			}
			before, rows := describe(s), maps.Clone(w)
			next, _, err := s.Apply(w, command.Internal(), changes[r.IntN(len(changes))])
			if describe(s) != before || err != nil && (next != s || !maps.Equal(rows, w)) {
				t.Fatalf("seed %d: the old state changed, or a refusal (%v) wrote", seed, err)
			}
			s = next
			if loaded, err := Load(w); err != nil || describe(loaded) != describe(s) {
				t.Fatalf("seed %d: %v\nloaded %s\nwant   %s", seed, err, describe(loaded), describe(s))
			}
		}
	}
}

func TestImportKeepsRightsAndEndsLogins(t *testing.T) {
	source := after(t, withAnn(t), grant("r", authpb.Permission_READ, "a", "c"))
	first, second := tabletest.Tables{}, tabletest.Tables{}
	s, err := Import(first, true, source.Revision(), source.Users(), source.Roles())
	if _, again := Import(second, true, source.Revision(), source.Users(), source.Roles()); err != nil || again != nil || !maps.Equal(first, second) {
		t.Fatalf("two imports differ: %v, %v", err, again)
	}
	if got, want := fmt.Sprint(s.Revision(), s.Users(), s.Roles()), fmt.Sprint(source.Revision(), source.Users(), source.Roles()); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if loaded, err := Load(first); err != nil || describe(loaded) != describe(s) {
		t.Errorf("the rows give another state: %v", err)
	}
	ann, _ := s.User("ann")
	if s.MayRead(login("ann", ann.CredentialID), []byte("b"), nil) != nil || s.Identify(login("ann", 2)) == nil || len(s.SigningKey()) > 0 {
		t.Errorf("imported %s", describe(s))
	}
	if got := string(after(t, s, supplyKey("new")).SigningKey()); got != "new" {
		t.Errorf("key %q", got)
	}
	if _, err := Import(tabletest.Tables{}, true, 1, []*authpb.User{{Name: []byte("u"), Roles: []string{"\xff"}}}, nil); err == nil {
		t.Error("a role that is not UTF-8 was imported")
	}
}
