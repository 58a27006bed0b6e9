package target

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func noise(size int) string {
	content := make([]byte, size)
	rand.Read(content)
	return string(content)
}

func wantStages(t *testing.T, m *mockS3, want string) []mockRequest {
	t.Helper()
	got, requests := m.take()
	if got != want {
		t.Errorf("the requests were %q, want %q", got, want)
	}
	return requests
}

func TestUploadsOfEverySize(t *testing.T) {
	m, b := startMock(t, "")
	for size, stages := range map[int]string{
		0:                  "put",
		1:                  "put",
		testPartSize:       "put",
		testPartSize + 1:   "create part part complete",
		2 * testPartSize:   "create part part complete",
		2*testPartSize + 1: "create part part part complete",
	} {
		content := noise(size)
		for _, step := range []int{7, 1000} {
			check(t, b.Put(t.Context(), "a", func(w io.Writer) (err error) {
				for chunk := range slices.Chunk([]byte(content), step) {
					_, err = w.Write(chunk)
				}
				return err
			}))
			wantStages(t, m, stages)
			if got, err := readAll(t.Context(), b, "a"); err != nil || got != content {
				t.Errorf("read %d of %d bytes, %v", len(got), size, err)
			}
			m.take()
		}
	}
}

func TestGoogleGetsPartsOfKnownSize(t *testing.T) {
	m := newMock()
	b, err := openOffline("s3://k:s@bucket?endpoint=https://storage.googleapis.com&region=auto", env(), m)
	check(t, err)
	check(t, b.Put(t.Context(), "a", text(noise(5<<20), nil)))
	b.partSize = testPartSize
	check(t, b.Put(t.Context(), "a", text(noise(testPartSize+1), nil)))
	for _, r := range wantStages(t, m, "put create part part complete") {
		if strings.Contains(r.Header.Get("Authorization"), "accept-encoding") {
			t.Errorf("%s signs a header that Google rewrites", r.stage)
		}
	}
}

func TestSmallUploadAllocatesLittle(t *testing.T) {
	_, b := startMock(t, "")
	b.partSize = partSize
	write := text(noise(2000), nil)
	check(t, b.Put(t.Context(), "a", write))
	const runs = 20
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for range runs {
		check(t, b.Put(t.Context(), "a", write))
	}
	runtime.ReadMemStats(&after)
	if each := (after.TotalAlloc - before.TotalAlloc) / runs; each > 128<<10 {
		t.Errorf("client and server allocate %d bytes for one", each)
	}
}

func TestFailedWriteCompletesNoUpload(t *testing.T) {
	m, b := startMock(t, "")
	for size, stages := range map[int]string{10: "", testPartSize + 10: "create part abort"} {
		if err := b.Put(t.Context(), "a", text(noise(size), io.ErrUnexpectedEOF)); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("%d bytes of a failed write: %v", size, err)
		}
		wantStages(t, m, stages)
	}
}

func TestRefusedUploadIsAborted(t *testing.T) {
	careless := func(w io.Writer) error {
		for range 3 {
			_, _ = io.WriteString(w, noise(testPartSize))
		}
		return nil
	}
	for stage, c := range map[string]struct {
		status int
		stages string
	}{
		"create": {http.StatusForbidden, "create"},
		"part":   {http.StatusForbidden, "create part abort"},
		// S3 sends the status before it joins the parts.
		"complete": {http.StatusOK, "create part part part complete abort"},
	} {
		m, b := startMock(t, "")
		m.fail(stage, refuse(c.status, "AccessDenied"))
		wantFailure(t, b.Put(t.Context(), "a", careless), "AccessDenied")
		wantStages(t, m, c.stages)
	}
	m, b := startMock(t, "")
	b.maxParts = 2
	wantFailure(t, b.Put(t.Context(), "a", careless), "at most 2 parts")
	wantStages(t, m, "create part part abort")
}

