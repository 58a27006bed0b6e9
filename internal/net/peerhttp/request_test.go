package peerhttp

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"syscall"
	"testing"
)

func TestAnswersAreBoundedAndPrintable(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/moved":
			http.Redirect(w, r, "/long", http.StatusFound)
		case "/refused":
			http.Error(w, "no\x1b\nway"+strings.Repeat("!", 2*MaxTextBytes), http.StatusForbidden)
		default:
			_, _ = io.WriteString(w, r.URL.RawQuery)
		}
	}))
	defer server.Close()
	fetch := func(path string, maxBytes int64) (string, error) {
		body, _, err := NewDialer(nil).Fetch(t.Context(), Request{PeerURL: server.URL, Path: path, Query: "a=1"}, maxBytes)
		return string(body), err
	}
	if body, err := fetch("/long", 3); body != "a=1" || err != nil {
		t.Errorf("an answer at the limit gave %q, %v", body, err)
	}
	if _, err := fetch("/long", 2); err == nil {
		t.Error("an answer over the limit was taken")
	}
	for path, code := range map[string]int{"/moved": http.StatusFound, "/refused": http.StatusForbidden} {
		_, err := fetch(path, 3)
		if status, ok := errors.AsType[*StatusError](err); !ok || status.Code != code || len(status.Text) > MaxTextBytes || strings.ContainsAny(status.Text, "\x1b\n") {
			t.Errorf("%s gave %.80q", path, err)
		}
	}
}

func TestADialStartsAtTheGivenAddress(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { w.Header().Set("From", r.RemoteAddr) }))
	defer server.Close()
	_, header, err := NewDialer(nil).From(netip.MustParseAddr("127.0.0.2")).Fetch(t.Context(), Request{PeerURL: server.URL, Path: "/"}, 0)
	if errors.Is(err, syscall.EADDRNOTAVAIL) {
		t.Skip("this system has only one loopback address")
	} else if err != nil {
		t.Fatal(err)
	}
	if !strings.HasPrefix(header.Get("From"), "127.0.0.2:") {
		t.Errorf("it came from %s", header.Get("From"))
	}
}
