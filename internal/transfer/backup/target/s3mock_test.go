package target

import (
	"bytes"
	"crypto/md5"
	"crypto/sha256"
	"encoding/base64"
	"encoding/xml"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
)

func TestMain(m *testing.M) {
	// The client's pauses between attempts would be most of the tests' time.
	minio.DefaultRetryUnit = time.Millisecond
	m.Run()
}

// mockS3 is a bucket in memory, as strict about uploads as the strictest service. The end-to-end tests use a real server.
type mockS3 struct {
	mu       sync.Mutex
	objects  map[string][]byte
	parts    map[string][]byte
	requests []mockRequest
	// faults take the place of the usual answer to a stage.
	faults map[string]http.HandlerFunc
}

type mockRequest struct {
	stage string
	*http.Request
}

func newMock() *mockS3 {
	return &mockS3{objects: map[string][]byte{}, parts: map[string][]byte{}, faults: map[string]http.HandlerFunc{}}
}

// serve returns the URL of a server on loopback.
func serve(t *testing.T, handler http.Handler) string {
	server := httptest.NewServer(handler)
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server.URL
}

func openBucket(t *testing.T, location string, getenv func(string) string) *bucket {
	t.Helper()
	b, err := Open(location, getenv)
	check(t, err)
	return b.(*bucket)
}

const testPartSize = 100

func startMock(t *testing.T, settings string) (*mockS3, *bucket) {
	m := newMock()
	b := openBucket(t, "s3://key:hunter2@bucket/p?region=r&endpoint="+serve(t, m)+settings, env())
	b.partSize = testPartSize
	return m, b
}

// inMemory gives every request to a handler, whatever its host, so that nothing is dialled.
type inMemory struct{ http.Handler }

func (h inMemory) RoundTrip(r *http.Request) (*http.Response, error) {
	if r = r.Clone(r.Context()); r.Body == nil {
		r.Body = http.NoBody
	}
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w.Result(), nil
}

func openOffline(location string, getenv func(string) string, handler http.Handler) (*bucket, error) {
	u, err := url.Parse(location)
	if err != nil {
		return nil, err
	}
	settings, err := readS3Settings(u, getenv)
	if err != nil {
		return nil, err
	}
	settings.transport = inMemory{handler}
	return newBucket(settings)
}

func (m *mockS3) set(key, content string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.objects[key] = []byte(content)
}

func (m *mockS3) fail(stage string, fault http.HandlerFunc) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.faults[stage] = fault
}

// take returns the requests since the last take, and their stages.
func (m *mockS3) take() (stages string, requests []mockRequest) {
	m.mu.Lock()
	defer m.mu.Unlock()
	requests, m.requests = m.requests, nil
	for _, r := range requests {
		stages += " " + r.stage
	}
	return strings.TrimSpace(stages), requests
}

func stageOf(r *http.Request) string {
	q := r.URL.Query()
	switch {
	case q.Has("location"):
		return "region"
	case q.Has("list-type"):
		return "list"
	case q.Has("uploads"):
		return map[string]string{http.MethodGet: "tidy", http.MethodPost: "create"}[r.Method]
	case q.Has("uploadId"):
		return map[string]string{http.MethodPut: "part", http.MethodPost: "complete", http.MethodDelete: "abort"}[r.Method]
	case r.Method == http.MethodGet && r.Header.Get("Range") == fmt.Sprintf("bytes=%d-", startSize):
		return "rest"
	}
	return map[string]string{http.MethodGet: "open", http.MethodPut: "put", http.MethodDelete: "delete"}[r.Method]
}

func refuse(status int, code string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		fmt.Fprintf(w, "<Error><Code>%s</Code><Message>refused</Message></Error>", code)
	}
}

