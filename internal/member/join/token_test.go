package join

import (
	"crypto/tls"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"strings"
	"testing"
	"time"

	"github.com/quoinkv/quoin/internal/net/peerhttp"
	"github.com/quoinkv/quoin/internal/net/tlsconf/tlstest"
)

func probeFrom(url string) request {
	return request{Step: stepProbe, From: server{PeerURLs: []string{url}, Incarnation: 1}}
}

func TestWhoMayJoinByToken(t *testing.T) {
	t.Parallel()
	host, closed, joiner := newSite(t, "host").joining(1), newSite(t, "closed"), newSite(t, "joiner")
	host.open()
	closed.open()
	meet := func(token string, to *site) error {
		joiner.opts.Config.JoinTokenFile = tokenFile(t, token)
		_, err := joiner.open().meet(t.Context(), contact{url: to.url}, probeFrom(joiner.url))
		return err
	}
	check(t, meet("\ufeff "+testToken+"\r\n", host))
	wantError(t, meet("another", host), "is not the one in its --join-token-file")
	host.awaitLog("refused a join")
	joiner.awaitLog("short enough to guess")
	wantError(t, meet(testToken, closed), "having neither --join-token-file nor --peer-trusted-ca-file")

	joiner.joining(0, host).opts.Config.JoinTokenFile = ""
	_, err := joiner.form()
	wantError(t, err, "--join needs --join-token-file or --peer-trusted-ca-file")
	joiner.opts.Config.JoinTokenFile = tokenFile(t, " \n")
	_, err = New(joiner.opts)
	wantError(t, err, "is empty")
}

func TestTheProofHidesTheTokenAndFitsOneRequest(t *testing.T) {
	t.Parallel()
	host, other, joiner := newSite(t, "host").joining(1).open(), newSite(t, "other").joining(1).open(), newSite(t, "joiner").joining(0).open()
	var (
		traffic logBuffer
		posted  = make(chan http.Header, 1)
	)
	tap := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		dump, _ := httputil.DumpRequest(r, true)
		_, _ = traffic.Write(dump)
		if host.ServeHTTP(w, r); r.Method == http.MethodPost {
			posted <- r.Header
		}
	}))
	defer tap.Close()
	probe := probeFrom("http://joiner:1")
	_, err := joiner.meet(t.Context(), contact{url: tap.URL}, probe)
	if check(t, err); strings.Contains(traffic.String(), testToken) {
		t.Errorf("the token travelled in plaintext:\n%s", &traffic)
	}

	header := <-posted
	post := func(to *Service, header http.Header, req request) int {
		body, _ := json.Marshal(req)
		r, w := httptest.NewRequest(http.MethodPost, pathMeet, strings.NewReader(string(body))), httptest.NewRecorder()
		r.Header = header
		to.ServeHTTP(w, r)
		return w.Code
	}
	enter := probe
	enter.Step = stepEnter
	for name, c := range map[string]struct{ got, want int }{
		"the same request":  {post(host, header, probe), http.StatusOK},
		"another request":   {post(host, header, enter), http.StatusForbidden},
		"to another server": {post(other, header, probe), http.StatusForbidden},
		"with no proof":     {post(host, http.Header{}, probe), http.StatusForbidden},
	} {
		if c.got != c.want {
			t.Errorf("%s got %d, want %d", name, c.got, c.want)
		}
	}
	if host.token.issued(header.Get(headerChallenge), time.Now().Add(challengeLife)) {
		t.Error("the challenge does not expire")
	}
}

func TestAReplyWithoutProofIsNotBelieved(t *testing.T) {
	t.Parallel()
	stranger := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "{}") }))
	defer stranger.Close()
	_, err := newSite(t, "joiner").joining(0).open().meet(t.Context(), contact{url: stranger.URL}, probeFrom("http://joiner:1"))
	wantError(t, err, "does not prove that it has the join token")
}

func TestWhoMayJoinByCertificate(t *testing.T) {
	t.Parallel()
	ca := tlstest.NewCA(t)
	dialing := ca.ClientConfig(ca.Issue("peer", "127.0.0.1"))
	for name, c := range map[string]struct {
		auth    tls.ClientAuthType
		caFile  string
		refusal string
	}{
		"verified":   {auth: tls.RequireAndVerifyClientCert, caFile: "ca.pem"},
		"unverified": {auth: tls.RequireAnyClientCert, refusal: "it refuses joins"},
		"not shown":  {auth: tls.NoClientCert, caFile: "ca.pem", refusal: "was shown no peer certificate"},
	} {
		t.Run(name, func(t *testing.T) {
			host := newSecureSite(t, "host", &tls.Config{Certificates: dialing.Certificates, ClientCAs: dialing.RootCAs, ClientAuth: c.auth})
			host.opts.Config.PeerTLS.TrustedCAFile = c.caFile
			host.open()
			joiner := newSite(t, "joiner")
			joiner.opts.Config.PeerTLS.TrustedCAFile, joiner.opts.Dialer = "ca.pem", peerhttp.NewDialer(func() *tls.Config { return dialing })
			if _, err := joiner.open().meet(t.Context(), contact{url: host.url}, probeFrom(joiner.url)); c.refusal == "" {
				check(t, err)
			} else {
				wantError(t, err, c.refusal)
			}
		})
	}
}

// FuzzRequests holds that no request which passes validation can bring an acceptor to a reply that does not.
func FuzzRequests(f *testing.F) {
	self := server{PeerURLs: []string{"http://a:1"}, Incarnation: 1, Expect: 1}
	for _, s := range []step{stepProbe, stepPrepare, stepAccept, stepAnnounce, stepEnter} {
		seed, _ := json.Marshal(request{From: self, Step: s, Ballot: ballot{1, 1}, Founders: []server{self}})
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var req request
		if json.Unmarshal(data, &req) != nil || req.validate() != nil {
			return
		}
		_, r := acceptor{self: self}.answer(req)
		body, err := json.Marshal(r)
		check(t, err)
		r, err = decodeReply(body)
		check(t, err)
		newAttempt(self, []slot{{[]contact{{}}, 1}}).advance([]answer{{reply: r}})
	})
}
