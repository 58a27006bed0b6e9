package token

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/quoinkv/quoin/internal/state/auth"
	"github.com/quoinkv/quoin/internal/state/command"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func writeFile(t *testing.T, data []byte) string {
	path := filepath.Join(t.TempDir(), "key")
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// keyOptions writes a key's files, and returns the options that name them.
func keyOptions(t *testing.T, key crypto.Signer) (private, public string) {
	return ",priv-key=" + writeFile(t, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))})),
		",pub-key=" + writeFile(t, pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: must(x509.MarshalPKIXPublicKey(key.Public()))}))
}

func ecKey(curve elliptic.Curve) crypto.Signer { return must(ecdsa.GenerateKey(curve, rand.Reader)) }

func jwtMember(t *testing.T, options string) *testMember {
	return newCluster(t, 1, must(ParseMethod("jwt,sign-method="+options, 0))).members[0]
}

func TestEveryMethodSignsAndVerifies(t *testing.T) {
	rsaKey := must(rsa.GenerateKey(rand.Reader, 2048))
	for name, key := range map[string]crypto.Signer{
		"RS256": rsaKey, "RS384": rsaKey, "RS512": rsaKey, "PS256": rsaKey, "PS384": rsaKey, "PS512": rsaKey,
		"ES256": ecKey(elliptic.P256()), "ES384": ecKey(elliptic.P384()), "ES512": ecKey(elliptic.P521()),
		"EdDSA": ed25519.NewKeyFromSeed(NewSigningKey()),
	} {
		private, public := keyOptions(t, key)
		issuer := jwtMember(t, name+private)
		token := issuer.login()
		issuer.expect(token, nil, name)

		verifier := jwtMember(t, name+public)
		verifier.expect(token, auth.ErrInvalidToken, name+" of another cluster with the same key")
		verifier.c.id = issuer.c.id
		verifier.expect(token, nil, name+" with the public key alone")
		if _, err := verifier.Issue(t.Context(), "ann", 7); !errors.Is(err, errVerifyOnly) {
			t.Errorf("%s: a login with the public key alone: %v", name, err)
		}
	}
	for _, name := range []string{"HS256", "HS384", "HS512"} {
		m := jwtMember(t, name+",priv-key="+writeFile(t, []byte("secret")))
		if caller := m.expect(m.login(), nil, name).Caller; caller.Proof != command.Caller_CREDENTIAL || caller.CredentialId != 7 {
			t.Errorf("%s: caller %v", name, caller)
		}
	}
}

func TestJWTsMintedElsewhere(t *testing.T) {
	key := ecKey(elliptic.P256())
	private, public := keyOptions(t, key)
	m := jwtMember(t, "ES256"+private+public)
	mint := func(method jwt.SigningMethod, key crypto.PrivateKey, claims jwt.MapClaims) string {
		return must(jwt.NewWithClaims(method, claims).SignedString(key))
	}
	good := jwt.MapClaims{"username": "ann", "revision": 5}
	token := mint(jwt.SigningMethodES256, key, good)
	if c := m.expect(token, nil, "good").Caller; c.Proof != command.Caller_FOREIGN_JWT || c.AuthRevision != 5 || m.catchUps != 0 {
		t.Errorf("caller %v after %d catch-ups", c, m.catchUps)
	}
	ahead := mint(jwt.SigningMethodES256, key, jwt.MapClaims{"username": "ann", "revision": 1e30})
	m.expect(ahead, nil, "ahead")
	if m.expect(ahead, nil, "ahead"); m.catchUps != 1 {
		t.Errorf("%d catch-ups for one token that is ahead", m.catchUps)
	}

	publicPEM := must(os.ReadFile(strings.TrimPrefix(public, ",pub-key=")))
	for what, bad := range map[string]string{
		"alg none":                   mint(jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType, good),
		"the public key as a secret": mint(jwt.SigningMethodHS256, publicPEM, good),
		"another key":                mint(jwt.SigningMethodES256, ecKey(elliptic.P256()), good),
		"truncated":                  token[:len(token)-4],
		"no name":                    mint(jwt.SigningMethodES256, key, jwt.MapClaims{"revision": 5}),
		"no revision":                mint(jwt.SigningMethodES256, key, jwt.MapClaims{"username": "ann"}),
		"negative revision":          mint(jwt.SigningMethodES256, key, jwt.MapClaims{"username": "ann", "revision": -1}),
		"expired":                    mint(jwt.SigningMethodES256, key, jwt.MapClaims{"username": "ann", "revision": 5, "exp": 1}),
		"not yet":                    mint(jwt.SigningMethodES256, key, jwt.MapClaims{"username": "ann", "revision": 5, "nbf": 1e11}),
	} {
		m.expect(bad, auth.ErrInvalidToken, what)
	}
}

func TestAJWTEndsAtItsExpiryThoughItIsUsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := jwtMember(t, "HS256,ttl=1m,priv-key="+writeFile(t, []byte("secret")))
		token := m.login()
		time.Sleep(59 * time.Second)
		m.expect(token, nil, "in time")
		time.Sleep(time.Second)
		m.expect(token, auth.ErrInvalidToken, "late")
	})
}

func TestBadOptions(t *testing.T) {
	private, _ := keyOptions(t, ecKey(elliptic.P256()))
	_, otherPublic := keyOptions(t, ecKey(elliptic.P256()))
	for spec, want := range map[string]string{
		"kerberos":                                      `must be "simple"`,
		"jwt":                                           `sign-method=""`,
		"jwt,sign-method=none":                          `sign-method="none"`,
		"jwt,ttl":                                       "not NAME=VALUE",
		"jwt,ttl=1m,ttl=2m":                             "twice",
		"jwt,sign-method=HS256,ttl=5":                   `ttl="5"`,
		"jwt,sign-method=HS256":                         "needs priv-key",
		"jwt,sign-method=RS256":                         "give priv-key",
		"jwt,sign-method=RS256,pub-key=missing":         "pub-key: open missing",
		"jwt,sign-method=RS256" + private:               "no key for RS256",
		"jwt,sign-method=ES384" + private:               "needs a key on P-384",
		"jwt,sign-method=ES256" + private + otherPublic: "not a pair",
	} {
		if _, err := ParseMethod(spec, 0); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", spec, err, want)
		}
	}
	if m, err := ParseMethod("jwt, sign-method=ES256,colour=red"+private+",", 0); err != nil || !slices.Equal(m.Ignored, []string{"colour"}) {
		t.Errorf("got %v, %v", m.Ignored, err)
	}
}
