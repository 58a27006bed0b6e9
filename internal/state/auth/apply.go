package auth

import (
	"bytes"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/command"
)

// Apply makes a change that c asked for. The reply is etcd's, without its header.
func (s *State) Apply(w pebblestore.Writer, c *command.Caller, ch *command.AuthChange) (*State, proto.Message, error) {
	allowed := s.RequireRoot
	if ch.GetLogout() != nil {
		allowed = s.MayLogOut
	}
	if err := allowed(c); err != nil {
		return s, nil, err
	}
	return s.change(edit{w: w}, c, ch)
}

// ApplyAsEtcd is Apply with etcd's way to grant twice, and with none of the limits. With anyRange it grants an empty or inverted range too.
func (s *State) ApplyAsEtcd(w pebblestore.Writer, c *command.Caller, ch *command.AuthChange, anyRange bool) (*State, proto.Message, error) {
	if err := s.RequireRoot(c); err != nil {
		return s, nil, err
	}
	return s.change(edit{w: w, asEtcd: true, anyRange: anyRange}, c, ch)
}

func (s *State) change(e edit, c *command.Caller, ch *command.AuthChange) (*State, proto.Message, error) {
	next := *s
	next.users, next.roles, e.State = s.users.Copy(), s.roles.Copy(), &next
	reply, err := e.apply(c, ch)
	if err != nil {
		return s, nil, err
	}
	return &next, reply, nil
}

// edit changes a State that nobody else has seen yet. Each method checks all that it must before its first write.
type edit struct {
	*State
	w                pebblestore.Writer
	asEtcd, anyRange bool
}

func (e edit) exceeds(n, limit int) bool { return n > limit && !e.asEtcd }

func (e edit) apply(c *command.Caller, ch *command.AuthChange) (proto.Message, error) {
	switch ch := ch.GetChange().(type) {
	case *command.AuthChange_Enable_:
		return &pb.AuthEnableResponse{}, e.enable(ch.Enable.GetSigningKey())
	case *command.AuthChange_SupplySigningKey:
		return &pb.AuthEnableResponse{}, e.supplySigningKey(ch.SupplySigningKey.GetSigningKey())
	case *command.AuthChange_Disable:
		e.disable()
		return &pb.AuthDisableResponse{}, nil
	case *command.AuthChange_UserAdd:
		return &pb.AuthUserAddResponse{}, e.addUser(ch.UserAdd)
	case *command.AuthChange_UserChangePassword:
		return &pb.AuthUserChangePasswordResponse{}, e.changePassword(ch.UserChangePassword)
	case *command.AuthChange_UserDelete:
		return &pb.AuthUserDeleteResponse{}, e.deleteUser(ch.UserDelete.GetName())
	case *command.AuthChange_UserGrantRole:
		return &pb.AuthUserGrantRoleResponse{}, e.grantRole(ch.UserGrantRole.GetUser(), ch.UserGrantRole.GetRole())
	case *command.AuthChange_UserRevokeRole:
		return &pb.AuthUserRevokeRoleResponse{}, e.revokeRole(ch.UserRevokeRole.GetName(), ch.UserRevokeRole.GetRole())
	case *command.AuthChange_RoleAdd:
		return &pb.AuthRoleAddResponse{}, e.addRole(ch.RoleAdd.GetName())
	case *command.AuthChange_RoleDelete:
		return &pb.AuthRoleDeleteResponse{}, e.deleteRole(ch.RoleDelete.GetRole())
	case *command.AuthChange_RoleGrantPermission:
		return &pb.AuthRoleGrantPermissionResponse{}, e.grantPermission(ch.RoleGrantPermission)
	case *command.AuthChange_RoleRevokePermission:
		return &pb.AuthRoleRevokePermissionResponse{}, e.revokePermission(ch.RoleRevokePermission)
	case *command.AuthChange_Logout_:
		e.logOut(c)
		return nil, nil
	}
	return nil, ErrInvalidChange
}

func (e edit) advance() {
	e.revision++
	e.writeSettings()
}

