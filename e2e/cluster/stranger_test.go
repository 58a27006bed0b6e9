package cluster

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/quoinkv/quoin/e2e/harness"
)

// identityOf returns a member's cluster ID, ID and incarnation, none of which is a secret.
func identityOf(t *testing.T, m *harness.Member) []string {
	text, err := os.ReadFile(filepath.Join(m.DataDir, "quoin", "IDENTITY"))
	harness.Check(t, err)
	var ids []string
	for _, match := range regexp.MustCompile(`(?m)^(?:cluster|member|incarnation) 0*([0-9a-f]+)$`).FindAllStringSubmatch(string(text), -1) {
		ids = append(ids, match[1])
	}
	return ids
}

func TestThePeerPortGivesNothingToAStranger(t *testing.T) {
	t.Parallel()
	harness.SkipOnEtcd(t)
	for name, options := range map[string]harness.Options{"in plaintext": {Size: 3}, "with a client's certificate": {Size: 3, TLS: true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, auditLog := harness.New(t, options), filepath.Join(t.TempDir(), "audit")
			source, other := c.Members[0], c.Members[1]
			source.SetFlag("audit-log", auditLog)
			c.Start()
			put(t, source, "key", "the secret value")
			own, theirs := identityOf(t, source), identityOf(t, other)
			client := &http.Client{Transport: &http.Transport{TLSClientConfig: c.ClientTLS(), DisableKeepAlives: true}}
			for _, path := range []string{"repair/state", "peer/stream", "peer/snapshot", "peer/call/inspect.facts"} {
				for _, as := range []string{theirs[1], "abc"} {
					req, err := http.NewRequestWithContext(harness.Context(t), http.MethodGet, source.PeerURL+"/quoin/"+path, nil)
					harness.Check(t, err)
					req.Header = http.Header{
						"Connection": {"Upgrade"}, "Upgrade": {"quoin-peer/1"}, "Quoin-Identity": {strings.Join(theirs, "-")},
						"Quoin-Cluster": {own[0]}, "Quoin-To": {own[1]}, "Quoin-Member": {as}, "Quoin-Incarnation": {theirs[2]},
						"Quoin-Min-Level": {"1"}, "Quoin-Max-Level": {"9"},
					}
					resp, err := client.Do(req)
					harness.Check(t, err)
					if resp.Body.Close(); resp.StatusCode != http.StatusUnauthorized {
						t.Errorf("%s as %s: status %d", path, as, resp.StatusCode)
					}
				}
			}

			// The member itself needs no more than it did.
			other.Stop()
			args := []string{"repair", "--data-dir=" + other.DataDir, "--from=" + source.PeerURL}
			for _, arg := range other.Args {
				if strings.HasPrefix(arg, "--peer-") {
					args = append(args, arg)
				}
			}
			harness.Quoin.Run(t, args...).OK(t)
			other.Start()
			wantValue(t, other, "key", "the secret value")
			source.Stop()
			lines, err := os.ReadFile(auditLog)
			harness.Check(t, err)
			for _, outcome := range []string{"refused", "ok"} {
				if want := fmt.Sprintf(`"action":"repair-sent","target":{"member":%q},"outcome":%q`, theirs[1], outcome); !bytes.Contains(lines, []byte(want)) {
					t.Errorf("the audit log lacks %s:\n%s", want, lines)
				}
			}
		})
	}
}

func TestAMemberThatWasAwayFollowsALeaderThatItNeverMet(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Size: 3, Flags: []string{"--strict-reconfig-check=false"}})
	away := c.Members[2]
	away.Stop()
	added := c.AddMember(true)
	added.Launch()
	c.Promote(added)
	if leader := c.Leader(); leader != added {
		_, err := leader.Client().MoveLeader(harness.Context(t), added.ID())
		harness.Check(t, err)
	}
	put(t, added, "key", "under the new leader")
	away.Start()
	wantValue(t, away, "key", "under the new leader")
}

