package console

import (
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
)

func get(t *testing.T, name string) *httptest.ResponseRecorder {
	t.Helper()
	reply := httptest.NewRecorder()
	Serve(reply, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/ui/"+name, nil))
	if reply.Code != http.StatusOK || reply.Header().Get("Content-Type") == "" {
		t.Fatalf("/ui/%s: status %d, with %v", name, reply.Code, reply.Header())
	}
	return reply
}

func TestEachPageHasItsOwnNonceForStylesAlone(t *testing.T) {
	seen := map[string]bool{}
	for range 2 {
		page := get(t, "")
		nonce := regexp.MustCompile(` nonce="(\w{20,})"`).FindStringSubmatch(page.Body.String())
		if nonce == nil || seen[nonce[1]] {
			t.Fatalf("no new nonce in %s", page.Body)
		}
		seen[nonce[1]] = true
		want := "default-src 'none'; script-src 'self'; style-src 'self' 'nonce-" + nonce[1] + "';"
		if got := page.Header().Get("Content-Security-Policy"); !strings.HasPrefix(got, want) || strings.Contains(got, "unsafe") {
			t.Errorf("the policy is %s", got)
		}
	}
}

func TestThePagesFilesAndLicensesAreServed(t *testing.T) {
	links := regexp.MustCompile(`(?:src|href)="([^"]+)"`).FindAllStringSubmatch(get(t, "").Body.String(), -1)
	if len(links) < 2 {
		t.Fatalf("the page loads only %v", links)
	}
	for _, link := range links {
		get(t, link[1])
	}
	licenses := get(t, "licenses.txt").Body.String()
	for _, library := range []string{"preact", "uplot", "@codemirror/view"} {
		if !strings.Contains(licenses, library+" ") {
			t.Errorf("the licence of %s is missing", library)
		}
	}
}