func (e edit) enable(signingKey []byte) error {
	if e.enabled {
		return nil
	}
	root, exists := e.users.Get(Root)
	if !exists {
		return ErrRootUserMissing
	}
	if !root.HasRole(Root) {
		return ErrRootRoleMissing
	}
	e.enabled, e.signingKey = true, signingKey
	e.writeSettings()
	return nil
}

func (e edit) supplySigningKey(signingKey []byte) error {
	if !e.enabled {
		return ErrNotEnabled
	}
	if len(e.signingKey) == 0 {
		e.signingKey = signingKey
		e.writeSettings()
	}
	return nil
}

func (e edit) disable() {
	if e.enabled {
		e.enabled, e.signingKey = false, nil
		e.advance()
	}
}

func (e edit) addUser(c *command.AuthChange_Credential) error {
	_, exists := e.users.Get(c.GetUser())
	switch {
	case c.GetUser() == "":
		return ErrUserEmpty
	case exists:
		return ErrUserExists
	case e.exceeds(len(c.User), maxNameBytes):
		return overLimit(maxNameBytes, "bytes in a name")
	case e.exceeds(e.users.Len()+1, maxUsers):
		return overLimit(maxUsers, "users")
	}
	return e.setCredential(User{NoPassword: c.NoPassword}, c)
}

func (e edit) changePassword(c *command.AuthChange_Credential) error {
	user, exists := e.users.Get(c.GetUser())
	if !exists {
		return ErrUserNotFound
	}
	return e.setCredential(*user, c)
}

func (e edit) setCredential(user User, c *command.AuthChange_Credential) error {
	if e.exceeds(len(c.PasswordHash), maxHashBytes) {
		return overLimit(maxHashBytes, "bytes in a password hash")
	}
	e.advance()
	e.deleteLogouts(c.User, user.loggedOut)
	user.loggedOutThrough, user.loggedOut = 0, nil
	user.CredentialID, user.CredentialRevision = c.Id, e.revision
	if !user.NoPassword {
		user.PasswordHash = c.PasswordHash
	}
	e.putUser(c.User, &user)
	return nil
}

func (e edit) deleteUser(name string) error {
	if e.enabled && name == Root {
		return ErrInvalidChange
	}
	user, existed := e.users.Delete(name)
	if !existed {
		return ErrUserNotFound
	}
	e.deleteBindings(name, user.Roles...)
	e.deleteLogouts(name, user.loggedOut)
	e.w.Delete(pebblestore.Auth, rowKey(rowUser, name))
	e.advance()
	return nil
}

func (e edit) grantRole(userName, roleName string) error {
	user, exists := e.users.Get(userName)
	if !exists {
		return ErrUserNotFound
	}
	if _, exists := e.roles.Get(roleName); !exists && roleName != Root {
		return ErrRoleNotFound
	}
	at, held := slices.BinarySearch(user.Roles, roleName)
	if held {
		return nil
	}
	if e.exceeds(len(user.Roles)+1, maxRolesPerUser) {
		return overLimit(maxRolesPerUser, "roles for a user")
	}
	if err := e.addGrantBytes(bindingSize(userName, roleName)); err != nil {
		return err
	}
	changed := *user
	changed.Roles = slices.Insert(slices.Clone(user.Roles), at, roleName)
	e.users.Set(userName, &changed)
	e.writeBinding(userName, roleName)
	e.advance()
	return nil
}

// addGrantBytes counts a change in the size of the grants. One that adds nothing always passes, even after a large import.
func (e edit) addGrantBytes(bytes int) error {
	if e.grantBytes += bytes; bytes > 0 && e.exceeds(e.grantBytes, maxGrantBytes) {
		return overLimit(maxGrantBytes, "bytes of permissions and granted roles in all")
	}
	return nil
}

func (e edit) revokeRole(userName, roleName string) error {
	user, exists := e.users.Get(userName)
	switch {
	case e.enabled && userName == Root && roleName == Root:
		return ErrInvalidChange
	case !exists:
		return ErrUserNotFound
	case !user.HasRole(roleName):
		return ErrRoleNotGranted
	}
	e.removeRole(userName, *user, roleName)
	e.advance()
	return nil
}