func TestPartIsSentAgainAfterAPassingFailure(t *testing.T) {
	m, b := startMock(t, "")
	m.fail("part", func(w http.ResponseWriter, r *http.Request) {
		m.fail("part", nil)
		refuse(http.StatusServiceUnavailable, "SlowDown")(w, r)
	})
	check(t, b.Put(t.Context(), "a", text(noise(testPartSize+1), nil)))
	wantStages(t, m, "create part part part complete")
}

func TestServerSideEncryption(t *testing.T) {
	for settings, want := range map[string]string{
		"":             " ",
		"&sse=AES256":  "AES256 ",
		"&sse=aws:kms": "aws:kms ",
		"&sse=aws:kms&sse-kms-key-id=arn:aws:kms:eu-west-1:1:key/k": "aws:kms arn:aws:kms:eu-west-1:1:key/k",
	} {
		m, b := startMock(t, settings)
		check(t, errors.Join(b.Put(t.Context(), "a", text("x", nil)), b.Put(t.Context(), "a", text(noise(testPartSize+1), nil))))
		_, err := readAll(t.Context(), b, "a")
		check(t, err)
		for _, r := range wantStages(t, m, "put create part part complete open") {
			got := r.Header.Get("X-Amz-Server-Side-Encryption") + " " + r.Header.Get("X-Amz-Server-Side-Encryption-Aws-Kms-Key-Id")
			// S3 refuses the headers on any request that does not begin a file.
			if begins := r.stage == "put" || r.stage == "create"; begins && got != want || !begins && got != " " {
				t.Errorf("with %q, %s has %q", settings, r.stage, got)
			}
		}
	}
}

func TestReadingAHeaderIsCheap(t *testing.T) {
	m, b := startMock(t, "")
	m.set("p/a", noise(1<<20))
	for range 2 {
		in, err := b.Open(t.Context(), "a")
		check(t, err)
		_, err = io.ReadFull(in, make([]byte, 4096))
		check(t, errors.Join(err, in.Close()))
	}
	r := wantStages(t, m, "open open")
	if r[0].Header.Get("Range") != "bytes=0-32767" || r[0].RemoteAddr != r[1].RemoteAddr {
		t.Errorf("asked for %q, from %s and then %s", r[0].Header.Get("Range"), r[0].RemoteAddr, r[1].RemoteAddr)
	}
}

func TestDownloadsOfEverySize(t *testing.T) {
	for size, stages := range map[int]string{1: "open", startSize: "open", startSize + 1: "open rest", 3 * maxChunk: "open rest"} {
		m, b := startMock(t, "")
		content := noise(size)
		m.set("p/a", content)
		for _, server := range []string{"heeds ranges", "ignores ranges"} {
			if got, err := readAll(t.Context(), b, "a"); err != nil || got != content {
				t.Errorf("from a server that %s: read %d of %d bytes, %v", server, len(got), size, err)
			}
			wantStages(t, m, stages)
			whole := func(w http.ResponseWriter, r *http.Request) {
				r.Header.Del("Range")
				serveFile(w, r, content)
			}
			m.fail("open", whole)
			m.fail("rest", whole)
		}
	}
}

func TestBrokenDownloadIsNoEndOfFile(t *testing.T) {
	content := noise(3 * startSize)
	whole := func(w http.ResponseWriter, r *http.Request) { serveFile(w, r, content) }
	end := func(http.ResponseWriter, *http.Request) {}
	// A proxy that streams may end its reply properly when its own server has died.
	chunked := func(headers ...string) http.HandlerFunc {
		return halfOf(func(w http.ResponseWriter, r *http.Request) {
			whole(w, r)
			for _, name := range headers {
				w.Header().Del(name)
			}
		}, end)
	}
	for name, c := range map[string]struct {
		fault  http.HandlerFunc
		reason string
	}{
		"closed":  {halfOf(whole, end), "broke off"},
		"chunked": {chunked("Content-Length"), "broke off"},
		"no size": {chunked("Content-Length", "Content-Range"), "file's size"},
		"silent":  {func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, "closed"},
	} {
		for _, stage := range []string{"open", "rest"} {
			t.Run(name+" at "+stage, func(t *testing.T) {
				t.Parallel()
				m, b := startMock(t, "")
				m.set("p/a", content)
				m.fail(stage, c.fault)
				_, err := readAll(t.Context(), b, "a")
				wantFailure(t, err, c.reason)
			})
		}
	}
}

