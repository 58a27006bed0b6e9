package console

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/chromedp/chromedp"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quoinkv/quoin/e2e/harness"
)

// looks expects the page to fit a phone, and takes its picture in both sizes and both themes.
func (b *browser) looks(name string) {
	b.t.Helper()
	b.fits()
	b.screenshot(name)
	run(b, chromedp.EmulateViewport(360, 900))
	b.until(`document.documentElement.dataset.theme = 'dark'`)
	b.fits()
	b.screenshot(name + "-narrow")
	b.until(`document.documentElement.dataset.theme = 'light'`)
	run(b, chromedp.EmulateViewport(1280, 800))
}

// labelled presses the button that a screen reader calls so.
func (b *browser) labelled(label string) {
	b.t.Helper()
	b.click("button[aria-label="+strconv.Quote(label)+"]", "")
}

// submit presses a dialog's main button.
func (b *browser) submit(label string) {
	b.t.Helper()
	b.click("dialog [type=submit][aria-disabled=false]", label)
}

// confirm is submit for a dialog that then closes, and must leave the focus on the page.
func (b *browser) confirm(label string) {
	b.t.Helper()
	b.submit(label)
	b.counts("dialog", 0)
	b.focused("main, main *", "")
}

func (b *browser) dismiss() {
	b.t.Helper()
	b.click("dialog .row.end [type=button][aria-disabled=false]", "")
	b.counts("dialog", 0)
}

// fillPrefix writes n keys, a hundred in each revision.
func (s *scene) fillPrefix(prefix string, n int) {
	s.t.Helper()
	for first := 0; first < n; first += 100 {
		var puts []clientv3.Op
		for i := first; i < min(n, first+100); i++ {
			puts = append(puts, clientv3.OpPut(fmt.Sprintf("%s%07d", prefix, i), "seen"))
		}
		s.check(s.etcd.Txn(harness.Context(s.t)).Then(puts...).Commit())
	}
}

func (s *scene) keysUnder(prefix string) *clientv3.GetResponse {
	s.t.Helper()
	reply, err := s.etcd.Get(harness.Context(s.t), prefix, clientv3.WithPrefix(), clientv3.WithCountOnly())
	harness.Check(s.t, err)
	return reply
}

func (s *scene) hasKeys(prefix string, want int) {
	s.t.Helper()
	if got := s.keysUnder(prefix).Count; got != int64(want) {
		s.t.Fatalf("%q has %d keys, want %d", prefix, got, want)
	}
}

func (s *scene) revision() int64 { return s.keysUnder("none").Header.Revision }

func (s *scene) deletePrefix(prefix string) {
	s.t.Helper()
	s.check(s.etcd.Delete(harness.Context(s.t), prefix, clientv3.WithPrefix()))
}

func (s *scene) quoin(args ...string) string {
	s.t.Helper()
	return s.cluster.RunQuoin(args).OK(s.t)
}

// turnAuthOn makes root, and dev, who may change /app/ and read /shared/.
func (s *scene) turnAuthOn() {
	ctx := harness.Context(s.t)
	s.check(s.etcd.RoleAdd(ctx, "team"))
	s.check(s.etcd.RoleGrantPermission(ctx, "team", "/app/", "/app0", clientv3.PermissionType(clientv3.PermReadWrite)))
	s.check(s.etcd.RoleGrantPermission(ctx, "team", "/shared/", "/shared0", clientv3.PermissionType(clientv3.PermRead)))
	for user, role := range map[string]string{"root": "root", "dev": "team"} {
		s.check(s.etcd.UserAdd(ctx, user, "pw"))
		s.check(s.etcd.UserGrantRole(ctx, user, role))
	}
	s.check(s.etcd.AuthEnable(ctx))
	s.etcd = s.cluster.Client(harness.As("root", "pw"))
	s.sees("form", "Log in")
}

func TestClientConsoleActsAsFarAsTheUserMay(t *testing.T) {
	s := newScene(t, harness.Options{})
	s.put("/shared/motd", "hello")
	own, foreign := s.leased(0x10, "/app/lock"), s.leased(0x20, "/private/lock")
	s.quoin("quota", "set", "/app/", "--keys=100")
	s.quoin("quota", "set", "/private/", "--keys=100")
	s.turnAuthOn()
	s.put("/app/colour", "green")
	s.login("dev", "pw")

	s.click("nav a", "Timeline")
	s.sees(".card", "may not read every key")
	s.looks("timeline-restricted")
	s.click(".card a", "/shared/")
	s.click("button.change", "/shared/motd")
	s.sees("dialog .diff", "hello")
	s.misses("button", "Restore")
	s.dismiss()
	s.sees("button", "Export")
	for _, action := range []string{"Undo", "Import", "Delete"} {
		s.misses("button", action)
	}
	s.open("#/timeline?prefix=/app/")
	s.sees("tr", "root")
	s.click("button", "Undo…")
	s.fill("[name=to]", fmt.Sprint(s.revision()-1))
	s.submit("Show the plan")
	s.confirm("Change 1 key")
	s.hasKeys("/app/colour", 0)
	s.sees("tbody tr:first-child", "dev")

	s.click("nav a", "Leases")
	s.sees(".card", "Find yours")
	s.findLease("/private/lock")
	s.sees(".notice", "may not read such a key")
	s.findLease(foreign)
	s.sees(".card", "keys that your user may not read")
	s.misses("button", "Revoke")
	s.findLease("/app/lock")
	s.sees(".title", own)
	s.click("button", "Revoke")
	s.confirm("Revoke")
	s.hasKeys("/app/lock", 0)

	s.open("#/users?key=/app/colour")
	s.sees("[aria-label='Your roles']", "read and write the keys that begin with /app/")
	s.sees(".notice", "Only root")
	s.counts(".page button", 0)

	s.click("nav a", "Usage")
	s.sees("tr", "/app/")
	s.misses("tr", "/private/")
	s.counts(".page button", 0)

	s.click("nav a", "Backups")
	s.sees(".notice", "Only root is shown")
	s.sees(".tile", "Unknown")
	s.click("nav a", "Upgrade")
	s.sees(".tile", "1 of 1 answer")
}