func (e edit) removeRole(userName string, user User, roleName string) {
	user.Roles = slices.DeleteFunc(slices.Clone(user.Roles), func(held string) bool { return held == roleName })
	e.users.Set(userName, &user)
	e.deleteBindings(userName, roleName)
}

func (e edit) addRole(name string) error {
	_, exists := e.roles.Get(name)
	switch {
	case name == "":
		return ErrRoleEmpty
	case exists:
		return ErrRoleExists
	case e.exceeds(len(name), maxNameBytes):
		return overLimit(maxNameBytes, "bytes in a name")
	case e.exceeds(e.roles.Len()+1, maxRoles):
		return overLimit(maxRoles, "roles")
	}
	e.putRole(name, newRole(0))
	e.advance()
	return nil
}

func (e edit) deleteRole(name string) error {
	if e.enabled && name == Root {
		return ErrInvalidChange
	}
	role, existed := e.roles.Delete(name)
	if !existed {
		return ErrRoleNotFound
	}
	e.grantBytes -= role.grantBytes(name)
	e.deletePermissions(name, role.grants.Items())
	e.w.Delete(pebblestore.Auth, rowKey(rowRole, name))
	for userName, user := range e.users.Copy().Scan {
		if user.HasRole(name) {
			e.removeRole(userName, *user, name)
		}
	}
	e.advance()
	return nil
}

func (e edit) grantPermission(r *pb.AuthRoleGrantPermissionRequest) error {
	p := r.GetPerm()
	if p == nil {
		return ErrPermissionNotGiven
	}
	if empty := len(p.Key) == 0 || len(p.RangeEnd) > 0 && !openEnded(p.RangeEnd) && bytes.Compare(p.Key, p.RangeEnd) >= 0; empty && !e.anyRange {
		return ErrInvalidChange
	}
	role, exists := e.roles.Get(r.Name)
	if !exists {
		return ErrRoleNotFound
	}
	before := role.grantBytes(r.Name)
	role = role.clone()
	granted, replaced := numbered{p, role.lastNumber + 1}, role.on(p.Key, p.RangeEnd)
	if e.asEtcd && len(replaced) > 0 {
		// etcd looks only at the oldest permission with that key, and else adds a second one on the same range.
		if replaced = replaced[:1]; role.hasOlderWithKey(replaced[0]) {
			replaced = nil
		}
	}
	if len(replaced) > 0 {
		granted.number = replaced[0].number
	}
	for _, g := range replaced {
		role.remove(g)
	}
	role.add(granted)
	role.lastNumber = max(role.lastNumber, granted.number)
	if e.exceeds(role.grants.Len(), maxRolePermissions) {
		return overLimit(maxRolePermissions, "permissions in a role")
	}
	if e.exceeds(role.keyBytes, maxRoleBytes) {
		return overLimit(maxRoleBytes, "bytes of keys in a role")
	}
	if err := e.addGrantBytes(role.grantBytes(r.Name) - before); err != nil {
		return err
	}
	e.deletePermissions(r.Name, replaced)
	e.writePermission(r.Name, granted)
	e.putRole(r.Name, role)
	e.advance()
	return nil
}

func (e edit) revokePermission(r *pb.AuthRoleRevokePermissionRequest) error {
	role, exists := e.roles.Get(r.GetRole())
	if !exists {
		return ErrRoleNotFound
	}
	revoked := role.on(r.Key, r.RangeEnd)
	if len(revoked) == 0 {
		return ErrPermissionNotGranted
	}
	before := role.grantBytes(r.Role)
	role = role.clone()
	for _, g := range revoked {
		role.remove(g)
	}
	e.grantBytes -= before - role.grantBytes(r.Role)
	e.deletePermissions(r.Role, revoked)
	e.roles.Set(r.Role, role)
	e.advance()
	return nil
}
