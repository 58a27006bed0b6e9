package console

import (
	"fmt"
	"sync"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quoinkv/quoin/e2e/harness"
)

// leased grants a lease with these keys, and returns its ID as etcdctl prints it.
func (s *scene) leased(id int64, keys ...string) string {
	s.t.Helper()
	s.check(pb.NewLeaseClient(s.etcd.ActiveConnection()).LeaseGrant(harness.Context(s.t), &pb.LeaseGrantRequest{ID: id, TTL: 3000}))
	for _, key := range keys {
		s.put(key, "held", clientv3.WithLease(clientv3.LeaseID(id)))
	}
	return fmt.Sprintf("%016x", id)
}

func (s *scene) findLease(text string) {
	s.t.Helper()
	s.fill("[name=lease]", text+kb.Enter)
}

func TestClientConsoleLeases(t *testing.T) {
	const id = 0x00a0_0000_0000_0001 // a double cannot hold it
	s := newScene(t, harness.Options{})
	hex := s.leased(id, "/locks/\xff", "/locks/"+markup)
	s.leased(0x10, "/locks/sixteen")
	s.leased(10)
	s.put("/plain", "")
	var granting sync.WaitGroup
	for range 50 {
		granting.Go(func() {
			for range 100 {
				if _, err := s.etcd.Grant(harness.Context(t), 3000); err != nil {
					t.Error(err)
				}
			}
		})
	}
	granting.Wait()

	s.open("#/leases")
	s.sees("h2", "5,003 leases")
	s.counts("tbody tr", 20)
	s.tabTo("tbody a", "0000000000000010")
	const countdown = "document.activeElement.closest('tr').querySelector('.countdown').textContent"
	for range 2 {
		s.until(countdown+" !== %s", run(s.browser, chromedp.Evaluate[string](countdown)))
	}
	s.looks("leases")
	s.click("button", "Next")
	s.sees(".pager", "21 to 40 of 5,003")
	s.counts(".countdown", 20)
	s.focused("button", "Next")

	for _, typed := range []string{hex, " 0xA0000000000001 ", fmt.Sprint(id), `/locks/\xff`} {
		s.click("nav a", "Leases")
		s.misses(".title", hex)
		s.findLease(typed)
		s.sees(".title", hex)
	}
	s.findLease("10")
	s.sees("output", "0000000000000010000000000000000a")
	s.findLease("/plain")
	s.sees(".notice", "This key has no lease")
	s.findLease("abc")
	s.sees(".notice", "no lease with this ID")

	s.click("a.key", markup)
	s.click(".facts a", hex)
	s.sees("a.key", `/locks/\xff`)
	s.looks("lease")
	s.click("button", "Revoke")
	s.leaveWhileItReads("Revoke")
	s.open("#/leases/" + hex)
	s.tabTo("button", "Revoke")
	s.press(kb.Enter)
	s.sees("dialog", "deletes 2 keys")
	s.put("/locks/late", "", clientv3.WithLease(id))
	s.submit("Revoke")
	s.sees("dialog", "deletes 3 keys")
	s.hasKeys("/locks/", 4)
	s.confirm("Revoke")
	s.sees(".notice", "Revoked, with its 3 keys")
	s.hasKeys("/locks/", 1)

	s.open("#/leases/10")
	s.sees("a.key", "/locks/sixteen")
	s.cluster.Kill()
	s.sees(".staleness", "Stale")
}