func TestFileThatChangesUnderItsReader(t *testing.T) {
	m, b := startMock(t, "")
	for reason, change := range map[string]func(){
		"replaced":  func() { m.set("p/a", noise(2*startSize)) },
		"NoSuchKey": func() { check(t, b.Delete(t.Context(), "a")) },
	} {
		m.set("p/a", noise(2*startSize))
		in, err := b.Open(t.Context(), "a")
		check(t, err)
		change()
		_, err = io.ReadAll(in)
		wantFailure(t, err, reason)
		check(t, in.Close())
	}
}

func TestMissingFile(t *testing.T) {
	m, b := startMock(t, "")
	if _, err := b.Open(t.Context(), "a"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
	m.fail("delete", refuse(http.StatusNotFound, "NoSuchKey"))
	check(t, b.Delete(t.Context(), "a"))
}

func TestRefusalIsNeitherAMissingFileNorAnEmptyBucket(t *testing.T) {
	for reason, handler := range map[string]http.HandlerFunc{
		"NoSuchBucket":    refuse(http.StatusNotFound, "NoSuchBucket"),
		"AccessDenied":    refuse(http.StatusForbidden, "AccessDenied"),
		"HTTP status 404": http.NotFound,
		"set region=eu-west-1": func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("X-Amz-Bucket-Region", "eu-west-1")
			refuse(http.StatusMovedPermanently, "PermanentRedirect")(w, r)
		},
	} {
		for _, region := range []string{"", "r"} {
			for _, call := range everyCall(openBucket(t, "s3://key:hunter2@bucket?region="+region+"&endpoint="+serve(t, handler), env())) {
				wantFailure(t, call(t.Context()), reason)
			}
		}
	}
}

func TestListing(t *testing.T) {
	m, b := startMock(t, "")
	for _, key := range []string{"p/", "p/a", "p/b", "p/sub/c", "prod/d"} {
		m.set(key, key)
	}
	if files, err := b.List(t.Context()); err != nil || !slices.Equal(files, []File{{"a", 3}, {"b", 3}}) {
		t.Errorf("listed %v, %v", files, err)
	}
}

func TestOtherReplyIsNoListing(t *testing.T) {
	for reply, reason := range map[string]string{
		"<html><body>Sign in</body></html>": "not a bucket's listing",
		"<ListAllMyBucketsResult/>":         "not a bucket's listing",
		"":                                  "not a bucket's listing",
		"<ListBucketResult><Contents><Key>p/a</Key>": "XML syntax error",
	} {
		t.Run(reply, func(t *testing.T) {
			t.Parallel()
			m, b := startMock(t, "")
			m.fail("list", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, reply) })
			_, err := b.List(t.Context())
			wantFailure(t, err, reason)
		})
	}
}

func TestTidyAbortsOnlyOurOldUploads(t *testing.T) {
	m, b := startMock(t, "")
	old := time.Now().Add(-2 * abandonedAfter)
	m.fail("tidy", func(w http.ResponseWriter, r *http.Request) {
		uploads := map[string]time.Time{"p/ours-2": old}
		fmt.Fprint(w, "<ListMultipartUploadsResult>")
		if r.URL.Query().Get("key-marker") == "" {
			uploads = map[string]time.Time{"p/ours-1": old, "p/ours-new": time.Now(), "p/ours-undated": {}, "p/theirs": old, "p/ours/below": old}
			fmt.Fprint(w, "<IsTruncated>true</IsTruncated><NextKeyMarker>next</NextKeyMarker>")
		}
		for key, began := range uploads {
			fmt.Fprintf(w, "<Upload><Key>%s</Key><UploadId>1</UploadId><Initiated>%s</Initiated></Upload>", key, began.Format(time.RFC3339))
		}
		fmt.Fprint(w, "</ListMultipartUploadsResult>")
	})
	// Another member was quicker.
	m.fail("abort", refuse(http.StatusNotFound, "NoSuchUpload"))
	check(t, b.RemoveUnfinished(t.Context(), func(name string) bool { return strings.HasPrefix(name, "ours") }))
	if r := wantStages(t, m, "tidy tidy abort abort"); r[2].URL.Path != "/bucket/p/ours-1" || r[3].URL.Path != "/bucket/p/ours-2" {
		t.Errorf("aborted %s and %s", r[2].URL.Path, r[3].URL.Path)
	}
}

