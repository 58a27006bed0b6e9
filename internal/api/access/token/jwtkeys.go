package token

import (
	"crypto"
	"crypto/ecdsa"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

const maxKeyFileBytes = 1 << 20

// jwtKeys are the options of --auth-token=jwt. The keys are of the types that the method takes.
type jwtKeys struct {
	method  jwt.SigningMethod
	private crypto.PrivateKey // nil on a member that only verifies
	public  crypto.PublicKey
	ttl     time.Duration
}

func isJWTOption(name string) bool {
	return name == "sign-method" || name == "pub-key" || name == "priv-key" || name == "ttl"
}

func loadJWTKeys(options map[string]string) (*jwtKeys, error) {
	k := &jwtKeys{method: jwt.GetSigningMethod(options["sign-method"]), ttl: defaultTTL}
	if text := options["ttl"]; text != "" {
		var err error
		if k.ttl, err = time.ParseDuration(text); err != nil || k.ttl <= 0 {
			return nil, fmt.Errorf("ttl=%q is not a length of time such as 10m", text)
		}
	}
	private, err := readKeyFile(options["priv-key"])
	if err != nil {
		return nil, fmt.Errorf("priv-key: %w", err)
	}
	public, err := readKeyFile(options["pub-key"])
	if err != nil {
		return nil, fmt.Errorf("pub-key: %w", err)
	}

	switch method := k.method.(type) {
	case *jwt.SigningMethodHMAC:
		if len(private) == 0 {
			return nil, fmt.Errorf("%s needs priv-key=FILE, which holds the secret", method.Alg())
		}
		k.private, k.public = private, private
	case *jwt.SigningMethodRSA, *jwt.SigningMethodRSAPSS:
		err = parsePair(k, private, public, jwt.ParseRSAPrivateKeyFromPEM, jwt.ParseRSAPublicKeyFromPEM)
	case *jwt.SigningMethodECDSA:
		err = parsePair(k, private, public, jwt.ParseECPrivateKeyFromPEM, jwt.ParseECPublicKeyFromPEM)
		if key, ok := k.public.(*ecdsa.PublicKey); ok && key.Params().BitSize != method.CurveBits {
			err = fmt.Errorf("%s needs a key on P-%d, and this one is on %s", method.Alg(), method.CurveBits, key.Params().Name)
		}
	case *jwt.SigningMethodEd25519:
		err = parsePair(k, private, public, jwt.ParseEdPrivateKeyFromPEM, jwt.ParseEdPublicKeyFromPEM)
	default:
		err = fmt.Errorf("sign-method=%q is not EdDSA, or RS, PS, ES or HS with 256, 384 or 512", options["sign-method"])
	}
	if err != nil {
		return nil, err
	}
	// A key that cannot sign is better found now than at the first login.
	if k.private != nil {
		if _, err := jwt.New(k.method).SignedString(k.private); err != nil {
			return nil, fmt.Errorf("priv-key cannot sign with %s: %w", k.method.Alg(), err)
		}
	}
	return k, nil
}

func readKeyFile(path string) ([]byte, error) {
	if path == "" {
		return nil, nil
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxKeyFileBytes+1))
	if len(data) > maxKeyFileBytes {
		return nil, fmt.Errorf("%s is too large to be a key", path)
	}
	return data, err
}

func parsePair[Private, Public any](k *jwtKeys, private, public []byte,
	parsePrivate func([]byte) (Private, error), parsePublic func([]byte) (Public, error),
) error {
	if len(public) > 0 {
		key, err := parsePublic(public)
		if err != nil {
			return fmt.Errorf("pub-key is no key for %s: %w", k.method.Alg(), err)
		}
		k.public = key
	}
	if len(private) == 0 {
		if k.public == nil {
			return errors.New("give priv-key=FILE, or pub-key=FILE to verify tokens that are issued elsewhere")
		}
		return nil
	}
	key, err := parsePrivate(private)
	if err != nil {
		return fmt.Errorf("priv-key is no key for %s: %w", k.method.Alg(), err)
	}
	k.private = key
	// Every key type of the standard library has these methods.
	derived := k.private.(crypto.Signer).Public().(interface{ Equal(crypto.PublicKey) bool })
	if k.public != nil && !derived.Equal(k.public) {
		return errors.New("pub-key and priv-key are not a pair")
	}
	k.public = derived
	return nil
}
