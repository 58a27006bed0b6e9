package token

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/quoinkv/quoin/internal/state/auth"
	"github.com/quoinkv/quoin/internal/state/command"
)

const (
	// maxTokenBytes bounds a token.
	maxTokenBytes = 16 << 10
	// maxCacheBytes bounds the tokens whose signatures need not be checked again.
	maxCacheBytes = 8 << 20
	// proofBytes is about what a cached token costs beyond its text.
	proofBytes = 256

	signingKeyBytes = 32
)

// ErrNoTokens refuses a login on a member whose --auth-token is empty.
var ErrNoTokens = errors.New("this member issues no tokens")

// Host is the member that an Authority works for.
type Host interface {
	ClusterID() uint64
	// Auth returns the applied auth state, and the index that has been applied.
	Auth() (*auth.State, uint64)
	Linearize(context.Context) error
	ChangeAuth(context.Context, *command.AuthChange) error

	// Others returns the other members, and how many of them make a majority together with this one.
	Others() (ids []uint64, majority int)
	// Ask runs the function that another member gave to Answer.
	Ask(ctx context.Context, member uint64, question []byte) ([]byte, error)
	Answer(func(question []byte) ([]byte, error))

	// Load returns what Save was last given, or nothing.
	Load() ([]byte, error)
	Save([]byte) error
}

// Authority issues and checks the tokens of one member. Its methods may be called from any goroutine.
type Authority struct {
	method Method
	host   Host
	usage  *usage // nil if there are no tokens

	mu         sync.RWMutex
	cache      map[string]*Proof
	cacheBytes int
}

// Proof is a token whose signature is good.
type Proof struct {
	// Caller is shared, and must not be changed.
	Caller *command.Caller

	simple     simpleToken
	signingKey []byte    // that signed a simple token
	expires    time.Time // of a JWT; zero if it has no end
}

// New starts an Authority. Close it before its host.
func New(method Method, host Host, log *slog.Logger) *Authority {
	if len(method.Ignored) > 0 {
		log.Warn("--auth-token has options that mean nothing", "options", method.Ignored)
	}
	a := &Authority{method: method, host: host, cache: map[string]*Proof{}}
	if method.jwt != nil {
		a.usage = startUsage(method.jwt.ttl, host, log) // for logouts alone
	} else if method.simpleTTL > 0 {
		a.usage = startUsage(method.simpleTTL, host, log)
	}
	return a
}

// Close saves what is known of the use of tokens, and tells the other members.
func (a *Authority) Close() {
	if a.usage != nil {
		a.usage.close()
	}
}

// NewSigningKey returns a key for simple tokens.
func NewSigningKey() []byte {
	key := make([]byte, signingKeyBytes)
	_, _ = rand.Read(key) // it never fails
	return key
}

// NewID returns a random ID for a credential or a token.
func NewID() uint64 {
	var b [8]byte
	_, _ = rand.Read(b[:]) // it never fails
	return binary.BigEndian.Uint64(b[:])
}

// Issue returns a token for the credential whose password the caller has checked.
func (a *Authority) Issue(ctx context.Context, user string, credentialID uint64) (string, error) {
	state, index := a.host.Auth()
	cluster := a.host.ClusterID()
	if a.method.jwt != nil {
		return a.method.jwt.sign(user, state.Revision(), &jwtLogin{cluster, index, credentialID, NewID()}, time.Now())
	}
	if a.usage == nil {
		return "", ErrNoTokens
	}
	if state.Enabled() && len(state.SigningKey()) == 0 {
		// Backups leave the key out, so the first login after a restore makes one.
		supply := &command.AuthChange_SupplySigningKey{SupplySigningKey: &command.AuthChange_Enable{SigningKey: NewSigningKey()}}
		if err := a.host.ChangeAuth(ctx, &command.AuthChange{Change: supply}); err != nil {
			return "", err
		}
		state, index = a.host.Auth()
	}
	if len(state.SigningKey()) == 0 {
		return "", auth.ErrNotEnabled
	}
	return simpleToken{
		Cluster: cluster, Index: index, ID: NewID(), FirstDeadlineMs: a.usage.firstDeadline(),
		CredentialID: credentialID, User: user,
	}.Sign(state.SigningKey()), nil
}

