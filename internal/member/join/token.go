package join

import (
	"bytes"
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/quoinkv/quoin/internal/disk/durable"
)

const (
	maxTokenBytes = 4 << 10
	// weakTokenBytes is the length below which a token earns a warning: a recorded proof lets guesses be tested.
	weakTokenBytes = 16
	// keyRounds makes each such guess slow.
	keyRounds = 100_000
	// challengeLife is how long a recorded request could be sent again. To repeat one changes nothing.
	challengeLife = 30 * time.Second
)

// token proves knowledge of the join token, without showing it. The listener issues a challenge; the caller signs
// that, a nonce of its own and the request; the listener signs that signature and the reply.
type token struct {
	key  []byte
	weak bool
	// Challenges are times since started, signed with secret, so that the listener stores none.
	secret  []byte
	started time.Time
}

func readToken(path string) (*token, error) {
	data, err := durable.ReadFile(vfs.Default, path, maxTokenBytes)
	if err != nil {
		return nil, fmt.Errorf("--join-token-file: %w", err)
	}
	text := bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\ufeff")))
	if len(text) == 0 {
		return nil, fmt.Errorf("--join-token-file: %s is empty; put the same long random text in it on every server", path)
	}
	key, err := pbkdf2.Key(sha256.New, string(text), []byte("quoin join token"), keyRounds, sha256.Size)
	if err != nil {
		return nil, fmt.Errorf("--join-token-file: %w", err)
	}
	return &token{key: key, weak: len(text) < weakTokenBytes, secret: []byte(rand.Text()), started: time.Now()}, nil
}

// PeerKey returns a key by which the holders of the join token know each other, or nil if there is no token.
func (s *Service) PeerKey() []byte {
	if s.token == nil {
		return nil
	}
	return []byte(sign(s.token.key, "peer"))
}

func (t *token) challenge(now time.Time) string {
	issued := strconv.FormatInt(int64(now.Sub(t.started)), 10)
	return issued + "." + sign(t.secret, issued)
}

func (t *token) issued(challenge string, now time.Time) bool {
	issued, signature, _ := strings.Cut(challenge, ".")
	at, err := strconv.ParseInt(issued, 10, 64)
	return err == nil && same(signature, sign(t.secret, issued)) && now.Sub(t.started)-time.Duration(at) <= challengeLife
}

func (t *token) requestProof(challenge, nonce string, body []byte) string {
	return sign(t.key, "request", challenge, nonce, string(body))
}

func (t *token) replyProof(requestProof string, body []byte) string {
	return sign(t.key, "reply", requestProof, string(body))
}

func sign(key []byte, parts ...string) string {
	mac := hmac.New(sha256.New, key)
	for _, part := range parts {
		mac.Write(binary.BigEndian.AppendUint64(nil, uint64(len(part))))
		mac.Write([]byte(part))
	}
	return hex.EncodeToString(mac.Sum(nil))
}

func same(a, b string) bool { return hmac.Equal([]byte(a), []byte(b)) }
