package token

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// logoutLinger is how long the table keeps a logout past its token's own end. A member that is cut off, or runs the
// first release, may go on extending the token meanwhile.
const logoutLinger = 24 * time.Hour

// ErrTableFull refuses a logout that there is no room to remember.
var ErrTableFull = errors.New("too many tokens are in use to note a logout; run `quoin upgrade finalize`")

// logoutID names the entry of a table whose presence says that a token is logged out. To the first release it is one
// more deadline, which that keeps and passes on.
func logoutID(p *Proof) uint64 {
	return ^(p.Caller.LoginId ^ p.Caller.LoginIndex ^ p.Caller.CredentialId)
}

// End logs a token out without the log. When it returns, this member has saved that, and the members that answer have
// been told. The others are told once they answer.
func (a *Authority) End(ctx context.Context, p *Proof) error {
	u := a.usage
	u.mu.Lock()
	u.table.raise(logoutID(p), max(u.firstDeadline(), p.expires.UnixMilli())+logoutLinger.Milliseconds())
	noted := u.table.has(logoutID(p))
	u.endStreams()
	u.mu.Unlock()
	if !noted {
		return ErrTableFull
	}
	if err := u.save(); err != nil {
		return fmt.Errorf("save the logout: %w", err)
	}
	return u.awaitRound(ctx)
}

func (u *usage) hasEnded(p *Proof) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.table.has(logoutID(p))
}

func (u *usage) onEnd(p *Proof, ended func()) (forget func()) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.table.has(logoutID(p)) { // since it was verified
		ended()
	}
	u.streams[&ended] = p
	return func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		delete(u.streams, &ended)
	}
}

// endStreams needs the mutex held.
func (u *usage) endStreams() {
	for ended, p := range u.streams {
		if u.table.has(logoutID(p)) {
			(*ended)()
			delete(u.streams, ended)
		}
	}
}
