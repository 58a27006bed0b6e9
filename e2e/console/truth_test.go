package console

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quoinkv/quoin/e2e/harness"
)

func (s *scene) findingsComeFirst() {
	s.t.Helper()
	s.until(`document.querySelector('.overview .card')?.querySelector('.finding')?.getBoundingClientRect().top < innerHeight / 2`)
}

func (s *scene) compact() {
	s.t.Helper()
	s.check(s.etcd.Compact(harness.Context(s.t), s.cluster.WaitAgreed()))
}

func TestClientConsoleWhenItsMemberFails(t *testing.T) {
	s := newScene(t, harness.Options{Size: 3, Flags: []string{"--backup-url=" + t.TempDir(), "--backup-ship-interval=1s"}})
	own, others := s.cluster.Members[0], s.cluster.Members[1:]
	s.etcd = others[0].Client()
	put := func(key, value string) {
		s.cluster.Leader()
		s.put(key, value)
	}
	s.sees(".tile", "Healthy")

	own.Pause()
	s.sees(".banner", "does not answer")
	s.sees(".stale .tile", "Unknown")
	s.misses("body", "Healthy")
	s.counts(".good", 0)
	s.until(`parseInt(document.querySelector('.banner .age').textContent) >= 6`)
	s.screenshot("frozen")
	own.Resume()
	s.sees(".tile", "Healthy")
	s.counts(".banner, .stale", 0)

	put("/app/a", "before")
	s.visit("/app/a")
	s.sees(".value", "before")
	feed := s.another()
	feed.open("#/keys?view=watch")
	feed.sees(".pane", "No change so far")
	put("/app/b", "first")
	feed.sees(".feed", "first")

	own.Kill()
	s.sees(".banner", "It has stopped")
	s.sees(".pane .staleness", "Stale")
	feed.sees(".pane .staleness", "Stale")
	s.counts(".banner a", 2)
	for _, m := range others {
		s.until(`[...document.querySelectorAll('.banner a')].some(a => a.href === %s && a.target === '_blank')`, m.ClientURL+"/ui/#/keys/%2Fapp%2Fa")
	}
	put("/app/a", "meanwhile")
	own.Start()
	s.sees(".value", "meanwhile")
	s.counts(".banner, .stale", 0)
	feed.sees(".feed", "meanwhile")
	feed.counts(".feed li", 2)
	feed.counts(".notice", 0)

	// The member must not be reached again until it has compacted what the watches have yet to see.
	feed.offline(true)
	own.Kill()
	put("/app/a", "lost")
	put("/app/a", "last")
	own.Start()
	s.compact()
	own.WaitReady()
	feed.offline(false)
	feed.sees(".notice", "Any changes in revisions 5 to 6 were missed")
	s.sees(".value", "last")

	for i := range 3 {
		var puts []clientv3.Op
		for j := range 100 {
			puts = append(puts, clientv3.OpPut(fmt.Sprintf("/burst/%d/%d", i, j), ""))
		}
		s.check(s.etcd.Txn(harness.Context(t)).Then(puts...).Commit())
	}
	feed.sees(".notice", "the last 200 of 302 changes")

	// One member down is no emergency, and comes first all the same.
	others[1].Kill()
	s.open("#/overview")
	s.sees("tr", "down")
	s.sees(".tile", "1 member did not answer, and may have more")
	s.sees("[data-title=Reaches]", "not "+others[1].Name)
	s.findingsComeFirst()
}

// strokes counts the separate stretches of the size chart's lines.
const strokes = `(canvas => {
	if (!canvas?.width) return 0;
	const {data, width} = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height);
	const inked = Array(width).fill(' ');
	for (let at = 0; at < data.length; at += 4) if (data[at + 3] > 200 && data[at] - data[at + 2] > 100) inked[at / 4 % width] = 'x';
	return inked.join('').match(/x+/g)?.length;
})(document.querySelectorAll('.chart canvas')[2])`

func TestClientConsolePutsAWarningFirst(t *testing.T) {
	s := newScene(t, harness.Options{Flags: []string{"--unsafe-no-fsync"}})
	s.sees(".tile", "Healthy")
	s.sees(".finding", "fsync")
	s.findingsComeFirst()
}

func TestClientConsoleChartsAnOutage(t *testing.T) {
	s := newScene(t, harness.Options{})
	s.until(strokes + " === 1")
	s.cluster.Members[0].Pause()
	s.until(`parseInt(document.querySelector('.banner .age')?.textContent) >= 12`)
	s.cluster.Members[0].Resume()
	s.until(strokes + " >= 2")
	s.sees(".caption", "No member has data from")

	s.open("#/keys")
	s.counts(".chart", 0)
	s.open("#/overview")
	s.until(strokes + " >= 2")
	s.another().until(strokes + " >= 2")
}

