package target

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"time"

	"github.com/minio/minio-go/v7/pkg/credentials"
)

// fetchTimeout bounds the fetching of credentials, which the client does apart from any caller's context.
const fetchTimeout = time.Minute

// A keySource fetches credentials afresh.
type keySource func(*credentials.CredContext) (credentials.Value, error)

// cached fetches at the first request, and again shortly before the credentials expire.
func (s keySource) cached() *credentials.Credentials { return credentials.New(&keyCache{fetch: s}) }

type keyCache struct {
	fetch   keySource
	expiry  credentials.Expiry
	expires bool
}

func (c *keyCache) IsExpired() bool { return c.expires && c.expiry.IsExpired() }

func (c *keyCache) Retrieve() (credentials.Value, error) {
	return c.RetrieveWithCredContext(&credentials.CredContext{Context: context.Background()})
}

func (c *keyCache) RetrieveWithCredContext(cc *credentials.CredContext) (credentials.Value, error) {
	ctx, cancel := context.WithTimeout(cc.Context, fetchTimeout)
	defer cancel()
	keys, err := c.fetch(&credentials.CredContext{Client: cc.Client, Context: ctx})
	if err == nil && (keys.AccessKeyID == "" || keys.SecretAccessKey == "") {
		err = errors.New("the answer lacks a key or a secret")
	}
	if err != nil {
		return credentials.Value{}, fmt.Errorf("get credentials: %w", err)
	}
	c.expires = !keys.Expiration.IsZero()
	c.expiry.SetExpiration(keys.Expiration, credentials.DefaultExpiryWindow)
	keys.SignerType = credentials.SignatureV4
	return keys, nil
}

func fixedKeys(key, secret, token string) keySource {
	return func(*credentials.CredContext) (credentials.Value, error) {
		return credentials.Value{AccessKeyID: key, SecretAccessKey: secret, SessionToken: token}, nil
	}
}

// instanceRole is the role of the pod, the task or the instance, whichever the process's environment shows.
func instanceRole(cc *credentials.CredContext) (credentials.Value, error) {
	return new(credentials.IAM).RetrieveWithCredContext(cc)
}

// singleSignOn uses the token that `aws sso login` left.
func singleSignOn(file, profile string) keySource {
	return func(cc *credentials.CredContext) (credentials.Value, error) {
		return (&credentials.FileAWSCredentials{Filename: file, Profile: profile}).RetrieveWithCredContext(cc)
	}
}

var (
	quotedPart = regexp.MustCompile(`"([^"]*)"|'([^']*)'`)
	word       = regexp.MustCompile(`(?:` + quotedPart.String() + `|\S)+`)
)

// processKeys runs a credential_process, with no shell. What it prints may be secret, and reaches no error.
func processKeys(command string) keySource {
	args := word.FindAllString(command, -1)
	for i, arg := range args {
		args[i] = quotedPart.ReplaceAllString(arg, "$1$2")
	}
	return func(cc *credentials.CredContext) (credentials.Value, error) {
		cmd := exec.CommandContext(cc.Context, args[0], args[1:]...)
		// A child of the process may hold its output open.
		cmd.WaitDelay = time.Second
		out, err := cmd.Output()
		if err != nil && !errors.Is(err, exec.ErrWaitDelay) {
			return credentials.Value{}, fmt.Errorf("credential_process %s: %w", args[0], err)
		}
		var answer struct {
			Version                                    int
			AccessKeyID, SecretAccessKey, SessionToken string
			Expiration                                 time.Time
		}
		if json.Unmarshal(out, &answer) != nil || answer.Version != 1 {
			return credentials.Value{}, fmt.Errorf(`credential_process %s did not print credentials as JSON with "Version": 1`, args[0])
		}
		return credentials.Value{
			AccessKeyID: answer.AccessKeyID, SecretAccessKey: answer.SecretAccessKey, SessionToken: answer.SessionToken, Expiration: answer.Expiration,
		}, nil
	}
}

// role is one to ask of the security token service at endpoint.
type role struct {
	endpoint string
	options  credentials.STSAssumeRoleOptions
}

func (r role) assumedWith(source keySource) keySource {
	return func(cc *credentials.CredContext) (credentials.Value, error) {
		keys, err := source(cc)
		if err != nil {
			return keys, err
		}
		sts := credentials.STSAssumeRole{STSEndpoint: r.endpoint, Options: r.options}
		sts.Options.AccessKey, sts.Options.SecretKey, sts.Options.SessionToken = keys.AccessKeyID, keys.SecretAccessKey, keys.SessionToken
		return r.explain(sts.RetrieveWithCredContext(cc))
	}
}

// assumedWithToken reads the file each time, because Kubernetes renews it.
func (r role) assumedWithToken(file string) keySource {
	return func(cc *credentials.CredContext) (credentials.Value, error) {
		sts := credentials.STSWebIdentity{STSEndpoint: r.endpoint, RoleARN: r.options.RoleARN}
		sts.GetWebIDTokenExpiry = func() (*credentials.WebIdentityToken, error) {
			token, err := readText(file)
			return &credentials.WebIdentityToken{Token: strings.TrimSpace(token), Expiry: r.options.DurationSeconds}, err
		}
		return r.explain(sts.RetrieveWithCredContext(cc))
	}
}

func (r role) explain(keys credentials.Value, err error) (credentials.Value, error) {
	if err != nil {
		err = fmt.Errorf("assume the role %s: %w", r.options.RoleARN, err)
	}
	return keys, err
}