func TestCallsEndWithTheirContext(t *testing.T) {
	content := noise(3 * startSize)
	for _, stage := range []string{"put", "open", "rest", "list", "delete", "tidy", "create", "part", "complete"} {
		for _, where := range []string{"headers", "body"} {
			t.Run(stage+" "+where, func(t *testing.T) {
				t.Parallel()
				m, b := startMock(t, "")
				m.set("p/a", content)
				fault, stuck := hang()
				if where == "body" && (stage == "open" || stage == "rest") {
					fault = halfOf(func(w http.ResponseWriter, r *http.Request) { serveFile(w, r, content) }, fault)
				} else if where == "body" {
					fault = halfOf(refuse(http.StatusBadRequest, "BadRequest"), fault)
				}
				m.fail(stage, fault)
				abort, _ := hang()
				m.fail("abort", abort)
				call := everyCall(b)[stage]
				switch stage {
				case "rest":
					call = func(ctx context.Context) error { _, err := readAll(ctx, b, "a"); return err }
				case "create", "part", "complete":
					call = func(ctx context.Context) error { return b.Put(ctx, "a", text(content[:2*testPartSize], nil)) }
				}
				wantPromptEnd(t, stuck, call)
			})
		}
	}
}

func TestHungAbortEndsWithTheContext(t *testing.T) {
	m, b := startMock(t, "")
	fault, stuck := hang()
	m.fail("abort", fault)
	wantPromptEnd(t, stuck, func(ctx context.Context) error {
		return b.Put(ctx, "a", text(noise(2*testPartSize), context.Canceled))
	})
}

func TestServerThatNeverSpeaks(t *testing.T) {
	// Over TLS the handshake hangs; without, the question for the region, or a body that nobody reads.
	for _, settings := range []string{"region=r&endpoint=https://", "endpoint=http://", "region=r&endpoint=http://"} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		check(t, err)
		defer listener.Close()
		stuck := make(chan struct{})
		go func() {
			if conn, err := listener.Accept(); err == nil {
				defer conn.Close()
				_, _ = conn.Read(make([]byte, 1))
				close(stuck)
				<-t.Context().Done()
			}
		}()
		b := openBucket(t, "s3://k:s@bucket?"+settings+listener.Addr().String(), env())
		wantPromptEnd(t, stuck, func(ctx context.Context) error { return b.Put(ctx, "a", text(strings.Repeat("x", 8<<20), nil)) })
	}
}

func TestWriteEndsBeforePutDoes(t *testing.T) {
	m, b := startMock(t, "")
	fault, stuck := hang()
	m.fail("part", fault)
	var ended atomic.Bool
	wantPromptEnd(t, stuck, func(ctx context.Context) error {
		return b.Put(ctx, "a", func(w io.Writer) error {
			defer ended.Store(true)
			_, err := io.Copy(w, rand.Reader)
			return err
		})
	})
	if !ended.Load() {
		t.Error("write is still running")
	}
}

func TestServerThatHangs(t *testing.T) {
	fault, _ := hang()
	b := openBucket(t, "s3://k:s@bucket?region=r&endpoint="+serve(t, fault), env())
	b.guard.timeout = 20 * time.Millisecond
	for _, call := range everyCall(b) {
		wantFailure(t, call(t.Context()), "no progress")
	}
}
