package target

import (
	"crypto/sha1"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// signedBy deletes a file, and returns the key and the session token that did it.
func signedBy(t *testing.T, m *mockS3, b *bucket) string {
	t.Helper()
	check(t, b.Delete(t.Context(), "a"))
	_, requests := m.take()
	header := requests[len(requests)-1].Header
	key, _ := signer(header.Get("Authorization"))
	return strings.TrimSpace(key + " " + header.Get("X-Amz-Security-Token"))
}

func TestWhichCredentialsSign(t *testing.T) {
	dir := home(t,
		"[default]\n"+keys("LOSES")+"aws_session_token = stale\n[profile conf]\n"+keys("CONFIG"),
		"[default]\n"+keys("DEFAULT")+"[ops]\n"+keys("OPS")+"aws_session_token = t\n")
	file := writeFile(t, filepath.Join(dir, "other"), "[default]\n"+keys("OTHER")+"[profile ops]\n"+keys("OTHER-OPS"))
	variables := []string{"AWS_ACCESS_KEY_ID", "ENV\n", "AWS_SECRET_ACCESS_KEY", "s", "AWS_SESSION_TOKEN", "t"}
	for _, c := range []struct {
		location string
		env      []string
		want     string
	}{
		{"URL:s@bucket", variables, "URL"},
		{"bucket?credentials-file=" + file, variables, "OTHER"},
		{"bucket?profile=ops&credentials-file=" + file, variables, "OTHER-OPS"},
		{"bucket?profile=ops", variables, "OPS t"},
		{"bucket?profile=conf", variables, "CONFIG"},
		{"bucket", variables, "ENV t"},
		{"bucket", append(variables, "AWS_PROFILE", "ops"), "ENV t"},
		{"bucket", append(variables, "AWS_PROFILE", "none"), "ENV t"},
		{"bucket", []string{"AWS_PROFILE", "ops"}, "OPS t"},
		{"bucket", []string{"AWS_SHARED_CREDENTIALS_FILE", file}, "OTHER"},
		{"bucket", []string{"AWS_CONFIG_FILE", file, "HOME", ""}, "OTHER"},
		{"bucket?config-file=" + file, []string{"HOME", ""}, "OTHER"},
		{"bucket", nil, "DEFAULT"},
	} {
		m := newMock()
		b, err := openOffline("s3://"+c.location, env(append(c.env, "HOME", dir)...), m)
		check(t, err)
		if got := signedBy(t, m, b); got != c.want {
			t.Errorf("%s with %q is signed by %s, want %s", c.location, c.env, got, c.want)
		}
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const clean = "[ops]\nkey = a#b;c=\ns3 =\n  style = path\nregion = r\n"
	want := section{"key": "a#b;c=", "s3.style": "path", "region": "r"}
	for name, content := range map[string]string{
		"clean":       clean,
		"Windows":     "\uFEFF" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":          strings.ReplaceAll(clean, "\n", "\r"),
		"no last end": strings.TrimSpace(clean),
		"indented":    "\t" + strings.ReplaceAll(clean, "\n", "\n\t"),
		"comments":    "# caf\xe9\n[ops]; ours\n  ; key = old\nkey = a#b;c=\t# new\ns3 = # nested\n\n  style = path ; why\nregion = r\n",
		"loose":       "[ profile  ops ]  \nKEY=\"a#b;c=\"  \ns3=\n style: 'path'\n[other]\nregion = o\n[ops]\nregion\t=\tr\n",
	} {
		files, err := readAWSFiles(nil, env("HOME", home(t, "", content)))
		if err != nil || !maps.Equal(files.profile("ops"), want) {
			t.Errorf("%s: got %q, %v", name, files.profile("ops"), err)
		}
	}
}

func TestHomeThatIsBarred(t *testing.T) {
	if os.Geteuid() <= 0 {
		t.Skip("needs a user whom permissions bind")
	}
	dir := t.TempDir()
	check(t, os.Mkdir(filepath.Join(dir, ".aws"), 0))
	_, err := Open("s3://bucket", env("HOME", dir))
	wantFailure(t, err, "permission denied")
	_, err = Open("s3://bucket", env("HOME", dir, "AWS_SHARED_CREDENTIALS_FILE", writeFile(t, filepath.Join(dir, "keys"), "[default]\n"+keys("k"))))
	check(t, err)
}

func TestBadProfiles(t *testing.T) {
	const role = "[default]\nrole_arn = r\n"
	for _, c := range []struct{ config, settings, reason string }{
		{"\xff\xfe[\x00d\x00", "", "UTF-16"},
		{"[default]\n\nhunter2\n", "", "config: line 3 is neither"},
		{"[default\n" + keys("k"), "", "line 1 is neither"},
		{"[ops]\n" + keys("k"), "profile=ops", "[profile ops]"},
		{"[default]\naws_secret_access_key = hunter2", "", "needs both"},
		{"[default]\nregion = r", "", "has no keys"},
		{role, "", "exactly one of"},
		{role + "source_profile = a\nweb_identity_token_file = f", "", "exactly one of"},
		{role + "source_profile = gone", "", `no profile "gone"`},
		{role + "source_profile = a\n[profile a]\nrole_arn = r\nsource_profile = default", "", "circle"},
		{role + "source_profile = default\nmfa_serial = m\n" + keys("k"), "", "mfa_serial"},
		{role + "source_profile = default\nduration_seconds = 1h\n" + keys("k"), "", "whole number"},
		{role + "credential_source = Ec2InstanceMetadata", "", "allow that with instance-metadata=true"},
		{role + "credential_source = Environment", "", "needs AWS_ACCESS_KEY_ID"},
		{role + "credential_source = Elsewhere", "", "must be Environment"},
		{"[default]\n" + keys("k"), "profile=default&instance-metadata=true", "keep one"},
	} {
		_, err := Open("s3://bucket?"+c.settings, env("HOME", home(t, c.config, "")))
		wantFailure(t, err, c.reason)
	}
}

// cloud answers for S3 and for each service that hands out credentials. A key's name tells how it was got.
func cloud(m *mockS3, lifetime time.Duration) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		expiry := time.Now().Add(lifetime)
		switch host := r.URL.Hostname(); {
		case strings.HasPrefix(host, "sts."):
			caller, _ := signer(r.Header.Get("Authorization"))
			fmt.Fprintf(w, `<%[1]sResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/"><%[1]sResult><Credentials>`+
				`<AccessKeyId>%s</AccessKeyId><SecretAccessKey>s</SecretAccessKey><SessionToken>%s</SessionToken>`+
				`<Expiration>%s</Expiration></Credentials></%[1]sResult></%[1]sResponse>`, r.FormValue("Action"),
				caller+r.FormValue("WebIdentityToken")+"-"+r.FormValue("RoleArn")+r.FormValue("ExternalId"), host, expiry.Format(time.RFC3339))
		case strings.HasPrefix(host, "portal.sso."):
			fmt.Fprintf(w, `{"roleCredentials":{"accessKeyId":%q,"secretAccessKey":"s","expiration":%d}}`,
				r.Header.Get("X-Amz-Sso_bearer_token")+"-"+r.FormValue("role_name"), expiry.UnixMilli())
		case r.URL.Path == "/task":
			fmt.Fprintf(w, `{"AccessKeyId":"TASK","SecretAccessKey":"s","Expiration":%q}`, expiry.Format(time.RFC3339))
		default:
			m.ServeHTTP(w, r)
		}
	}
}

