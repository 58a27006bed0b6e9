//go:build unix

package target

import (
	"path/filepath"
	"testing"
)

func TestCredentialProcess(t *testing.T) {
	script, m := filepath.Join(t.TempDir(), "get keys.sh"), newMock()
	open := func(content string) *bucket {
		config := "[default]\ncredential_process = /bin/sh \"" + writeFile(t, script, content) + "\" --name='a b'"
		b, err := openOffline("s3://bucket", env("HOME", home(t, config, "")), m)
		check(t, err)
		return b
	}
	b := open(`printf '{"Version":1,"AccessKeyId":"PROCESS","SecretAccessKey":"s","SessionToken":"%s"}' "$1"`)
	for range 2 {
		if got := signedBy(t, m, b); got != "PROCESS --name=a b" {
			t.Errorf("signed by %s", got)
		}
		// Credentials with no expiry are fetched once.
		writeFile(t, script, "exit 1")
	}
	for content, reason := range map[string]string{
		"echo hunter2; echo hunter2 >&2; exit 3": "exit status 3",
		"echo hunter2":                           "did not print credentials",
		`echo '{"Version":1}'`:                   "lacks a key",
	} {
		wantFailure(t, open(content).Delete(t.Context(), "a"), reason)
	}
}
