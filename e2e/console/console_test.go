package console

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quoinkv/quoin/e2e/harness"
)

var crowd = flag.Int("keys", 20000, "how many keys the tree pages through")

const (
	markup    = "<img src=x onerror=alert(1)>"
	configKey = "/app/config"
	// A double cannot hold the ID, so a page that parses and prints it shows another number.
	config = `{"id":9007199254740993,"image":"shop:1.4","replicas":%d,"regions":["eu-west","us-east"]}`
)

type scene struct {
	*browser
	cluster *harness.Cluster
	etcd    *clientv3.Client
}

func (s *scene) check(_ any, err error) {
	s.t.Helper()
	harness.Check(s.t, err)
}

func (s *scene) put(key, value string, options ...clientv3.OpOption) {
	s.t.Helper()
	s.check(s.etcd.Put(harness.Context(s.t), key, value, options...))
}

func (s *scene) holds(key, want string) {
	s.t.Helper()
	reply, err := s.etcd.Get(harness.Context(s.t), key)
	if s.check(reply, err); len(reply.Kvs) != 1 || string(reply.Kvs[0].Value) != want {
		s.t.Fatalf("%s is %.300s, want %.300q", key, fmt.Sprint(reply.Kvs), want)
	}
}

// newScene opens the console on the first member of a new cluster.
func newScene(t *testing.T, options harness.Options) *scene {
	t.Parallel()
	chromium := harness.Need(t, "chromium")
	options.Flags = append(options.Flags, "--bcrypt-cost=4")
	cluster := harness.Start(t, options)
	return &scene{openBrowser(t, chromium, cluster.Members[0].ClientURL), cluster, cluster.Client()}
}

// visit opens a key.
func (s *scene) visit(key string) {
	s.t.Helper()
	s.open("#/keys/" + url.PathEscape(key))
	s.sees(".title", key)
}

// save ends an edit, and expects the key to have that value.
func (s *scene) save(key, want string) {
	s.t.Helper()
	s.click("button", "Save")
	s.counts(".editor", 0)
	s.holds(key, want)
}

func TestClientConsole(t *testing.T) {
	s := newScene(t, harness.Options{Size: 3})
	s.seed()
	s.overview()
	s.tree()
	s.values()
	s.edits()
	s.liveWatch()
	s.leases()
	s.restrictedUser()
	s.logout()
	s.trouble()
}

func (s *scene) seed() {
	for first := 0; first < *crowd; first += 100 {
		var puts []clientv3.Op
		for i := first; i < first+100; i++ {
			puts = append(puts, clientv3.OpPut(fmt.Sprintf("/events/%07d", i), "seen"))
		}
		s.check(s.etcd.Txn(harness.Context(s.t)).Then(puts...).Commit())
	}
	s.put(configKey, fmt.Sprintf(config, 2))
	s.put(configKey, fmt.Sprintf(config, 5))
	s.put("/app/logo", "\x89PNG\r\n\x1a\n\x00\xff")
	s.put("/app/"+markup, "<script>alert(2)</script>")
	s.put("/app/\xff\x1b[2J", "odd")
	s.put("/secrets/database", "hunter2")
	s.put("/zones/eu/a", "up")
}

func (s *scene) overview() {
	s.sees(".tile", "Healthy")
	s.sees(".tile", "3 of 3 agree")
	s.counts(".table tbody tr", 3)
	s.sees(".finding", "does not back itself up")

	ctx, stop := context.WithCancel(s.t.Context())
	stopped := make(chan struct{})
	defer func() { stop(); <-stopped }()
	go func() {
		defer close(stopped)
		for ctx.Err() == nil {
			_, _ = s.etcd.Put(ctx, "/zones/eu/a", strings.Repeat("up", 100)) // the chart shows whether any got through
			for range rand.N(6) {
				_, _ = s.etcd.Get(ctx, configKey)
			}
		}
	}()
	for _, series := range []int{1, 2} {
		s.until(`parseFloat(document.querySelectorAll('.u-value')[%s]?.textContent) > 0`, series)
	}
	if *screenshots != "" {
		time.Sleep(2 * time.Minute) // to fill the charts
	}
	s.screenshot("overview")
}

