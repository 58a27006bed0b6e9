package auth

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"go.etcd.io/etcd/api/v3/authpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
)

// The first byte of each row's key. No row grows with the grants, so a command writes about as much as it holds.
const (
	rowRole       = 'r' // name: a RoleRecord
	rowSettings   = 's' // nothing more: a SettingsRecord
	rowUser       = 'u' // name: a UserRecord
	rowLogout     = 'v' // a login's index (8) and ID (8), its user's name: nothing. It sorts after its user
	rowBinding    = 'w' // the length of a user's name (4), that name, a role's name: nothing. It sorts after its user
	rowPermission = 'x' // its role's name, its number (8): an authpb.Permission. It sorts after its role
)

func rowKey(kind byte, name string) []byte { return append([]byte{kind}, name...) }

func (e edit) writeRow(kind byte, name string, record proto.Message) {
	pebblestore.SetMessage(e.w, pebblestore.Auth, rowKey(kind, name), record)
}

func (e edit) writeSettings() {
	e.writeRow(rowSettings, "", &SettingsRecord{Enabled: e.enabled, Revision: e.revision, SigningKey: e.signingKey})
}

func (e edit) putUser(name string, u *User) {
	e.users.Set(name, u)
	e.writeUser(name, u)
}

func (e edit) writeUser(name string, u *User) {
	e.writeRow(rowUser, name, &UserRecord{
		PasswordHash: u.PasswordHash, NoPassword: u.NoPassword,
		CredentialId: u.CredentialID, CredentialRevision: u.CredentialRevision, LoggedOutThrough: u.loggedOutThrough,
	})
}

func bindingKey(userName, roleName string) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{rowBinding}, uint32(len(userName))), userName+roleName...)
}

func bindingSize(userName, roleName string) int { return len(userName) + len(roleName) + bindingBytes }

func (e edit) writeBinding(userName, roleName string) {
	e.w.Set(pebblestore.Auth, bindingKey(userName, roleName), nil)
}

func (e edit) deleteBindings(userName string, roleNames ...string) {
	for _, roleName := range roleNames {
		e.grantBytes -= bindingSize(userName, roleName)
		e.w.Delete(pebblestore.Auth, bindingKey(userName, roleName))
	}
}

func logoutKey(userName string, l loginKey) []byte {
	key := binary.BigEndian.AppendUint64([]byte{rowLogout}, l.index)
	return append(binary.BigEndian.AppendUint64(key, l.id), userName...)
}

func (e edit) writeLogout(userName string, l loginKey) {
	e.w.Set(pebblestore.Auth, logoutKey(userName, l), nil)
}

func (e edit) deleteLogouts(userName string, logins []loginKey) {
	e.logouts -= len(logins)
	for _, l := range logins {
		e.w.Delete(pebblestore.Auth, logoutKey(userName, l))
	}
}

func (e edit) putRole(name string, r *role) {
	e.roles.Set(name, r)
	e.writeRole(name, r)
}

func (e edit) writeRole(name string, r *role) {
	e.writeRow(rowRole, name, &RoleRecord{LastNumber: r.lastNumber})
}

func permissionName(roleName string, g numbered) string {
	return string(binary.BigEndian.AppendUint64([]byte(roleName), g.number))
}

func (e edit) writePermission(roleName string, g numbered) {
	e.writeRow(rowPermission, permissionName(roleName, g), g.Permission)
}

func (e edit) deletePermissions(roleName string, grants []numbered) {
	for _, g := range grants {
		e.w.Delete(pebblestore.Auth, rowKey(rowPermission, permissionName(roleName, g)))
	}
}

// Rewrite writes every row again, for a writer that encrypts them with a new key.
func (s *State) Rewrite(w pebblestore.Writer) {
	e := edit{State: s, w: w}
	e.writeSettings()
	for name, u := range s.users.Scan {
		e.writeUser(name, u)
		for _, roleName := range u.Roles {
			e.writeBinding(name, roleName)
		}
		for _, l := range u.loggedOut {
			e.writeLogout(name, l)
		}
	}
	for name, r := range s.roles.Scan {
		e.writeRole(name, r)
		for g := range r.grants.Scan {
			e.writePermission(name, g)
		}
	}
}

// Load reads the state from the store.
func Load(r pebblestore.Reader) (*State, error) {
	s := empty()
	err := r.Scan(pebblestore.Auth, func(key, value []byte) error {
		if err := s.loadRow(key, value); err != nil {
			return fmt.Errorf("auth row %q: %w", key, err)
		}
		return nil
	})
	return s, err
}