func TestAClusterRunsBehindProxiesThatPassNoUpgrade(t *testing.T) {
	t.Parallel()
	harness.SkipOnEtcd(t)
	c := harness.New(t, harness.Options{Size: 3})
	for _, m := range c.Members {
		back, err := url.Parse(m.PeerURL)
		harness.Check(t, err)
		proxy := httputil.NewSingleHostReverseProxy(back)
		proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
		front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			r.Header.Del("Upgrade")
			r.Header.Del("Connection")
			body, _ := io.ReadAll(r.Body)
			r.Body = io.NopCloser(bytes.NewReader(body))
			proxy.ServeHTTP(w, r)
		}))
		t.Cleanup(front.Close)
		m.PeerURL = front.URL
		m.SetFlag("initial-advertise-peer-urls", front.URL)
	}
	for _, m := range c.Members {
		m.SetFlag("initial-cluster", c.InitialCluster())
	}
	c.Start()
	l := startLoad(t, c)
	leader := c.Leader()
	leader.WaitLog("established TCP streaming connection with remote peer")
	leader.Kill()
	l.progress()
	leader.Start()
	quoin(t, c, "status", leader).OK(t)
	l.verify()
}

func TestNoStrangerStopsAMemberThatHasAuthOn(t *testing.T) {
	t.Parallel()
	harness.SkipOnEtcd(t)
	m := harness.Start(t, harness.Options{Flags: []string{"--bcrypt-cost=4"}}).Members[0]
	m.Etcdctl("user", "add", "root:pw").OK(t)
	m.Etcdctl("auth", "enable").OK(t)
	own := identityOf(t, m)
	req, err := http.NewRequestWithContext(harness.Context(t), http.MethodGet, m.PeerURL+"/quoin/peer/stream", nil)
	harness.Check(t, err)
	// It says that it knows this member with another disk.
	req.Header = http.Header{
		"Quoin-Tunnel": {"quoin-peer/1"}, "Quoin-Cluster": {own[0]}, "Quoin-To": {own[1]}, "Quoin-Member": {"abc"}, "Quoin-Incarnation": {"1"},
		"Quoin-Min-Level": {"1"}, "Quoin-Max-Level": {"9"}, "Quoin-History": {"0"}, "Quoin-History-Start": {"0"}, "Quoin-History-Cause": {"0"},
		"Quoin-Seat": {"0"}, "Quoin-Expects": {"1"},
	}
	resp, err := http.DefaultClient.Do(req)
	harness.Check(t, err)
	if resp.Body.Close(); resp.StatusCode != http.StatusUnauthorized {
		t.Errorf("status %d", resp.StatusCode)
	}
	m.Etcdctl("--user=root:pw", "put", "still", "here").OK(t)
}

func TestUnderAuthOneAuthorityLetsOnlyAListedServerJoin(t *testing.T) {
	t.Parallel()
	c, _ := newJoining(t, harness.Options{TLS: true, Flags: []string{"--bcrypt-cost=4"}}, 1)
	first := c.Members[0]
	first.Start()
	first.Etcdctl("user", "add", "root:pw").OK(t)
	first.Etcdctl("auth", "enable").OK(t)
	joiner := c.NewMember()
	joinFlags{"join": first.PeerURL}.set(joiner)
	joiner.Launch()
	joiner.WaitLog("one authority signs both")

	first.Stop()
	first.SetFlag("join", peerURLs(first, joiner))
	first.Launch()
	first.WaitLog("a server has joined as a learner")
}

func TestMembersThatMovedUnannouncedRegainTheirQuorum(t *testing.T) {
	t.Parallel()
	harness.SkipOnEtcd(t)
	c := harness.Start(t, harness.Options{Size: 3})
	put(t, c.Members[0], "key", "before the move")
	c.Stop()
	for _, m := range c.Members[1:] {
		m.PeerURL = "http://" + harness.FreeAddress(t)
		m.SetFlag("listen-peer-urls", m.PeerURL)
		m.SetFlag("initial-advertise-peer-urls", m.PeerURL)
	}
	for _, m := range c.Members {
		m.Launch()
	}
	c.Members[1].WaitLog("lists this member at other peer URLs")
	c.Members[0].WaitLog("first restart each member with the new URLs in --initial-cluster")
	c.Kill()
	for _, m := range c.Members {
		m.SetFlag("initial-cluster", c.InitialCluster())
		m.Launch()
	}
	c.Members[0].WaitReady()
	for _, m := range c.Members[1:] {
		c.Members[0].Etcdctl("member", "update", identityOf(t, m)[1], "--peer-urls="+m.PeerURL).OK(t)
	}
	for _, m := range c.Members {
		m.WaitReady()
		wantValue(t, m, "key", "before the move")
	}
}