func (s *scene) tree() {
	s.click("nav a", "Keys")
	s.sees(".folder", "zones/") // it lies beyond the crowd
	before := s.requestCount()
	s.click(".folder", "events/")
	s.counts("a.entry", 100)
	s.click(".more", "Show more")
	s.counts("a.entry", 200)
	if made := s.requestCount() - before; made > 4 {
		s.t.Errorf("two pages took %d requests", made)
	}

	s.press("/")
	s.until(`document.activeElement.type === 'search'`)
	s.fill("[type=search]", fmt.Sprintf("/events/%06d", *crowd/10-1))
	s.counts("a.entry", 10)
	s.fill("[type=search]", "")
	s.click(".folder[aria-expanded=true]", "events/")

	// By keyboard: up to app/, open it, and take its first key.
	s.press(kb.ArrowUp + kb.ArrowRight)
	s.sees("a.entry", markup)
	s.press(kb.ArrowDown + kb.Enter)
	s.sees(".title", "/app/"+markup)
	s.sees(".value", "<script>alert(2)</script>")
	s.counts("main img, main script", 0)
}

func (s *scene) values() {
	s.click("a.entry", `\xff\x1b[2J`)
	s.sees(".value", "odd")
	s.click("a.entry", "logo")
	s.sees(".value", "89 50 4e 47 0d 0a 1a 0a 00 ff")
	s.click("button", "Edit")
	s.focused(".editor .cm-content", "")
	s.press("01")
	s.save("/app/logo", "\x01\x89PNG\r\n\x1a\n\x00\xff")
	s.sees(".facts div", "Version2")

	s.click("a.entry", "config")
	s.sees(".value .cm-line", `  "id": 9007199254740993,`)
	s.screenshot("keys")
	s.click("button", "History")
	s.sees("del", `"replicas": 2`)
	s.sees("ins", `"replicas": 5`)
	s.click("header button", "theme")
	s.until(`getComputedStyle(document.body).colorScheme === 'dark'`)
	s.screenshot("history")

	// The version that was current at a compaction is still the base.
	reply, err := s.etcd.Get(harness.Context(s.t), configKey)
	s.check(reply, err)
	s.check(s.etcd.Compact(harness.Context(s.t), reply.Header.Revision))
	s.cluster.WaitAgreed()
	s.click("button", "Value")
	s.sees(".value", "replicas")
	s.click("button", "History")
	s.sees(".empty", "has been compacted")
	s.counts(".version", 1)
	s.click("button", "Value")
}

func (s *scene) edits() {
	s.click("button", "Edit")
	s.paste("mine")
	s.put(configKey, "theirs")
	s.click("button", "Save")
	s.sees(".conflict del", "theirs")
	s.holds(configKey, "theirs")
	s.screenshot("conflict")
	s.click("button", "Overwrite")
	s.sees(".value", "mine")
	s.holds(configKey, "mine")
	s.click("header button", "theme")

	s.click("button", "New key")
	s.fill("[name=key]", configKey)
	s.click("dialog button", "Create")
	s.sees("dialog .notice", "exists already")
	s.fill("[name=key]", "/app/new")
	s.paste("fresh")
	s.click("dialog button", "Create")
	s.sees(".value", "fresh")
	s.click(".pane button", "Delete")
	s.click("dialog button", "Delete")
	s.sees(".pane", "does not exist now")
	s.misses("a.entry", "new")
}

// watchFor opens the live watch, and writes a secret and then the key.
func (s *scene) watchFor(key, value string) {
	s.click("button", "Watch")
	s.sees(".pane", "No change so far")
	s.put("/secrets/database", "hunter3")
	s.put(key, value)
	s.sees(".feed li", value)
}

