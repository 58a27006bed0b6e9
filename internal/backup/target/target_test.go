package target

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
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

func TestDirectory(t *testing.T) {
	ctx, dir := t.Context(), filepath.Join(t.TempDir(), "new", "dir")
	d, err := Open("file://"+dir, env())
	check(t, err)
	check(t, d.Put(ctx, "a", text("whole", nil)))
	if d.Put(ctx, "a", text("half", io.ErrShortWrite)) == nil {
		t.Error("a failed write was stored")
	}
	old, fresh := filepath.Join(dir, unfinishedPrefix+"1"), filepath.Join(dir, unfinishedPrefix+"2")
	check(t, errors.Join(os.WriteFile(old, nil, 0o600), os.WriteFile(fresh, nil, 0o600)))
	check(t, os.Chtimes(old, time.Time{}, time.Now().Add(-2*abandonedAfter)))
	if files, err := d.List(ctx); err != nil || !slices.Equal(files, []File{{"a", 5}}) {
		t.Errorf("listed %v, %v", files, err)
	}
	check(t, errors.Join(d.Tidy(ctx, nil), d.Delete(ctx, "a"), d.Delete(ctx, "a")))
	if left, _ := filepath.Glob(filepath.Join(dir, "*")); !slices.Equal(left, []string{fresh}) {
		t.Errorf("left %v", left)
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
	} {
		_, err := Open(location, env())
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error()+Redact(location), "hunter2") {
			t.Errorf("%s: got %v and %s, want %q", location, err, Redact(location), want)
		}
	}
}

// fakeS3 serves on loopback. The end-to-end tests use a real server.
func fakeS3(t *testing.T, user, settings string, getenv func(string) string, handler http.HandlerFunc) *bucket {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	b, err := Open(fmt.Sprintf("s3://%sbucket/p?endpoint=%s&region=r%s", user, server.URL, settings), getenv)
	check(t, err)
	return b.(*bucket)
}

func TestWhichCredentialsSign(t *testing.T) {
	file := filepath.Join(t.TempDir(), "credentials")
	check(t, os.WriteFile(file, []byte("[ops]\naws_access_key_id = FILE\naws_secret_access_key = s\n"), 0o600))
	variables := env("AWS_ACCESS_KEY_ID", "ENV", "AWS_SECRET_ACCESS_KEY", "s")
	for want, c := range map[string][2]string{"URL": {"URL:s@", ""}, "ENV": {}, "FILE": {"", "&profile=ops&credentials-file=" + file}} {
		got := make(chan string, 1)
		b := fakeS3(t, c[0], c[1], variables, func(w http.ResponseWriter, r *http.Request) {
			got <- r.URL.Path + " " + r.Header.Get("Authorization")
			w.WriteHeader(http.StatusNoContent)
		})
		check(t, b.Delete(t.Context(), "a"))
		if request := <-got; !strings.HasPrefix(request, "/bucket/p/a ") || !strings.Contains(request, "Credential="+want+"/") {
			t.Errorf("want key %s, got %s", want, request)
		}
	}
}

func TestFailedWriteCompletesNoUpload(t *testing.T) {
	var mu sync.Mutex
	var requests []string
	b := fakeS3(t, "k:s@", "", env(), func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		requests = append(requests, r.Method)
		if r.Method == http.MethodDelete {
			w.WriteHeader(http.StatusNoContent)
			return
		}
		fmt.Fprint(w, "<InitiateMultipartUploadResult><UploadId>1</UploadId></InitiateMultipartUploadResult>")
	})
	for _, size := range []int{10, smallFile + 10} {
		if b.Put(t.Context(), "a", text(strings.Repeat("x", size), io.ErrUnexpectedEOF)) == nil {
			t.Errorf("%d bytes of a failed write were stored", size)
		}
	}
	mu.Lock()
	defer mu.Unlock()
	if !slices.Equal(requests, []string{http.MethodPost, http.MethodDelete}) {
		t.Errorf("want one upload begun and aborted, got %v", requests)
	}
}

func TestServerThatHangs(t *testing.T) {
	b := fakeS3(t, "k:s@", "", env(), func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	})
	b.patience = 20 * time.Millisecond
	_, listErr := b.List(t.Context())
	_, openErr := b.Open(t.Context(), "a")
	for _, err := range []error{listErr, openErr, b.Put(t.Context(), "a", text("x", nil)), b.Delete(t.Context(), "a")} {
		if err == nil || !strings.Contains(err.Error(), "no progress") {
			t.Errorf("got %v", err)
		}
	}
}