func TestClientConsoleInManyTabs(t *testing.T) {
	s := newScene(t, harness.Options{})
	s.put("/key", "old")
	tabs := []*browser{s.browser}
	for range 6 {
		tabs = append(tabs, s.another())
	}
	for _, tab := range tabs {
		tab.open("#/keys/%2Fkey")
		tab.sees(".value", "old")
	}
	s.click("button", "Edit")
	s.paste("new")
	s.save("/key", "new")
	for _, tab := range tabs {
		tab.sees(".value", "new")
	}
}

func TestClientConsoleTellsWhatBecameOfAWrite(t *testing.T) {
	s := newScene(t, harness.Options{Size: 3})
	own, others := s.cluster.Members[0], s.cluster.Members[1:]
	s.put("/key", "old")
	s.visit("/key")
	s.click("button", "Edit")
	s.paste("new")

	own.Pause()
	s.click("button", "Save")
	s.sees(".edit .notice", "Nothing was changed")
	own.Resume()
	s.counts(".banner, .stale", 0)
	own.WaitReady()
	s.holds("/key", "old")

	for _, m := range others {
		m.Pause()
	}
	s.click("button", "Save")
	s.sees(".edit .notice", "The outcome is unknown")
	s.click(".edit button", "Close")
	s.sees("dialog", "may be saved")
	s.click("dialog button", "Keep editing")
	for _, m := range others {
		m.Resume()
	}
	own.WaitReady()
	s.counts(".banner, .stale", 0)

	// Whatever became of it, saving again writes it once.
	s.save("/key", "new")
	s.sees(".facts div", "Version2")
}

func TestClientConsoleWithTLSAndJWT(t *testing.T) {
	t.Parallel()
	chromium := harness.Need(t, "chromium")
	secret := filepath.Join(t.TempDir(), "secret")
	harness.Check(t, os.WriteFile(secret, []byte(strings.Repeat("s", 32)), 0o600))
	cluster := harness.New(t, harness.Options{
		Size: 3, TLS: true, Flags: []string{"--bcrypt-cost=4", "--auth-token=jwt,sign-method=HS256,ttl=1h,priv-key=" + secret},
	})
	for _, m := range cluster.Members {
		m.RemoveFlags("client-cert-auth", "trusted-ca-file")
	}
	cluster.Start()
	ctx, admin := harness.Context(t), cluster.Client()
	s := &scene{&browser{t: t}, cluster, admin}
	for _, user := range []string{"root", "ada"} {
		s.check(admin.UserAdd(ctx, user, "pw"))
		s.check(admin.UserGrantRole(ctx, user, "root"))
	}
	leader := cluster.Leader()
	s.check(admin.AuthEnable(ctx))
	own, third := cluster.Except(leader)[0], cluster.Except(leader)[1]
	s.etcd = own.Client(harness.As("root", "pw"))
	pin := sha256.Sum256(own.Cert.Leaf.RawSubjectPublicKeyInfo)
	s.browser = openBrowser(t, chromium, own.ClientURL,
		chromedp.Flag("ignore-certificate-errors-spki-list", base64.StdEncoding.EncodeToString(pin[:])))

	s.put("/key", "one")
	s.login("ada", "pw")
	s.until(`sessionStorage.getItem('token')?.split('.').length === 3`)
	s.sees("tr", "leader")
	s.visit("/key")
	s.click("button", "Edit")
	s.paste("two")

	// The edit outlives the leader, and the login.
	leader.Kill()
	own.WaitReady()
	s.check(s.etcd.UserChangePassword(harness.Context(t), "ada", "new"))
	s.sees(".login .notice", "Your login has ended")
	s.misses("body .notice", "etcdserver")
	s.login("ada", "new")
	s.sees(".editor", "two")
	s.counts(".banner, .stale", 0)
	s.save("/key", "two")
	s.put("/key", "three")
	s.sees(".value", "three")
	s.click("button", "History")
	s.sees(".version:has(ins) .stamp", "by ada")
	s.sees(".stamp", time.Now().Format("2006-"))
	s.open("#/overview")
	s.sees("tr:has(.bad)", leader.Name)
	s.sees("tr", "leader")

	s.click("button", "Log out")
	s.sees("form", "Log in")
	third.Kill()
	s.login("ada", "wrong")
	s.sees(".login .notice", "password is wrong")
	s.login("ada", "new")
	s.sees(".notice", "lost its quorum")
	s.sees(".tile", "Not healthy")
	s.findingsComeFirst()
	s.screenshot("no-quorum")
	third.Start()
	s.sees("#user", "ada")
}