func TestCredentialsThatAreFetched(t *testing.T) {
	dir := t.TempDir()
	// The client takes these from the process.
	for name, value := range map[string]string{
		"HOME": dir, "USERPROFILE": dir, "AWS_CONTAINER_CREDENTIALS_FULL_URI": "http://127.0.0.1/task",
		"AWS_WEB_IDENTITY_TOKEN_FILE": "", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI": "", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": "",
	} {
		t.Setenv(name, value)
	}
	writeFile(t, filepath.Join(dir, ".aws", "sso", "cache", fmt.Sprintf("%x.json", sha1.Sum([]byte("work")))),
		`{"accessToken":"LOGIN","expiresAt":"2999-01-01T00:00:00Z"}`)
	config := writeFile(t, filepath.Join(dir, "config"), `
[profile base]
`+keys("BASE")+`
[profile one]
role_arn = one
source_profile = base
external_id = X
[profile two]
role_arn = two
source_profile = one
region = cn-north-1
[profile self]
role_arn = self
source_profile = self
services = own
`+keys("SELF")+`
[services own]
sts =
  endpoint_url = https://sts.test
[profile pod]
role_arn = pod
web_identity_token_file = `+writeFile(t, filepath.Join(dir, "token"), "JWT\n")+`
[profile variables]
role_arn = v
credential_source = Environment
[profile task]
role_arn = t
credential_source = EcsContainer
[profile sso]
sso_session = work
sso_account_id = 1
sso_role_name = admin
[sso-session work]
sso_region = eu-west-1
`)
	getenv := env("AWS_CONFIG_FILE", config, "AWS_ACCESS_KEY_ID", "ENV", "AWS_SECRET_ACCESS_KEY", "s")
	for settings, want := range map[string]string{
		"profile=one":                         "BASE-oneX sts.us-east-1.amazonaws.com",
		"profile=two":                         "BASE-oneX-two sts.cn-north-1.amazonaws.com.cn",
		"profile=self":                        "SELF-self sts.test",
		"profile=pod&region=eu-west-1":        "JWT-pod sts.eu-west-1.amazonaws.com",
		"profile=variables":                   "ENV-v sts.us-east-1.amazonaws.com",
		"profile=task&instance-metadata=true": "TASK-t sts.us-east-1.amazonaws.com",
		"instance-metadata=true":              "TASK",
		"profile=sso":                         "LOGIN-admin",
	} {
		m := newMock()
		b, err := openOffline("s3://bucket?"+settings, getenv, cloud(m, time.Hour))
		check(t, err)
		if got := signedBy(t, m, b); got != want {
			t.Errorf("%s is signed by %s, want %s", settings, got, want)
		}
	}
}

