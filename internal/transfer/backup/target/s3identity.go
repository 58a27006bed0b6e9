package target

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/minio/minio-go/v7/pkg/credentials"
)

const credentialsAdvice = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or add credentials-file=PATH or instance-metadata=true to the URL's settings"

// identity decides whose credentials sign: those that the URL gives or points to, then the variables', then the
// profile's. It never falls back on instance metadata, as AWS's own chain does: that would call an address which the
// operator has not named.
type identity struct {
	query  s3Query
	getenv func(string) string
	// direct is nil if the credentials come from the profile.
	direct      keySource
	files       awsFiles
	profileName string
	profile     section
}

func readIdentity(user *url.Userinfo, query s3Query, getenv func(string) string) (id identity, err error) {
	id = identity{query: query, getenv: getenv, profileName: cmp.Or(query["profile"], getenv("AWS_PROFILE"), "default")}
	if m := query["instance-metadata"]; m != "" && m != "true" && m != "false" {
		return id, errors.New("instance-metadata in the backup URL must be true or false")
	}
	switch urlHasProfile := query["profile"]+query["credentials-file"]+query["config-file"] != ""; {
	case user != nil:
		secret, _ := user.Password()
		if user.Username() == "" || secret == "" {
			return id, errors.New("credentials in the backup URL must be KEY:SECRET")
		}
		if urlHasProfile || id.metadataAllowed() {
			return id, errors.New("the backup URL has KEY:SECRET, and also a profile, a file or instance-metadata=true to take credentials from; keep one")
		}
		id.direct = fixedKeys(user.Username(), secret, "")
	case urlHasProfile:
	case id.metadataAllowed():
		id.direct = instanceRole
	default:
		id.direct = id.variables()
	}
	// A default profile that nobody pointed to must not send other credentials to its endpoint.
	if id.direct == nil || getenv("AWS_PROFILE") != "" || getenv("AWS_CONFIG_FILE") != "" {
		id.files, err = readAWSFiles(query, getenv)
		id.profile = id.files.profile(id.profileName)
	}
	return id, err
}

func (id identity) metadataAllowed() bool { return id.query["instance-metadata"] == "true" }

func (id identity) namedRegion() string {
	return cmp.Or(id.query["region"], id.getenv("AWS_REGION"), id.getenv("AWS_DEFAULT_REGION"))
}

// variables returns nil unless the environment has both a key and a secret.
func (id identity) variables() keySource {
	key, secret := id.getenv("AWS_ACCESS_KEY_ID"), id.getenv("AWS_SECRET_ACCESS_KEY")
	if key == "" || secret == "" {
		return nil
	}
	return fixedKeys(key, secret, id.getenv("AWS_SESSION_TOKEN"))
}

func (id identity) credentials() (keySource, error) {
	if id.direct != nil {
		return id.direct, nil
	}
	if len(id.files.sections) == 0 && id.profileName == "default" && id.query["credentials-file"] == "" {
		return nil, errors.New("there are no credentials for S3: " + credentialsAdvice)
	}
	source, err := id.fromProfile(id.profileName, map[string]bool{})
	if err != nil {
		return nil, fmt.Errorf("no S3 credentials can be read from %s: %w", cmp.Or(strings.Join(id.files.searched, " or "), "any file, as HOME is not set"), err)
	}
	return source, nil
}

