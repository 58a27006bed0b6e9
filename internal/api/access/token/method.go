package token

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/quoinkv/quoin/internal/state/command"
)

// defaultTTL is etcd's, for both kinds of token.
const defaultTTL = 5 * time.Minute

// Method is the kind of token that a member issues and accepts. The zero Method has none, which leaves certificates.
type Method struct {
	simpleTTL time.Duration
	jwt       *jwtKeys
	// Ignored names the options that mean nothing here, for a warning.
	Ignored []string
}

// ParseMethod reads the values of --auth-token and --auth-token-ttl, and any key files that they name.
func ParseMethod(spec string, simpleTTL time.Duration) (Method, error) {
	m, err := parseMethod(spec, simpleTTL)
	if err != nil {
		return Method{}, fmt.Errorf("--auth-token: %w", err)
	}
	return m, nil
}

func parseMethod(spec string, simpleTTL time.Duration) (m Method, err error) {
	parts := strings.Split(spec, ",")
	kind, options := strings.TrimSpace(parts[0]), map[string]string{}
	for _, part := range parts[1:] {
		if part = strings.TrimSpace(part); part == "" {
			continue
		}
		name, value, ok := strings.Cut(part, "=")
		if !ok {
			return m, fmt.Errorf("option %q is not NAME=VALUE", part)
		}
		if _, repeated := options[name]; repeated {
			return m, fmt.Errorf("option %q is given twice", name)
		}
		options[name] = value
		if kind != "jwt" || !isJWTOption(name) {
			m.Ignored = append(m.Ignored, name)
		}
	}
	switch kind {
	case "":
	case "simple":
		m.simpleTTL = simpleTTL
		if simpleTTL <= 0 {
			m.simpleTTL = defaultTTL
		}
	case "jwt":
		m.jwt, err = loadJWTKeys(options)
	default:
		err = errors.New(`it must be "simple", or "jwt," and its options`)
	}
	return m, err
}

// SimpleTTL returns how long a simple token lasts without use, or zero if the tokens are of another kind.
func (m Method) SimpleTTL() time.Duration { return m.simpleTTL }

// VerifyJWT returns whom a JWT names, or nil if it is no good or the tokens are of another kind.
func (m Method) VerifyJWT(token string) *command.Caller {
	if m.jwt == nil || len(token) > maxTokenBytes {
		return nil
	}
	if claims, ok := m.jwt.verify(token, time.Now()); ok {
		return claims.caller()
	}
	return nil
}