// IssueAsEtcd returns a JWT with etcd's claims alone, for a password that was good at an auth revision. It reports false
// if the tokens are simple ones, which etcd issues through its log.
func (a *Authority) IssueAsEtcd(user string, revision uint64) (token string, issued bool, err error) {
	switch {
	case a.method.jwt != nil:
		token, err = a.method.jwt.sign(user, revision, nil, time.Now())
	case a.usage == nil:
		err = ErrNoTokens
	}
	return token, token != "", err
}

// Verify checks a token that came with a new call, and counts the call as a use of it. A bad token gets
// auth.ErrInvalidToken. Any other error means that the member could not catch up enough to judge.
//
// Whether the user still has the credential, and whether the log has a logout, is not checked here, but with each permission.
func (a *Authority) Verify(ctx context.Context, token string) (*Proof, error) {
	a.mu.RLock()
	proof := a.cache[token]
	a.mu.RUnlock()
	if proof == nil {
		var err error
		if proof, err = a.prove(ctx, token); err != nil {
			return nil, err
		}
		a.remember(token, proof)
	}
	if a.usage.hasEnded(proof) {
		return nil, auth.ErrInvalidToken
	}
	if a.method.jwt != nil {
		if !proof.expires.IsZero() && !time.Now().Before(proof.expires) {
			return nil, auth.ErrInvalidToken
		}
		return proof, nil
	}
	if state, _ := a.host.Auth(); !bytes.Equal(state.SigningKey(), proof.signingKey) {
		return nil, auth.ErrInvalidToken
	}
	if err := a.usage.use(ctx, proof.simple); err != nil {
		return nil, err
	}
	return proof, nil
}

// Hold keeps a token alive for as long as a stream is open, and calls ended if End is called for it on any member.
// That function must not call the Authority. Call release once.
func (a *Authority) Hold(p *Proof, ended func()) (release func()) {
	forget := a.usage.onEnd(p, ended)
	if a.method.jwt != nil {
		return forget
	}
	letGo := a.usage.hold(p.simple)
	return func() { forget(); letGo() }
}

func (a *Authority) prove(ctx context.Context, token string) (*Proof, error) {
	switch {
	case len(token) > maxTokenBytes:
	case a.method.jwt != nil:
		return a.proveJWT(ctx, token)
	case a.usage != nil:
		return a.proveSimple(ctx, token)
	}
	return nil, auth.ErrInvalidToken
}

func (a *Authority) proveSimple(ctx context.Context, token string) (*Proof, error) {
	simple, ok := parseSimple(token)
	if !ok || simple.Cluster != a.host.ClusterID() {
		return nil, auth.ErrInvalidToken
	}
	state, index := a.host.Auth()
	if index < simple.Index {
		if err := a.host.Linearize(ctx); err != nil {
			return nil, err
		}
		state, _ = a.host.Auth()
	}
	if !simple.Verify(token, state.SigningKey()) {
		return nil, auth.ErrInvalidToken
	}
	caller := &command.Caller{
		Proof: command.Caller_CREDENTIAL, User: simple.User, CredentialId: simple.CredentialID,
		LoginIndex: simple.Index, LoginId: simple.ID,
	}
	return &Proof{Caller: caller, simple: simple, signingKey: state.SigningKey()}, nil
}

func (a *Authority) proveJWT(ctx context.Context, token string) (*Proof, error) {
	claims, ok := a.method.jwt.verify(token, time.Now())
	if !ok || claims.Login != nil && claims.Login.Cluster != a.host.ClusterID() {
		return nil, auth.ErrInvalidToken
	}
	proof := &Proof{Caller: claims.caller()}
	if claims.ExpiresAt != nil {
		proof.expires = claims.ExpiresAt.Time
	}
	state, index := a.host.Auth()
	if claims.Login != nil && index < claims.Login.Index || state.Revision() < proof.Caller.AuthRevision {
		if err := a.host.Linearize(ctx); err != nil {
			return nil, err
		}
	}
	return proof, nil
}

func (a *Authority) remember(token string, proof *Proof) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.cacheBytes > maxCacheBytes {
		clear(a.cache)
		a.cacheBytes = 0
	}
	a.cache[token] = proof
	a.cacheBytes += len(token) + proofBytes
}