// fromProfile follows a chain of roles to its start. seen holds the profiles that led here.
func (id identity) fromProfile(name string, seen map[string]bool) (keySource, error) {
	p := id.files.profile(name)
	key, secret := p["aws_access_key_id"], p["aws_secret_access_key"]
	// As in AWS's tools, a source profile's own keys come before its role, so a profile may be its own source.
	ownKeys := key != "" && (p["role_arn"] == "" || len(seen) > 0)
	switch {
	case p == nil:
		return nil, fmt.Errorf("there is no profile %q: a credentials file heads it [%[1]s], and a config file [profile %[1]s]", name)
	case (key == "") != (secret == ""):
		return nil, fmt.Errorf("profile %q needs both aws_access_key_id and aws_secret_access_key", name)
	case p["role_arn"] != "" && !ownKeys:
		if seen[name] {
			return nil, fmt.Errorf("source_profile leads in a circle back to profile %q", name)
		}
		seen[name] = true
		return id.fromRole(name, seen)
	case id.metadataAllowed():
		return nil, errMetadataUnused(name)
	case ownKeys:
		return fixedKeys(key, secret, p["aws_session_token"]), nil
	case p["sso_role_name"] != "":
		return singleSignOn(id.files.ssoFiles["profile "+name], name), nil
	case p["credential_process"] != "":
		return processKeys(p["credential_process"]), nil
	}
	return nil, fmt.Errorf("profile %q has no keys, role_arn, sso_role_name or credential_process; %s", name, credentialsAdvice)
}

func errMetadataUnused(profile string) error {
	return fmt.Errorf("the URL has instance-metadata=true, and profile %q does not take its credentials from there; keep one", profile)
}

func (id identity) fromRole(name string, seen map[string]bool) (keySource, error) {
	p := id.files.profile(name)
	r, err := id.describeRole(name)
	if err != nil {
		return nil, err
	}
	parent, origin, tokenFile := p["source_profile"], p["credential_source"], p["web_identity_token_file"]
	if given := parent + origin + tokenFile; given == "" || given != cmp.Or(parent, origin, tokenFile) {
		return nil, fmt.Errorf("profile %q has role_arn, and needs exactly one of source_profile, credential_source and web_identity_token_file", name)
	}
	switch {
	case parent != "":
		source, err := id.fromProfile(parent, seen)
		return r.assumedWith(source), err
	case origin == "Ec2InstanceMetadata" || origin == "EcsContainer":
		if !id.metadataAllowed() {
			return nil, fmt.Errorf("profile %q has credential_source = %s; allow that with instance-metadata=true in the URL", name, origin)
		}
		return r.assumedWith(instanceRole), nil
	case id.metadataAllowed():
		return nil, errMetadataUnused(name)
	case tokenFile != "":
		return r.assumedWithToken(tokenFile), nil
	case origin != "Environment":
		return nil, fmt.Errorf("credential_source of profile %q must be Environment, Ec2InstanceMetadata or EcsContainer", name)
	case id.variables() == nil:
		return nil, fmt.Errorf("profile %q has credential_source = Environment, and needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY", name)
	}
	return r.assumedWith(id.variables()), nil
}

func (id identity) describeRole(name string) (role, error) {
	p := id.files.profile(name)
	if p["mfa_serial"] != "" {
		return role{}, fmt.Errorf("profile %q has mfa_serial, and there is nobody to type a code", name)
	}
	seconds, err := strconv.ParseUint(cmp.Or(p["duration_seconds"], "3600"), 10, 31)
	if err != nil {
		return role{}, fmt.Errorf("duration_seconds of profile %q must be a whole number", name)
	}
	region := cmp.Or(id.namedRegion(), id.profile["region"], "us-east-1")
	regional := "https://sts." + region + ".amazonaws.com"
	if strings.HasPrefix(region, "cn-") {
		regional += ".cn"
	}
	endpoint, err := parseEndpoint("STS", cmp.Or(id.getenv("AWS_ENDPOINT_URL_STS"), id.getenv("AWS_ENDPOINT_URL"), id.files.endpoint(id.profile, "sts"), regional))
	if err != nil {
		return role{}, err
	}
	return role{endpoint.String(), credentials.STSAssumeRoleOptions{
		RoleARN: p["role_arn"], RoleSessionName: cmp.Or(p["role_session_name"], "quoin"), ExternalID: p["external_id"],
		DurationSeconds: int(seconds), Location: region,
	}}, nil
}
