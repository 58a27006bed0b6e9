// Package auth is the replicated part of authentication and authorisation: users, roles, permissions, and the key
// that signs tokens. It decides what a caller may do. It never sees a password or a token, only a hash and the
// identity that a token proved.
//
// A State never changes, so any goroutine may read it. Apply, which one goroutine calls, returns the next State and
// writes the same change through a pebblestore.Writer. A refusal writes nothing, and returns the State that it was given.
// Slices that a State hands out are shared, and must not be changed.
package auth

//go:generate go run ../../tools/protogen record.proto

import (
	"errors"
	"fmt"
	"slices"

	"github.com/tidwall/btree"
	"go.etcd.io/etcd/api/v3/authpb"
)

// Root is the name of the role that may do anything, and of the user that must hold it while auth is on.
const Root = "root"

// Limits on what an administrator can create. An import is not held to them.
const (
	maxUsers           = 100_000
	maxRoles           = 100_000
	maxNameBytes       = 1024
	maxHashBytes       = 1024
	maxRolesPerUser    = 10_000
	maxRolePermissions = 100_000
	maxRoleBytes       = 16 << 20
	// maxGrantBytes bounds the permissions of all roles and the roles of all users together. It is what keeps them in
	// memory, and a change of all their rows within one batch.
	maxGrantBytes = 256 << 20
)

// The reasons for which a caller is refused.
var (
	ErrUserEmpty        = errors.New("user name is empty")
	ErrInvalidToken     = errors.New("invalid auth token")
	ErrOldRevision      = errors.New("the token is older than the user's password")
	ErrPermissionDenied = errors.New("permission denied")
)

// The reasons for which a change is refused.
var (
	ErrRootUserMissing      = errors.New("root user does not exist")
	ErrRootRoleMissing      = errors.New("root user does not have root role")
	ErrUserExists           = errors.New("user already exists")
	ErrUserNotFound         = errors.New("user not found")
	ErrRoleExists           = errors.New("role already exists")
	ErrRoleNotFound         = errors.New("role not found")
	ErrRoleEmpty            = errors.New("role name is empty")
	ErrRoleNotGranted       = errors.New("role is not granted to the user")
	ErrPermissionNotGiven   = errors.New("permission not given")
	ErrPermissionNotGranted = errors.New("permission is not granted to the role")
	ErrInvalidChange        = errors.New("invalid auth management")
	ErrNotEnabled           = errors.New("authentication is not enabled")
	ErrNoLogin              = errors.New("only a token from a login can be logged out")
	ErrLimit                = errors.New("auth limit reached")
)

func overLimit(limit int, what string) error {
	return fmt.Errorf("%w: at most %d %s", ErrLimit, limit, what)
}

// State is auth at one index of the log.
type State struct {
	enabled    bool
	revision   uint64
	signingKey []byte
	users      *btree.Map[string, *User]
	roles      *btree.Map[string, *role]
	grantBytes int
	logouts    int // of all users
}

// User is one user, with the credential that its tokens must match.
type User struct {
	PasswordHash []byte
	NoPassword   bool
	// CredentialID changes with each new password. CredentialRevision is the auth revision of that change.
	CredentialID, CredentialRevision uint64
	Roles                            []string // sorted

	// The logins of this credential that have ended: those up to an index, and some later ones, sorted.
	loggedOutThrough uint64
	loggedOut        []loginKey
}

// HasRole reports whether the user holds the role.
func (u *User) HasRole(name string) bool {
	_, held := slices.BinarySearch(u.Roles, name)
	return held
}

func empty() *State {
	return &State{revision: 1, users: new(btree.Map[string, *User]), roles: new(btree.Map[string, *role])}
}

// Enabled reports whether callers are checked at all.
func (s *State) Enabled() bool { return s.enabled }

// Revision counts the changes to users and roles, as etcd does. No permission depends on it.
func (s *State) Revision() uint64 { return s.revision }

// Bytes estimates the size of all users and roles.
func (s *State) Bytes() int {
	const bytesPerName = 200 // with a password's hash
	return s.grantBytes + (1+s.users.Len()+s.roles.Len())*bytesPerName + s.logouts*loginBytes
}

// SigningKey returns the key of simple tokens. It is empty while auth is off, and after an Import.
func (s *State) SigningKey() []byte { return s.signingKey }

// User returns the user with this name.
func (s *State) User(name string) (*User, bool) { return s.users.Get(name) }

// UserNames returns the names of all users, sorted.
func (s *State) UserNames() []string { return s.users.Keys() }

// RoleNames returns the names of all roles, sorted.
func (s *State) RoleNames() []string { return s.roles.Keys() }

// Permissions returns what has been granted to a role, in order of key.
func (s *State) Permissions(roleName string) ([]*authpb.Permission, bool) {
	r, exists := s.roles.Get(roleName)
	if !exists {
		return nil, false
	}
	return r.permissions(), true
}

// Users returns all users in etcd's form, by name.
func (s *State) Users() []*authpb.User {
	users := make([]*authpb.User, 0, s.users.Len())
	for name, u := range s.users.Scan {
		users = append(users, &authpb.User{
			Name: []byte(name), Password: u.PasswordHash, Roles: u.Roles,
			Options: &authpb.UserAddOptions{NoPassword: u.NoPassword},
		})
	}
	return users
}

// Roles returns all roles in etcd's form, by name.
func (s *State) Roles() []*authpb.Role {
	roles := make([]*authpb.Role, 0, s.roles.Len())
	for name, r := range s.roles.Scan {
		roles = append(roles, &authpb.Role{Name: []byte(name), KeyPermission: r.permissions()})
	}
	return roles
}
