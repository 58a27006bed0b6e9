package image

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/authpb"

	"github.com/quoinkv/quoin/internal/state/auth"
)

// approximateAuth returns what the states on both sides of the point allow. With none before it, that is root alone.
func (r *Rewind) approximateAuth() Auth {
	earlier, later := cmp.Or(r.before, &Summary{}).Auth, r.at.Auth
	narrow := Auth{Revision: later.Revision}
	roles := map[string]*authpb.Role{}
	for _, role := range earlier.Roles {
		roles[string(role.Name)] = role
	}
	for _, role := range later.Roles {
		if was, both := roles[string(role.Name)]; both {
			narrow.Roles = append(narrow.Roles, &authpb.Role{Name: role.Name, KeyPermission: common(role.KeyPermission, was.KeyPermission, (*authpb.Permission).String)})
		}
	}
	users := map[string]*authpb.User{}
	for _, u := range earlier.Users {
		users[string(u.Name)] = u
	}
	for _, u := range later.Users {
		if was, both := users[string(u.Name)]; both && string(u.Name) != auth.Root {
			narrow.Users = append(narrow.Users, &authpb.User{Name: u.Name, Password: u.Password, Options: u.Options, Roles: common(u.Roles, was.Roles, strings.Clone)})
		}
	}
	// Auth can have been on only with this user, and cannot be on without it.
	for _, u := range slices.Concat(later.Users, earlier.Users) {
		if !narrow.Enabled && isRoot(u) {
			narrow.Enabled = true
			narrow.Users = append(narrow.Users, &authpb.User{Name: u.Name, Password: u.Password, Options: u.Options, Roles: []string{auth.Root}})
		}
	}
	slices.SortFunc(narrow.Users, func(a, b *authpb.User) int { return bytes.Compare(a.Name, b.Name) })
	switch {
	case !narrow.Enabled:
		r.cut.Note("Auth is off, because the source has no root user to turn it on with. If it was on at this point, set it up before clients connect.")
	case r.before == nil:
		r.cut.Note(fmt.Sprintf("Auth is on, and the only user is root, with its password of revision %d.", r.next))
	default:
		r.cut.Note(fmt.Sprintf("Auth is on, with the rights that revisions %d and %d both gave, and the passwords of the later.", r.before.Revision, r.next))
	}
	return narrow
}

func isRoot(u *authpb.User) bool {
	return string(u.Name) == auth.Root && slices.Contains(u.Roles, auth.Root)
}

// common returns the elements of a that are in b too.
func common[T *authpb.Permission | string](a, b []T, key func(T) string) []T {
	inB := map[string]bool{}
	for _, e := range b {
		inB[key(e)] = true
	}
	return slices.DeleteFunc(slices.Clone(a), func(e T) bool { return !inB[key(e)] })
}