func (s *State) loadRow(key, value []byte) error {
	if len(key) == 0 {
		return errors.New("empty key")
	}
	switch name := string(key[1:]); key[0] {
	case rowSettings:
		var r SettingsRecord
		if err := proto.Unmarshal(value, &r); err != nil {
			return err
		}
		s.enabled, s.revision, s.signingKey = r.Enabled, r.Revision, r.SigningKey
	case rowUser:
		var r UserRecord
		if err := proto.Unmarshal(value, &r); err != nil {
			return err
		}
		s.users.Set(name, &User{
			PasswordHash: r.PasswordHash, NoPassword: r.NoPassword,
			CredentialID: r.CredentialId, CredentialRevision: r.CredentialRevision, loggedOutThrough: r.LoggedOutThrough,
		})
	case rowRole:
		var r RoleRecord
		if err := proto.Unmarshal(value, &r); err != nil {
			return err
		}
		s.roles.Set(name, newRole(r.LastNumber))
	case rowLogout:
		return s.loadLogout(key[1:])
	case rowBinding:
		return s.loadBinding(key[1:])
	case rowPermission:
		return s.loadPermission(key[1:], value)
	default:
		return errors.New("unknown kind")
	}
	return nil
}

func (s *State) loadLogout(key []byte) error {
	if len(key) < loginBytes {
		return errors.New("it is cut short")
	}
	u, exists := s.users.Get(string(key[loginBytes:]))
	if !exists {
		return errors.New("no user had that login")
	}
	u.loggedOut = append(u.loggedOut, loginKey{binary.BigEndian.Uint64(key), binary.BigEndian.Uint64(key[8:])}) // in the order of the rows
	s.logouts++
	return nil
}

func (s *State) loadBinding(names []byte) error {
	if len(names) < 4 || uint64(binary.BigEndian.Uint32(names)) > uint64(len(names)-4) {
		return errors.New("it is cut short")
	}
	at := 4 + int(binary.BigEndian.Uint32(names))
	userName, roleName := string(names[4:at]), string(names[at:])
	u, exists := s.users.Get(userName)
	if !exists {
		return errors.New("no user holds that role")
	}
	u.Roles = append(u.Roles, roleName) // in the order of the rows
	s.grantBytes += bindingSize(userName, roleName)
	return nil
}

func (s *State) loadPermission(name, value []byte) error {
	at := len(name) - 8
	if at < 0 {
		return errors.New("it has no number")
	}
	g := numbered{new(authpb.Permission), binary.BigEndian.Uint64(name[at:])}
	roleName := string(name[:at])
	r, exists := s.roles.Get(roleName)
	if !exists || g.number > r.lastNumber {
		return errors.New("no role has that permission")
	}
	if err := proto.Unmarshal(value, g.Permission); err != nil {
		return err
	}
	before := r.grantBytes(roleName)
	r.add(g)
	s.grantBytes += r.grantBytes(roleName) - before
	return nil
}

// Import writes a first state from etcd's form of it. Equal input gives equal rows, so that members which restore
// one file agree. The state has no signing key, and no simple token from before is good in it.
func Import(w pebblestore.Writer, enabled bool, revision uint64, users []*authpb.User, roles []*authpb.Role) (*State, error) {
	if err := checkImport(users, roles); err != nil {
		return nil, err
	}
	e := edit{State: empty(), w: w}
	e.enabled, e.revision = enabled, max(revision, 1)
	e.writeSettings()
	for _, r := range roles {
		e.importRole(string(r.Name), r.KeyPermission)
	}
	for _, u := range users {
		e.importUser(string(u.Name), &User{
			PasswordHash: u.Password, NoPassword: u.GetOptions().GetNoPassword(),
			CredentialID: importedCredentialID(u, e.revision), CredentialRevision: e.revision,
			Roles: slices.Compact(slices.Sorted(slices.Values(u.Roles))),
		})
	}
	return e.State, nil
}

// importUser and importRole replace an earlier one of the same name.
func (e edit) importUser(name string, u *User) {
	if earlier, exists := e.users.Get(name); exists {
		e.deleteBindings(name, earlier.Roles...)
	}
	e.putUser(name, u)
	for _, roleName := range u.Roles {
		e.grantBytes += bindingSize(name, roleName)
		e.writeBinding(name, roleName)
	}
}

func (e edit) importRole(name string, permissions []*authpb.Permission) {
	if earlier, exists := e.roles.Get(name); exists {
		e.grantBytes -= earlier.grantBytes(name)
		e.deletePermissions(name, earlier.grants.Items())
	}
	r := newRole(0)
	for _, p := range permissions {
		r.lastNumber++
		g := numbered{p, r.lastNumber}
		r.add(g)
		e.writePermission(name, g)
	}
	e.grantBytes += r.grantBytes(name)
	e.putRole(name, r)
}

func checkImport(users []*authpb.User, roles []*authpb.Role) error {
	for _, u := range users {
		if len(u.GetName()) == 0 || !utf8.Valid(u.Name) || !utf8.ValidString(strings.Join(u.Roles, " ")) {
			return fmt.Errorf("user %q has no name, or a name or a role that is not UTF-8", u.GetName())
		}
	}
	for _, r := range roles {
		if !utf8.Valid(r.GetName()) || r == nil || slices.Contains(r.KeyPermission, nil) {
			return fmt.Errorf("role %q is malformed", r.GetName())
		}
	}
	return nil
}

// importedCredentialID stands in for a random ID. The salt in the password's hash makes it differ between passwords.
func importedCredentialID(u *authpb.User, revision uint64) uint64 {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %q %q", revision, u.Name, u.Password))
	return binary.BigEndian.Uint64(sum[:])
}