// webIdentity returns an environment whose default profile trades a token for a role, and the token's path.
func webIdentity(t *testing.T, pairs ...string) (func(string) string, string) {
	token := writeFile(t, filepath.Join(t.TempDir(), "token"), "FIRST")
	return env(append(pairs, "HOME", home(t, "[default]\nrole_arn = r\nweb_identity_token_file = "+token, ""))...), token
}

func TestCredentialsAreRenewedOnlyWhenTheyExpire(t *testing.T) {
	for lifetime, want := range map[time.Duration]string{time.Hour: "FIRST", -time.Hour: "SECOND"} {
		m := newMock()
		getenv, token := webIdentity(t)
		b, err := openOffline("s3://bucket", getenv, cloud(m, lifetime))
		check(t, err)
		signedBy(t, m, b)
		writeFile(t, token, "SECOND")
		if got := signedBy(t, m, b); !strings.HasPrefix(got, want) {
			t.Errorf("with a lifetime of %v, the second request is signed by %s", lifetime, got)
		}
	}
}

func TestMissingTokenIsNoMissingBackup(t *testing.T) {
	getenv, token := webIdentity(t)
	b, err := openOffline("s3://bucket", getenv, cloud(newMock(), time.Hour))
	check(t, err)
	check(t, os.Remove(token))
	for _, call := range everyCall(b) {
		wantFailure(t, call(t.Context()), "assume the role r")
	}
}

func TestHungTokenServiceHoldsUpNobody(t *testing.T) {
	fault, stuck := hang()
	getenv, _ := webIdentity(t, "AWS_ENDPOINT_URL", serve(t, fault))
	b := openBucket(t, "s3://bucket?region=r", getenv)
	wantPromptEnd(t, stuck, everyCall(b)["list"])
	// That call has left the client's lock held, and the others wait for it.
	b.guard.timeout = 20 * time.Millisecond
	for _, call := range everyCall(b) {
		wantFailure(t, call(t.Context()), "no progress")
	}
}
