package target

import (
	"encoding/pem"
	"io"
	"log"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var signature = regexp.MustCompile(`Credential=([^/]+)/\d+/([^/]+)/`)

// signer returns the key and the region that signed a request.
func signer(authorization string) (key, region string) {
	if m := signature.FindStringSubmatch(authorization); m != nil {
		return m[1], m[2]
	}
	return "", ""
}

// home makes a home directory with AWS's files, of which an empty one is left out.
func home(t *testing.T, config, credentials string) string {
	dir := t.TempDir()
	for name, content := range map[string]string{"config": config, "credentials": credentials} {
		if content != "" {
			writeFile(t, filepath.Join(dir, ".aws", name), content)
		}
	}
	return dir
}

func keys(id string) string {
	return "aws_access_key_id = " + id + "\naws_secret_access_key = hunter2\n"
}

func TestWhereRequestsGo(t *testing.T) {
	const local = "endpoint_url = https://profile.test\nregion = home\n"
	variables := []string{"AWS_ACCESS_KEY_ID", "k", "AWS_SECRET_ACCESS_KEY", "s"}
	// The mock, if it is asked, says eu-west-1.
	for _, c := range []struct {
		location, profile string
		env               []string
		want              string
	}{
		{"bucket", "", nil, "https://bucket.s3.dualstack.eu-west-1.amazonaws.com/a eu-west-1"},
		{"bucket?region=us-west-2&dual-stack=true", "", nil, "https://bucket.s3.dualstack.us-west-2.amazonaws.com/a us-west-2"},
		{"bucket?dual-stack=false", "", nil, "https://bucket.s3.eu-west-1.amazonaws.com/a eu-west-1"},
		{"bucket", "", []string{"AWS_USE_DUALSTACK_ENDPOINT", "FALSE", "AWS_REGION", "us-west-2\r\n"}, "https://bucket.s3.us-west-2.amazonaws.com/a us-west-2"},
		{"bucket?addressing=path", "use_dualstack_endpoint = false", nil, "https://s3.eu-west-1.amazonaws.com/bucket/a eu-west-1"},
		{"my.bucket", "", nil, "https://s3.dualstack.eu-west-1.amazonaws.com/my.bucket/a eu-west-1"},
		{"bucket", "region = us-west-2", nil, "https://bucket.s3.dualstack.eu-west-1.amazonaws.com/a eu-west-1"},
		{"bucket", "region = cn-north-1", nil, "https://bucket.s3.dualstack.cn-north-1.amazonaws.com.cn/a cn-north-1"},
		{"bucket/p/q/?endpoint=https://s3.test:9000", "", nil, "https://s3.test:9000/bucket/p/q/a eu-west-1"},
		{"bucket?endpoint=https://s3.test&addressing=virtual", "", nil, "https://bucket.s3.test/a eu-west-1"},
		{"bucket", "", []string{"AWS_ENDPOINT_URL", "http://all.test", "AWS_DEFAULT_REGION", "d"}, "http://all.test/bucket/a d"},
		{"bucket", local, []string{"AWS_ENDPOINT_URL", "http://all.test", "AWS_ENDPOINT_URL_S3", "http://s3.test"}, "http://s3.test/bucket/a eu-west-1"},
		{"bucket", local, nil, "https://profile.test/bucket/a home"},
		{"bucket", local + "s3 =\n  addressing_style = virtual", nil, "https://bucket.profile.test/a home"},
		{"bucket", local + "services = own\n[services own]\ns3 =\n\tendpoint_url = https://own.test", nil, "https://own.test/bucket/a home"},
		{"bucket", local, variables, "https://bucket.s3.dualstack.eu-west-1.amazonaws.com/a eu-west-1"},
		{"bucket", local, append(variables, "AWS_PROFILE", "default"), "https://profile.test/bucket/a home"},
	} {
		m := newMock()
		b, err := openOffline("s3://"+c.location, env(append(c.env, "HOME", home(t, "[default]\n"+c.profile, "[default]\n"+keys("k")))...), m)
		check(t, err)
		check(t, b.Delete(t.Context(), "a"))
		_, requests := m.take()
		last := requests[len(requests)-1]
		if _, region := signer(last.Header.Get("Authorization")); last.URL.String()+" "+region != c.want {
			t.Errorf("%s with %q and %q goes to %s %s, want %s", c.location, c.profile, c.env, last.URL, region, c.want)
		}
	}
}

func TestCABundle(t *testing.T) {
	server := httptest.NewUnstartedServer(newMock())
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	certificate := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	bundle := writeFile(t, filepath.Join(t.TempDir(), "ca.pem"), "\uFEFF"+strings.ReplaceAll(certificate, "\n", "\r\n"))
	location, plain := "s3://bucket?region=r&endpoint="+server.URL, home(t, "", "[default]\n"+keys("k"))

	wantFailure(t, openBucket(t, location, env("HOME", plain)).Delete(t.Context(), "a"), "certificate")
	check(t, openBucket(t, location+"&ca-bundle="+bundle, env("HOME", plain)).Delete(t.Context(), "a"))
	check(t, openBucket(t, location, env("HOME", plain, "AWS_CA_BUNDLE", bundle)).Delete(t.Context(), "a"))
	check(t, openBucket(t, location, env("HOME", home(t, "[default]\nca_bundle = "+bundle+"\n"+keys("k"), ""))).Delete(t.Context(), "a"))
	_, err := Open(location, env("HOME", plain, "AWS_CA_BUNDLE", writeFile(t, bundle, "hunter2")))
	wantFailure(t, err, "no certificate")
}
