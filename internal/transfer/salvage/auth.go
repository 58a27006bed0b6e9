package salvage

import (
	"crypto/rand"
	"fmt"
	"slices"

	"go.etcd.io/etcd/api/v3/authpb"
	"golang.org/x/crypto/bcrypt"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/auth"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/keyring"
	"github.com/quoinkv/quoin/internal/transfer/image"
)

// lostAuthRevision is above any that a token may name.
const lostAuthRevision = 1 << 32

// writeAuth stands in for a damaged table. Nobody gets a right that they may not have had, and no token stays good.
func (r *run) writeAuth(w pebblestore.Writer) (err error) {
	a := r.backedUp.Auth
	r.authIsWhole = r.backupsMeetLog() && !r.logHas(r.backups.Last.Index, r.at.Index, changesAuth) && !r.logHas(r.at.Index, r.last.Index, nil)
	if !r.authIsWhole {
		if a, err = r.partialAuth(); err != nil {
			return err
		}
	} else if a.Enabled {
		r.authNotes = []string{"The users and roles are taken from the backups, and are up to date. Clients must log in again."}
	}
	_, err = auth.Import(w, a.Enabled, a.Revision+1, a.Users, a.Roles)
	return err
}

func changesAuth(c *command.Command) bool {
	change := c.GetAuth()
	return change != nil && change.GetLogout() == nil && change.GetSupplySigningKey() == nil
}

func enablesAuth(c *command.Command) bool { return c.GetAuth().GetEnable() != nil }

// logHas reports whether the entries after one index, up to another, may have a command that matches. With no match,
// it looks only for commands that cannot be read. Entries that are lost after the rows are left to closeAuth.
func (r *run) logHas(after, through uint64, match func(*command.Command) bool) bool {
	return slices.ContainsFunc(r.entries(after, through), func(e *logged) bool {
		return e.unexplained > 0 || e.lost && e.index <= r.at.Index || match != nil && slices.ContainsFunc(e.commands, match)
	})
}

// partialAuth keeps the rows that are certain. Each only grants something, so those that are missing open nothing.
func (r *run) partialAuth() (a image.Auth, err error) {
	rows := rowsByTable{}
	for _, row := range r.tables.certain[pebblestore.Auth] {
		if keyring.IsEncrypted(row.Value) {
			if row.Value, err = r.ring.DecryptRow(pebblestore.Auth, row.Key, row.Value); err != nil {
				continue
			}
		}
		rows[pebblestore.Auth] = append(rows[pebblestore.Auth], row)
	}
	left, hasSettings, err := auth.LoadPartial(rows)
	if err != nil {
		return a, err
	}
	since := r.at.Index
	if !r.placed {
		since = 0
	}
	// Where the end of the keys is lost, the rows may be older than the log.
	current := !r.endsUnknown && !r.behind
	wasOff := current && hasSettings && !left.Enabled() && !r.logHas(since, r.last.Index, enablesAuth)
	a = image.Auth{Enabled: !wasOff && !r.authWasOff(), Revision: left.Revision() + lostAuthRevision}
	if current && !r.logHas(since, r.last.Index, changesAuth) {
		a.Users, a.Roles = left.Users(), left.Roles()
	}
	return r.withRoot(a)
}

// authInDoubt reports whether a change to auth may be missing from the state at the end of the log.
func (r *run) authInDoubt() bool {
	return r.lostWithin(r.at.Index, r.last.Index) || r.remains.Unlisted && !r.authIsWhole
}

// closeAuth drops the users and roles, since one of them may have lost a right. That follows the replay, so that their
// writes in the log are not refused.
func (r *run) closeAuth(store *pebblestore.Store, view *state.View) error {
	enabled := r.lostWithin(r.at.Index, r.last.Index) || !r.authWasOff()
	r.rootPassword = nil
	a, err := r.withRoot(image.Auth{Enabled: enabled, Revision: view.Auth().Revision() + lostAuthRevision})
	if err != nil {
		return err
	}
	rows, batch := view.Snapshot(), store.NewBatch()
	defer rows.Close()
	err = rows.Scan(pebblestore.Auth, func(key, _ []byte) error {
		batch.Delete(pebblestore.Auth, key)
		return nil
	})
	if err != nil {
		return err
	}
	if _, err := auth.Import(view.Keyring().Writer(batch), a.Enabled, a.Revision, a.Users, nil); err != nil {
		return err
	}
	return batch.Commit()
}

// withRoot notes what is left of the users, and lets the operator in if auth is on.
func (r *run) withRoot(a image.Auth) (image.Auth, error) {
	r.authNotes = []string{fmt.Sprintf("Users, roles or permissions may be lost. Users that are left: %d. Roles: %d.", len(a.Users), len(a.Roles))}
	if !a.Enabled {
		return a, nil
	}
	root := slices.IndexFunc(a.Users, func(u *authpb.User) bool { return string(u.Name) == auth.Root })
	if root < 0 {
		password := rand.Text()
		hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.DefaultCost)
		if err != nil {
			return a, err
		}
		root, a.Users, r.rootPassword = len(a.Users), append(a.Users, &authpb.User{Name: []byte(auth.Root), Password: hash}), []byte(password+"\n")
		r.authNotes = append(r.authNotes,
			"Auth is on, since nothing shows that it was off, and root has a new password. If it was off, run `quoin auth disable` as root.")
	}
	a.Users[root].Roles = append(slices.Clip(a.Users[root].Roles), auth.Root) // root always has it while auth is on
	return a, nil
}

// authWasOff reports whether the backups or the log prove that auth was off, and has not been turned on since.
func (r *run) authWasOff() bool {
	if r.backupsMeetLog() && !r.backedUp.Auth.Enabled && !r.logHas(r.backups.Last.Index, r.last.Index, enablesAuth) {
		return true
	}
	for _, e := range slices.Backward(r.log) {
		if e.anonymous {
			return !r.logHas(e.index-1, r.last.Index, enablesAuth)
		}
	}
	return false
}
