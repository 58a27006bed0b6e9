package target

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"
)

const awsEndpoint = "https://s3.amazonaws.com"

var s3Settings = []string{"endpoint", "region", "credentials-file", "profile", "instance-metadata"}

// openS3 takes s3://[KEY:SECRET@]BUCKET[/PREFIX][?SETTING=VALUE&...].
func openS3(u *url.URL, getenv func(string) string) (Target, error) {
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return nil, errors.New("the settings of the backup URL cannot be parsed")
	}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		if !slices.Contains(s3Settings, name) {
			return nil, fmt.Errorf("the backup URL has the unknown setting %q; it takes %s", name, strings.Join(s3Settings, ", "))
		}
	}
	if s3utils.CheckValidBucketName(u.Host) != nil || strings.Contains(u.Host, ":") {
		return nil, errors.New("the backup URL must be s3://BUCKET/PREFIX; give a server's address as ?endpoint=https://HOST:PORT")
	}
	endpoint, err := url.Parse(cmp.Or(query.Get("endpoint"), getenv("AWS_ENDPOINT_URL_S3"), getenv("AWS_ENDPOINT_URL"), awsEndpoint))
	if err != nil || endpoint.Scheme != "http" && endpoint.Scheme != "https" || endpoint.Host == "" || strings.Trim(endpoint.Path, "/") != "" {
		return nil, errors.New("the S3 endpoint must be http://HOST[:PORT] or https://HOST[:PORT]")
	}
	creds, err := findCredentials(u.User, query, getenv)
	if err != nil {
		return nil, err
	}
	client, err := minio.New(endpoint.Host, &minio.Options{
		Creds:      creds,
		Secure:     endpoint.Scheme == "https",
		Region:     cmp.Or(query.Get("region"), getenv("AWS_REGION"), getenv("AWS_DEFAULT_REGION")),
		MaxRetries: maxAttempts,
	})
	if err != nil {
		return nil, err
	}
	prefix := strings.Trim(u.Path, "/")
	if prefix != "" {
		prefix += "/"
	}
	return &bucket{client: client, name: u.Host, prefix: prefix, patience: patience}, nil
}

// findCredentials takes what the URL says, then the variables, then the default file. It never falls back on
// instance metadata, as AWS's own chain does: that would call an address which the operator has not named.
func findCredentials(user *url.Userinfo, query url.Values, getenv func(string) string) (*credentials.Credentials, error) {
	if user != nil {
		secret, _ := user.Password()
		if user.Username() == "" || secret == "" {
			return nil, errors.New("credentials in the backup URL must be KEY:SECRET")
		}
		return credentials.NewStaticV4(user.Username(), secret, ""), nil
	}
	switch query.Get("instance-metadata") {
	case "true":
		return credentials.NewIAM(""), nil
	case "", "false":
	default:
		return nil, errors.New("instance-metadata in the backup URL must be true or false")
	}
	key, secret := getenv("AWS_ACCESS_KEY_ID"), getenv("AWS_SECRET_ACCESS_KEY")
	if key != "" && secret != "" && !query.Has("credentials-file") && !query.Has("profile") {
		return credentials.NewStaticV4(key, secret, getenv("AWS_SESSION_TOKEN")), nil
	}
	file := cmp.Or(query.Get("credentials-file"), getenv("AWS_SHARED_CREDENTIALS_FILE"))
	if home := getenv("HOME"); file == "" && home != "" {
		usual := filepath.Join(home, ".aws", "credentials")
		if _, err := os.Stat(usual); err == nil {
			file = usual
		}
	}
	if file == "" {
		return nil, errors.New("there are no credentials for S3: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, " +
			"or add credentials-file=PATH or instance-metadata=true to the URL's settings")
	}
	profile := cmp.Or(query.Get("profile"), getenv("AWS_PROFILE"), "default")
	creds := credentials.NewFileAWSCredentials(file, profile)
	// The parser's error may quote a line of the file.
	if value, err := creds.GetWithContext(nil); err != nil || value.AccessKeyID == "" || value.SecretAccessKey == "" {
		if _, err := os.Stat(file); err != nil {
			return nil, fmt.Errorf("S3 credentials: %w", err)
		}
		return nil, fmt.Errorf("no S3 credentials can be read from profile %q of %s", profile, file)
	}
	return creds, nil
}
