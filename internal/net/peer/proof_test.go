package peer

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/quoinkv/quoin/internal/core/admission"
	"github.com/quoinkv/quoin/internal/net/peerhttp"
)

// knock sends a handshake as member 2 to member 1, and returns the status of the answer.
func knock(t *testing.T, to *node, path string, change func(*admission.Hello, http.Header)) int {
	t.Helper()
	header := http.Header{"Connection": {"Upgrade"}, "Upgrade": {protocol}, headerTo: {"1"}}
	hello := admission.Hello{ClusterID: testCluster, MemberID: 2, Incarnation: 14, MinLevel: 1, MaxLevel: 2}
	change(&hello, header)
	writeHello(header, hello)
	answer := to.ask(t, path, header)
	if answer.Code == http.StatusUnauthorized && answer.Header.Get(headerIncarnation) != "" {
		t.Error("a stranger was told the incarnation")
	}
	return answer.Code
}

// ask sends the node a request, and returns the head of the answer.
func (n *node) ask(t *testing.T, path string, header http.Header) *peerhttp.StatusError {
	t.Helper()
	e, err := peerhttp.ParseEndpoint(n.url)
	if err != nil {
		t.Fatal(err)
	}
	transport := n.dialer.Transport(t.Context(), e)
	defer transport.CloseIdleConnections()
	resp, err := transport.RoundTrip(&http.Request{URL: e.URL(path), Header: header})
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	return &peerhttp.StatusError{Code: resp.StatusCode, Header: resp.Header}
}

func serve(t *testing.T, handler http.Handler) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func TestAStrangerIsNoMember(t *testing.T) {
	a, b := startPair(t)
	a.admitsReleased.Store(true)
	a.Handle("secret", func(context.Context, uint64, []byte, io.Writer) error { return errors.New("it was called") })
	own := NewProver(ProverOptions{})
	ownURL := serve(t, own)
	for name, change := range map[string]func(*admission.Hello, http.Header){
		"with a member's ID":    func(*admission.Hello, http.Header) {},
		"with an unlisted ID":   func(h *admission.Hello, _ http.Header) { h.MemberID = 9 },
		"with a ticket made up": func(_ *admission.Hello, header http.Header) { header.Set(headerTicket, "guess") },
		"with one for another": func(_ *admission.Hello, header http.Header) {
			t.Cleanup(b.prover.claim(header, 2, 3))
			header.Set(headerTo, "1")
		},
		"with one that has ended": func(_ *admission.Hello, header http.Header) { b.prover.claim(header, 2, 1)() },
		"at a URL of its own": func(h *admission.Hello, header http.Header) {
			h.PeerURLs = []string{ownURL}
			t.Cleanup(own.claim(header, 2, 1))
		},
	} {
		for _, path := range []string{pathStream, pathSnapshot, pathCall + "secret"} {
			if code := knock(t, a, path, change); code != http.StatusUnauthorized {
				t.Errorf("%s, %s answers %d", name, path, code)
			}
		}
	}
}

func TestAServerThatAgreesToAnythingConfirmsNothing(t *testing.T) {
	a := startNode(t, 1)
	a.SetPeers(map[uint64][]string{2: {serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _ = r.Header.Write(w) }))}})
	if code := knock(t, a, pathStream, func(_ *admission.Hello, header http.Header) { header.Set(headerTicket, "guess") }); code != http.StatusUnauthorized {
		t.Errorf("got %d", code)
	}
}

func TestTheFirstReleaseIsAdmittedOnlyBelowTheLevel(t *testing.T) {
	a := startNode(t, 1)
	silent := listen(t, "tcp", "127.0.0.1:0") // it must not be waited for
	defer silent.Close()
	a.SetPeers(map[uint64][]string{2: {"http://" + silent.Addr().String(), serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "this path is for Quoin's members, which speak quoin-peer/1", http.StatusUpgradeRequired)
	}))}})
	for admits, want := range map[bool]int{true: http.StatusSwitchingProtocols, false: http.StatusUnauthorized} {
		a.admitsReleased.Store(admits)
		if code := knock(t, a, pathStream, func(*admission.Hello, http.Header) {}); code != want {
			t.Errorf("admits %t: got %d", admits, code)
		}
	}
}

func TestTheJoinTokenProvesAMemberAtAnyURL(t *testing.T) {
	a := startNode(t, 1, func(_ *node, o *Options) { o.Prover = NewProver(ProverOptions{Key: []byte("token")}) })
	for key, want := range map[string]int{"token": http.StatusSwitchingProtocols, "other": http.StatusUnauthorized, "": http.StatusUnauthorized} {
		own, called := NewProver(ProverOptions{Key: []byte(key)}), new(atomic.Bool)
		code := knock(t, a, pathStream, func(h *admission.Hello, header http.Header) {
			h.PeerURLs = []string{serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				called.Store(true)
				own.ServeHTTP(w, r)
			}))}
			writeHello(header, *h)
			t.Cleanup(own.claim(header, 2, 1))
		})
		if code != want || called.Load() != (key == "token") {
			t.Errorf("with the key %q: got %d, and called back: %t", key, code, called.Load())
		}
	}
}
