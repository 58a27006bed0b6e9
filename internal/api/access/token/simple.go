package token

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
)

// A simple token is, in URL-safe base64: a format byte, five numbers of 8 bytes, the user's name, and an HMAC-SHA256
// of all that.
const (
	simpleFormat      = 1
	simpleHeaderBytes = 1 + 5*8
)

// Strict refuses spare bits, so that one token has one spelling.
var simpleEncoding = base64.RawURLEncoding.Strict()

// simpleToken is what a simple token says.
type simpleToken struct {
	Cluster uint64
	// Index is where the login stood in the log. A member that has applied less cannot judge the token yet.
	Index uint64
	// ID is random, and names the token in a table.
	ID uint64
	// FirstDeadlineMs is when the token ends if it is never used, in Unix milliseconds.
	FirstDeadlineMs int64
	CredentialID    uint64
	User            string
}

// Sign returns the token.
func (s simpleToken) Sign(key []byte) string {
	b := []byte{simpleFormat}
	for _, n := range []uint64{s.Cluster, s.Index, s.ID, uint64(s.FirstDeadlineMs), s.CredentialID} {
		b = binary.BigEndian.AppendUint64(b, n)
	}
	b = append(b, s.User...)
	mac := hmac.New(sha256.New, key)
	mac.Write(b)
	return simpleEncoding.EncodeToString(mac.Sum(b))
}

// parseSimple reads a token. What it says is not to be trusted until Verify has passed it.
func parseSimple(token string) (simpleToken, bool) {
	b, err := simpleEncoding.DecodeString(token)
	if err != nil || len(b) < simpleHeaderBytes+sha256.Size || b[0] != simpleFormat {
		return simpleToken{}, false
	}
	number := func(i int) uint64 { return binary.BigEndian.Uint64(b[1+8*i:]) }
	return simpleToken{
		Cluster: number(0), Index: number(1), ID: number(2), FirstDeadlineMs: int64(number(3)), CredentialID: number(4),
		User: string(b[simpleHeaderBytes : len(b)-sha256.Size]),
	}, true
}

// Verify reports whether token, from which s was parsed, was signed with key. No token passes an empty key.
func (s simpleToken) Verify(token string, key []byte) bool {
	return len(key) > 0 && hmac.Equal([]byte(token), []byte(s.Sign(key)))
}