func (m *mockS3) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	stage := stageOf(r)
	body, _ := io.ReadAll(r.Body)
	m.mu.Lock()
	m.requests = append(m.requests, mockRequest{stage, r.Clone(r.Context())})
	if fault := m.faults[stage]; fault != nil {
		m.mu.Unlock()
		fault(w, r)
		return
	}
	defer m.mu.Unlock()
	key := strings.TrimPrefix(strings.TrimPrefix(r.URL.Path, "/bucket"), "/")
	content, exists := m.objects[key]
	switch stage {
	case "region":
		fmt.Fprint(w, "<LocationConstraint>eu-west-1</LocationConstraint>")
	case "list":
		m.list(w, r.URL.Query())
	case "tidy":
		fmt.Fprint(w, "<ListMultipartUploadsResult/>")
	case "create":
		fmt.Fprint(w, "<InitiateMultipartUploadResult><UploadId>1</UploadId></InitiateMultipartUploadResult>")
	case "put", "part":
		sum := md5.Sum(body)
		if r.ContentLength != int64(len(body)) || r.Header.Get("Content-Md5") != base64.StdEncoding.EncodeToString(sum[:]) ||
			r.Header.Get("X-Amz-Content-Sha256") != fmt.Sprintf("%x", sha256.Sum256(body)) || r.Header.Get("X-Amz-Trailer") != "" {
			refuse(http.StatusBadRequest, "BadDigest")(w, r)
		} else if w.Header().Set("ETag", fmt.Sprintf(`"%x"`, sum)); stage == "put" {
			m.objects[key] = body
		} else {
			m.parts[fmt.Sprintf("%s %x", r.URL.Query().Get("partNumber"), sum)] = body
		}
	case "complete":
		m.complete(w, r, key, body)
	case "abort", "delete":
		delete(m.objects, key)
		w.WriteHeader(http.StatusNoContent)
	case "open", "rest":
		if !exists {
			refuse(http.StatusNotFound, "NoSuchKey")(w, r)
		} else if len(content) == 0 && r.Header.Get("Range") != "" {
			refuse(http.StatusRequestedRangeNotSatisfiable, "InvalidRange")(w, r)
		} else {
			serveFile(w, r, string(content))
		}
	}
}

func serveFile(w http.ResponseWriter, r *http.Request, content string) {
	w.Header().Set("ETag", fmt.Sprintf(`"%x"`, md5.Sum([]byte(content))))
	http.ServeContent(w, r, "", time.Unix(1e9, 0), strings.NewReader(content))
}

// list gives one key a page.
func (m *mockS3) list(w io.Writer, q url.Values) {
	fmt.Fprint(w, xml.Header+"<ListBucketResult>")
	for _, key := range slices.Sorted(maps.Keys(m.objects)) {
		if strings.HasPrefix(key, q.Get("prefix")) && key > q.Get("continuation-token") {
			fmt.Fprintf(w, "<Contents><Key>%s</Key><Size>%d</Size></Contents><IsTruncated>true</IsTruncated>"+
				"<NextContinuationToken>%[1]s</NextContinuationToken>", key, len(m.objects[key]))
			break
		}
	}
	fmt.Fprint(w, "</ListBucketResult>")
}

func (m *mockS3) complete(w http.ResponseWriter, r *http.Request, key string, body []byte) {
	var request struct {
		Part []struct{ PartNumber, ETag string }
	}
	valid := xml.Unmarshal(body, &request) == nil
	var parts [][]byte
	for i, p := range request.Part {
		part := m.parts[p.PartNumber+" "+p.ETag]
		valid = valid && len(part) > 0 && (len(part) == testPartSize || i == len(request.Part)-1)
		parts = append(parts, part)
	}
	if !valid {
		refuse(http.StatusBadRequest, "InvalidPart")(w, r)
		return
	}
	m.objects[key] = bytes.Join(parts, nil)
	fmt.Fprint(w, "<CompleteMultipartUploadResult><Bucket>bucket</Bucket></CompleteMultipartUploadResult>")
}

// hang returns a handler that never answers, and a channel that is closed once it has a request.
func hang() (http.HandlerFunc, <-chan struct{}) {
	stuck := make(chan struct{})
	reached := sync.OnceFunc(func() { close(stuck) })
	return func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		reached()
		<-r.Context().Done()
	}, stuck
}

// halfOf sends the headers and half the body of what whole answers, and leaves the rest to then.
func halfOf(whole, then http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		full := httptest.NewRecorder()
		whole(full, r)
		maps.Copy(w.Header(), full.Header())
		w.WriteHeader(full.Code)
		_, _ = w.Write(full.Body.Bytes()[:full.Body.Len()/2])
		_ = http.NewResponseController(w).Flush()
		then(w, r)
	}
}
