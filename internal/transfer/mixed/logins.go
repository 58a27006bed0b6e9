package mixed

import (
	"cmp"
	"context"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

// maxLogins bounds each half of the table. Past it, the tokens that have gone longest without use end early.
const maxLogins = 1 << 19

// Tokens is what --auth-token says.
type Tokens struct {
	// SimpleTTL is zero unless the tokens are simple ones.
	SimpleTTL time.Duration
	// VerifyJWT returns nil for a token that is no good.
	VerifyJWT func(token string) *command.Caller
}

// logins holds the simple tokens that came through the log. As in etcd, they last while they are used on this member,
// and end with its process.
type logins struct {
	ttl time.Duration

	mu sync.Mutex
	// recent has the tokens that were issued or used since turnedAt, and older those of the period before.
	recent, older map[string]login
	turnedAt      time.Time
}

type login struct {
	caller *command.Caller
	usedAt time.Time
}

func (l *logins) put(token string, caller *command.Caller, now time.Time) {
	if l.recent == nil || now.Sub(l.turnedAt) > l.ttl || len(l.recent) >= maxLogins {
		l.recent, l.older, l.turnedAt = map[string]login{}, l.recent, now
	}
	l.recent[token] = login{caller, now}
}

func (l *logins) use(token string, now time.Time, renew bool) *command.Caller {
	l.mu.Lock()
	defer l.mu.Unlock()
	found := cmp.Or(l.recent[token], l.older[token])
	if found.caller == nil || now.Sub(found.usedAt) > l.ttl {
		return nil
	}
	if renew {
		l.put(token, found.caller, now)
	}
	return found.caller
}

func (l *logins) add(applied []state.Login, now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, a := range applied {
		if a.Secret == "" {
			l.recent, l.older = nil, nil
		} else if l.ttl > 0 {
			// Like a JWT from elsewhere, it is good until the user's password changes.
			l.put(a.Secret, &command.Caller{Proof: command.Caller_FOREIGN_JWT, User: a.User, AuthRevision: a.AuthRevision}, now)
		}
	}
}

// LoggedIn implements member.Bridge.
func (b *Bridge) LoggedIn(applied []state.Login) { b.logins.add(applied, time.Now()) }

// IsSimpleToken reports whether a token has the form of etcd's simple ones: random letters, a dot, and the index of its login.
func IsSimpleToken(token string) bool { return strings.Count(token, ".") == 1 }

// CallerOf returns whom such a token names, or nil if it is no good.
func (b *Bridge) CallerOf(ctx context.Context, token string) (*command.Caller, error) {
	secret, digits, _ := strings.Cut(token, ".")
	// No logout can end such a token, so it outlasts level 0 by one TTL at most.
	renew := b.ctx.Err() == nil
	if caller := b.logins.use(secret, time.Now(), renew); caller != nil {
		return caller, nil
	}
	// The index is that of the login, or of the entry before it.
	if index, err := strconv.ParseUint(digits, 10, 64); err == nil && index >= b.member.Status().Applied {
		if err := b.member.LinearizeWithin(ctx, 2*b.patience()); err != nil {
			return nil, err
		}
	}
	return b.logins.use(secret, time.Now(), renew), nil
}
