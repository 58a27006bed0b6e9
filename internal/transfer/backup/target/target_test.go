package target

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func env(pairs ...string) func(string) string {
	return func(name string) string {
		if i := slices.Index(pairs, name); i >= 0 {
			return pairs[i+1]
		}
		return ""
	}
}

func text(s string, failure error) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.WriteString(w, s)
		return errors.Join(err, failure)
	}
}

func writeFile(t *testing.T, path, content string) string {
	t.Helper()
	check(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)))
	return path
}

func readAll(ctx context.Context, from Target, name string) (string, error) {
	in, err := from.Open(ctx, name)
	if err != nil {
		return "", err
	}
	defer in.Close()
	content, err := io.ReadAll(in)
	return string(content), err
}

func everyCall(on Target) map[string]func(context.Context) error {
	return map[string]func(context.Context) error{
		"put":    func(ctx context.Context) error { return on.Put(ctx, "a", text("x", nil)) },
		"open":   func(ctx context.Context) error { _, err := on.Open(ctx, "a"); return err },
		"list":   func(ctx context.Context) error { _, err := on.List(ctx); return err },
		"delete": func(ctx context.Context) error { return on.Delete(ctx, "a") },
		"tidy":   func(ctx context.Context) error { return on.RemoveUnfinished(ctx, func(string) bool { return true }) },
	}
}

// wantFailure checks that err gives a reason, keeps the secret, and cannot pass for a fact about a file.
func wantFailure(t *testing.T, err error, reason string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), reason) || strings.Contains(err.Error(), "hunter2") ||
		errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v, want a plain failure with %q", err, reason)
	}
}

// wantPromptEnd ends a call's context once it is stuck, and times its return.
func wantPromptEnd(t *testing.T, stuck <-chan struct{}, call func(context.Context) error) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- call(ctx) }()
	select {
	case <-stuck:
	case err := <-done:
		t.Fatalf("it did not get stuck: %v", err)
	}
	cancel()
	select {
	case err := <-done:
		if !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
	case <-time.After(time.Second):
		t.Error("it is still running a second after its context ended")
	}
}

func TestBadLocationsKeepTheirSecret(t *testing.T) {
	for location, want := range map[string]string{
		"gs://key:hunter2@bucket":                     "s3:// or file://",
		"file://relative/dir":                         "absolute path",
		"s3://key:hunter2/x@bucket":                   "%2F",
		"s3://key:hunter2@127.0.0.1:9/bucket":         "?endpoint=",
		"s3://key:hunter2@bucket?endpont=x":           `unknown setting "endpont"`,
		"s3://key:hunter2@bucket?endpoint=127.0.0.1":  "http://HOST",
		"s3://hunter2@bucket":                         "KEY:SECRET",
		"s3://bucket":                                 "no credentials",
		"s3://bucket?instance-metadata=false":         "no credentials",
		"s3://bucket?credentials-file=/no/such/file":  "no such file",
		"s3://bucket?instance-metadata=if-you-please": "true or false",

		"s3://key:1?hunter2@bucket":                      "s3://BUCKET/PREFIX",
		"s3://key:hunter2@bucket/a#b?region=r":           "%23",
		"s3://key:hunter2@bucket?region=a&region=b":      "region twice",
		"s3://key:hunter2@bucket?profile=ops":            "keep one",
		"s3://key:hunter2@bucket?instance-metadata=true": "keep one",
		"s3://k:s@bucket?endpoint=http://k:hunter2@host": "http://HOST",
		"s3://k:s@bucket?sse=hunter2":                    "AES256 or aws:kms",
		"s3://k:s@bucket?sse-kms-key-id=k":               "needs sse=aws:kms",
		"s3://k:s@bucket?sse=AES256&sse-kms-key-id=k":    "needs sse=aws:kms",
		"s3://k:s@bucket?addressing=dns":                 "auto, path or virtual",
		"s3://k:s@my.bucket?addressing=virtual":          "dot in its name",
		"s3://k:s@bucket?dual-stack=yes":                 "true or false",
		"s3://k:s@bucket?ca-bundle=/no/such/file":        "no such file",
		"s3://bucket?config-file=/no/such/file":          "no such file",
		"s3://bucket?profile=ops":                        `no profile "ops"`,

		"s3://k:s@bucket?endpoint=http://127.0.0.1:9&addressing=virtual":                         "IP address",
		"s3://k:s@bucket?endpoint=http://127.0.0.1:9&dual-stack=true":                            "not one of them",
		"s3://k:s@bucket?endpoint=http://127.0.0.1:9&ca-bundle=ca.pem":                           "https://",
		"s3://k:s@bucket?endpoint=https://s3.dualstack.eu-west-1.amazonaws.com&dual-stack=false": "is a dual-stack one",
	} {
		_, err := Open(location, env())
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error()+Redact(location), "hunter2") {
			t.Errorf("%s: got %v and %s, want %q", location, err, Redact(location), want)
		}
	}
}
