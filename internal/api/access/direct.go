package access

import (
	"context"

	"github.com/quoinkv/quoin/internal/api/flow"
	"github.com/quoinkv/quoin/internal/api/wire"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

// The metadata in which a call brings its own password, where no login is to be had. Only the methods in
// WithoutQuorum look at it.
const (
	UserKey     = "quoin-user-bin"
	PasswordKey = "quoin-password-bin"
)

// WithoutQuorum lists the methods that an operator needs when no quorum can confirm a login. The password is then checked
// against this member's own state, which may be old. So it counts for the one call, and no token comes of it. A backup is
// of a state in which the password holds, and the others neither show nor change a key or a value.
var WithoutQuorum = []string{
	"/quoin.inspect.Inspect/Status", "/quoin.api.Backup/Save",
	"/quoin.api.Debug/Bundle", "/quoin.api.Debug/GetLogLevel", "/quoin.api.Debug/SetLogLevel",
}

// checkPassword sets the caller from the password that the call came with, if it came with one.
func (g *Guard) checkPassword(ctx context.Context, account *flow.Account, s *Session) error {
	if s.passwordOf = wire.Metadata(ctx, UserKey); s.passwordOf == "" {
		return nil
	}
	if g.Member.Status().Serves() {
		account.CatchUp(ctx)
	}
	users := flow.Peek(g.Member, (*state.View).Auth)
	if !users.Enabled() {
		return nil
	}
	var hash []byte
	user, exists := users.User(s.passwordOf)
	if exists && !user.NoPassword {
		hash = user.PasswordHash
	}
	if err := g.Passwords.Check(ctx, account, hash, wire.Metadata(ctx, PasswordKey)); err != nil {
		return err
	}
	s.Caller = &command.Caller{Proof: command.Caller_CREDENTIAL, User: s.passwordOf, CredentialId: user.CredentialID}
	return nil
}
