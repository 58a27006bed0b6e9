package token

import (
	"errors"
	"math"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/quoinkv/quoin/internal/state/command"
)

// errVerifyOnly refuses a login on a member that has only the public key. The text is etcd's.
var errVerifyOnly = errors.New("auth: token signing attempted with verify-only key")

// jwtClaims are etcd's claims, and one of our own.
type jwtClaims struct {
	Username  *string          `json:"username"`
	Revision  *float64         `json:"revision"`
	ExpiresAt *jwt.NumericDate `json:"exp,omitempty"`
	NotBefore *jwt.NumericDate `json:"nbf,omitempty"`
	// Login is absent from a token that was minted elsewhere.
	Login *jwtLogin `json:"quoin,omitempty"`
}

// jwtLogin holds its numbers as strings, because readers of JSON round large ones.
type jwtLogin struct {
	Cluster      uint64 `json:"cluster,string"`
	Index        uint64 `json:"index,string"`
	CredentialID uint64 `json:"credential,string"`
	// ID is random. The first release left it out.
	ID uint64 `json:"id,string"`
}

func (c *jwtClaims) GetExpirationTime() (*jwt.NumericDate, error) { return c.ExpiresAt, nil }
func (c *jwtClaims) GetNotBefore() (*jwt.NumericDate, error)      { return c.NotBefore, nil }
func (c *jwtClaims) GetIssuedAt() (*jwt.NumericDate, error)       { return nil, nil }
func (c *jwtClaims) GetIssuer() (string, error)                   { return "", nil }
func (c *jwtClaims) GetSubject() (string, error)                  { return "", nil }
func (c *jwtClaims) GetAudience() (jwt.ClaimStrings, error)       { return nil, nil }

func (k *jwtKeys) sign(user string, revision uint64, login *jwtLogin, now time.Time) (string, error) {
	if k.private == nil {
		return "", errVerifyOnly
	}
	return jwt.NewWithClaims(k.method, &jwtClaims{
		Username: &user, Revision: new(float64(revision)), ExpiresAt: jwt.NewNumericDate(now.Add(k.ttl)), Login: login,
	}).SignedString(k.private)
}

// verify checks a token's method, signature and times, and returns its claims.
func (k *jwtKeys) verify(token string, now time.Time) (*jwtClaims, bool) {
	var claims jwtClaims
	_, err := jwt.ParseWithClaims(token, &claims, func(*jwt.Token) (any, error) { return k.public, nil },
		jwt.WithValidMethods([]string{k.method.Alg()}), jwt.WithTimeFunc(func() time.Time { return now }))
	return &claims, err == nil && claims.Username != nil && claims.Revision != nil && *claims.Revision >= 0
}

func (c *jwtClaims) caller() *command.Caller {
	if c.Login != nil {
		return &command.Caller{
			Proof: command.Caller_CREDENTIAL, User: *c.Username, CredentialId: c.Login.CredentialID,
			LoginIndex: c.Login.Index, LoginId: c.Login.ID,
		}
	}
	revision := uint64(min(*c.Revision, math.MaxInt64))
	return &command.Caller{Proof: command.Caller_FOREIGN_JWT, User: *c.Username, AuthRevision: revision}
}