func (s *scene) liveWatch() {
	s.watchFor("/app/"+markup, markup)
	s.counts(".feed li", 2)
	s.counts("main img", 0)
	s.screenshot("watch")
}

func (s *scene) leases() {
	lease, err := s.etcd.Grant(harness.Context(s.t), int64(time.Hour.Seconds()))
	s.check(lease, err)
	s.put("/locks/"+markup, "held", clientv3.WithLease(lease.ID))
	s.click("nav a", "Leases")
	s.sees("td", fmt.Sprintf("%x", lease.ID))
	s.sees("td a", "/locks/"+markup)
	s.until("document.querySelector('progress').value > 3000")
	s.screenshot("leases")
}

func (s *scene) login(user, password string) {
	s.fill("[name=name]", user)
	s.fill("[name=password]", password+kb.Enter)
}

func (s *scene) restrictedUser() {
	ctx := harness.Context(s.t)
	s.check(s.etcd.RoleAdd(ctx, markup))
	s.check(s.etcd.RoleGrantPermission(ctx, markup, "/app/", "/app0", clientv3.PermissionType(clientv3.PermRead)))
	for user, role := range map[string]string{"root": "root", "reader": markup} {
		s.check(s.etcd.UserAdd(ctx, user, "pw"))
		s.check(s.etcd.UserGrantRole(ctx, user, role))
	}
	s.check(s.etcd.AuthEnable(ctx))
	s.etcd = s.cluster.Client(harness.As("root", "pw"))

	s.sees("form", "Log in") // the open page notices by itself
	s.login("reader", "wrong")
	s.sees(".notice", "password is wrong")
	s.screenshot("login")
	s.login("reader", "pw")
	s.sees("main", "Leases are listed only for")
	s.click("nav a", "Keys")
	s.click("a.entry", "config")
	s.sees(".value", "mine")
	for _, hidden := range []string{"secrets", "events", "Edit", "New key"} {
		s.misses("button", hidden)
	}
	s.watchFor(configKey, "yours")
	s.counts(".feed li", 1)
	s.visit("/secrets/database")
	s.sees(".pane", "no permission")
	s.misses("body", "hunter")
	s.click("nav a", "Users")
	s.sees("td", "keys that begin with /app/")
	s.misses("td", "root")

	s.check(s.etcd.UserChangePassword(harness.Context(s.t), "reader", "new"))
	s.cluster.Members[0].WaitReady()
	s.sees(".login .notice", "your password or your user was changed")
	s.login("root", "pw")
	s.sees("#user", "root")
	s.click("nav a", "Users")
	s.sees("td", "reader")
	s.sees("td", "every key")
	s.counts("main img", 0)
	s.screenshot("users")
}

func (s *scene) logout() {
	token := run(s.browser, chromedp.Evaluate[string]("sessionStorage.getItem('token')"))
	s.click("button", "Log out")
	s.sees("form", "Log in")
	for _, m := range s.cluster.Members {
		harness.Eventually(s.t, "the token has ended on "+m.Name, func(ctx context.Context) error {
			_, err := m.Stubs().KV.Range(harness.WithToken(ctx, token), &pb.RangeRequest{Key: []byte(configKey)})
			if !errors.Is(err, rpctypes.ErrGRPCInvalidAuthToken) {
				return fmt.Errorf("a read gets %w", err)
			}
			return nil
		})
	}
	s.put(configKey, "root's other login goes on")
	s.counts(".notice", 0)
	s.login("root", "pw")
	s.sees("#user", "root")
}

func (s *scene) trouble() {
	s.cluster.Members[1].Kill()
	s.cluster.Members[2].Kill()
	s.click("nav a", "Overview")
	s.sees(".banner", "has no leader")
	s.sees(".tile", "Not healthy")
	s.sees(".tile", "Only one answers")
	s.sees(".finding", "No leader can be reached")
	s.findingsComeFirst()
	s.screenshot("trouble")
	s.cluster.Members[0].Kill()
	s.sees(".banner", "cannot be reached")
}
