package auth

import (
	"cmp"
	"slices"

	"github.com/quoinkv/quoin/internal/state/command"
)

// maxLogouts bounds the logouts that are remembered one by one. None is dropped for its age: a token has no end that
// apply could know, since use and open streams extend it.
const maxLogouts = 1 << 14

const loginBytes = 16

type loginKey struct{ index, id uint64 }

func loginOf(c *command.Caller) loginKey { return loginKey{c.LoginIndex, c.LoginId} }

func (l loginKey) compare(other loginKey) int {
	return cmp.Or(cmp.Compare(l.index, other.index), cmp.Compare(l.id, other.id))
}

func (u *User) hasLoggedOut(c *command.Caller) bool {
	_, listed := slices.BinarySearchFunc(u.loggedOut, loginOf(c), loginKey.compare)
	return listed || c.LoginIndex != 0 && c.LoginIndex <= u.loggedOutThrough
}

// MayLogOut checks that the caller has a login, and that it still holds.
func (s *State) MayLogOut(c *command.Caller) error {
	if !s.enabled {
		return ErrNotEnabled
	}
	if err := s.Identify(c); err != nil {
		return err
	}
	if c.Proof != command.Caller_CREDENTIAL || c.LoginIndex == 0 {
		return ErrNoLogin
	}
	return nil
}

// logOut leaves the revision alone, which counts what etcd's does.
func (e edit) logOut(c *command.Caller) {
	before, _ := e.users.Get(c.User)
	user, ended := *before, loginOf(c)
	at, _ := slices.BinarySearchFunc(user.loggedOut, ended, loginKey.compare)
	user.loggedOut = slices.Concat(user.loggedOut[:at], []loginKey{ended}, user.loggedOut[at:])
	e.users.Set(c.User, &user)
	e.writeLogout(c.User, ended)
	if e.logouts++; e.logouts > maxLogouts {
		e.mergeOldestLogout()
	}
}

// mergeOldestLogout makes room at the cost of the user who has logged out most. Its oldest logout comes to stand for
// every login up to that one, so that no token is ever good again.
func (e edit) mergeOldestLogout() {
	var name string
	var user User
	for n, u := range e.users.Scan {
		if len(u.loggedOut) > len(user.loggedOut) {
			name, user = n, *u
		}
	}
	e.deleteLogouts(name, user.loggedOut[:1])
	user.loggedOutThrough, user.loggedOut = user.loggedOut[0].index, slices.Clone(user.loggedOut[1:])
	e.putUser(name, &user)
}
