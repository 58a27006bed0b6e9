package target

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/encrypt"
	"github.com/minio/minio-go/v7/pkg/s3utils"
)

const awsEndpoint = "https://s3.amazonaws.com"

var settingNames = []string{
	"endpoint", "region", "addressing", "dual-stack", "ca-bundle",
	"profile", "credentials-file", "config-file", "instance-metadata", "sse", "sse-kms-key-id",
}

// s3Query holds the settings of a URL. An empty one counts as not given. No error quotes a value, which may be a
// secret that has slipped.
type s3Query map[string]string

// s3Settings is all that a URL, the environment and AWS's files say of a bucket.
type s3Settings struct {
	bucket, prefix string
	endpoint       *url.URL
	// region is empty if the server is to be asked.
	region      string
	addressing  minio.BucketLookupType
	dualStack   bool
	transport   http.RoundTripper
	credentials keySource
	encryption  encrypt.ServerSide
}

func openS3(u *url.URL, getenv func(string) string) (Target, error) {
	settings, err := readS3Settings(u, getenv)
	if err != nil {
		return nil, err
	}
	b, err := newBucket(settings)
	if err != nil {
		return nil, err
	}
	return b, nil
}

// readS3Settings takes s3://[KEY:SECRET@]BUCKET[/PREFIX][?SETTING=VALUE&...].
func readS3Settings(u *url.URL, rawGetenv func(string) string) (s s3Settings, err error) {
	// A value that came from a file often keeps its line end.
	getenv := func(name string) string { return strings.TrimSpace(rawGetenv(name)) }
	if s.bucket, s.prefix = u.Host, strings.Trim(u.Path, "/"); s.prefix != "" {
		s.prefix += "/"
	}
	query, err := parseQuery(u)
	if err != nil {
		return s, err
	}
	id, err := readIdentity(u.User, query, getenv)
	if err != nil {
		return s, err
	}
	if s.credentials, err = id.credentials(); err != nil {
		return s, err
	}
	if err := s.locate(id); err != nil {
		return s, err
	}
	if s.addressing, err = s.chooseAddressing(id); err != nil {
		return s, err
	}
	if s.dualStack, err = s.chooseDualStack(id); err != nil {
		return s, err
	}
	if s.encryption, err = chooseEncryption(query); err != nil {
		return s, err
	}
	if query["ca-bundle"] != "" && s.endpoint.Scheme != "https" {
		return s, errors.New("ca-bundle in the backup URL needs an https:// endpoint")
	}
	s.transport, err = newTransport(cmp.Or(query["ca-bundle"], getenv("AWS_CA_BUNDLE"), id.profile["ca_bundle"]))
	return s, err
}

// parseQuery checks the bucket's name too.
func parseQuery(u *url.URL) (s3Query, error) {
	if s3utils.CheckValidBucketName(u.Host) != nil || strings.Contains(u.Host, ":") {
		return nil, errors.New("the backup URL must be s3://BUCKET/PREFIX; give a server's address as ?endpoint=https://HOST:PORT")
	}
	values, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return nil, errors.New("the settings of the backup URL cannot be parsed")
	}
	if u.Fragment != "" {
		return nil, errors.New("the backup URL has a #, after which nothing would count; write it as %23")
	}
	query := s3Query{}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if !slices.Contains(settingNames, name) {
			return nil, fmt.Errorf("the backup URL has the unknown setting %q; it takes %s", name, strings.Join(settingNames, ", "))
		}
		if len(slices.Compact(values[name])) > 1 {
			return nil, fmt.Errorf("the backup URL gives %s twice, with different values", name)
		}
		query[name] = values.Get(name)
	}
	return query, nil
}

func parseEndpoint(service, address string) (*url.URL, error) {
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil || strings.Trim(u.Path, "/") != "" || u.RawQuery != "" {
		return nil, fmt.Errorf("the %s endpoint must be http://HOST[:PORT] or https://HOST[:PORT]", service)
	}
	return u, nil
}

// separateCloud matches the regions that AWS's global endpoint knows nothing of.
var separateCloud = regexp.MustCompile(`^(cn|us-gov)-`)

// locate sets the endpoint and the region.
func (s *s3Settings) locate(id identity) (err error) {
	named := cmp.Or(id.query["endpoint"], id.getenv("AWS_ENDPOINT_URL_S3"), id.getenv("AWS_ENDPOINT_URL"))
	ofProfile := id.files.endpoint(id.profile, "s3")
	s.region = id.namedRegion()
	// A profile's region is where its owner mostly works, and need not be the bucket's. So the server is asked, unless
	// the profile is what says which server.
	if s.region == "" && named == "" && (ofProfile != "" || separateCloud.MatchString(id.profile["region"])) {
		s.region = id.profile["region"]
	}
	s.endpoint, err = parseEndpoint("S3", cmp.Or(named, ofProfile, awsEndpoint))
	return err
}

func (s *s3Settings) chooseAddressing(id identity) (minio.BucketLookupType, error) {
	switch cmp.Or(id.query["addressing"], id.profile["s3.addressing_style"], "auto") {
	case "auto":
		return minio.BucketLookupAuto, nil
	case "path":
		return minio.BucketLookupPath, nil
	case "virtual":
		if net.ParseIP(s.endpoint.Hostname()) != nil {
			return 0, errors.New("virtual addressing puts the bucket into the endpoint's name, so that cannot be an IP address; use addressing=path")
		}
		if s.endpoint.Scheme == "https" && s3utils.IsAmazonEndpoint(*s.endpoint) && strings.Contains(s.bucket, ".") {
			return 0, errors.New("AWS's certificates do not cover virtual addressing of a bucket with a dot in its name; use addressing=path")
		}
		return minio.BucketLookupDNS, nil
	}
	return 0, errors.New("addressing in the backup URL, or a profile's addressing_style, must be auto, path or virtual")
}

func (s *s3Settings) chooseDualStack(id identity) (bool, error) {
	asked := strings.ToLower(id.query["dual-stack"])
	if asked == "true" && !s3utils.IsAmazonEndpoint(*s.endpoint) {
		return false, errors.New("dual-stack in the backup URL chooses among AWS's endpoints, and the endpoint is not one of them")
	}
	if asked == "false" && strings.Contains(s.endpoint.Host, ".dualstack.") {
		return false, errors.New("the backup URL has dual-stack=false, and the endpoint is a dual-stack one")
	}
	switch strings.ToLower(cmp.Or(asked, id.getenv("AWS_USE_DUALSTACK_ENDPOINT"), id.profile["use_dualstack_endpoint"], id.profile["s3.use_dualstack_endpoint"])) {
	case "", "true":
		return true, nil
	case "false":
		return strings.Contains(s.endpoint.Host, ".dualstack."), nil
	}
	return false, errors.New("dual-stack in the backup URL, AWS_USE_DUALSTACK_ENDPOINT or a profile's use_dualstack_endpoint must be true or false")
}

func chooseEncryption(query s3Query) (encrypt.ServerSide, error) {
	switch kind, key := query["sse"], query["sse-kms-key-id"]; {
	case kind == "aws:kms":
		return encrypt.NewSSEKMS(key, nil)
	case kind != "" && kind != "AES256":
		return nil, errors.New("sse in the backup URL must be AES256 or aws:kms")
	case key != "":
		return nil, errors.New("sse-kms-key-id in the backup URL needs sse=aws:kms")
	case kind == "AES256":
		return encrypt.NewSSE(), nil
	}
	return nil, nil
}
