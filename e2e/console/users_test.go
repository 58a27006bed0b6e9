package console

import (
	"fmt"
	"slices"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/quoinkv/quoin/e2e/harness"
)

func (s *scene) hasPermissions(role string, want ...string) {
	s.t.Helper()
	reply, err := s.etcd.RoleGet(harness.Context(s.t), role)
	harness.Check(s.t, err)
	var got []string
	for _, p := range reply.Perm {
		got = append(got, fmt.Sprintf("%s %s %s", p.PermType, p.Key, p.RangeEnd))
	}
	if !slices.Equal(got, want) {
		s.t.Fatalf("%s has %q, want %q", role, got, want)
	}
}

func TestClientConsoleManagesUsers(t *testing.T) {
	s := newScene(t, harness.Options{})
	s.open("#/users")
	s.sees(".notice", "Auth is off")
	s.turnAuthOn()
	s.login("root", "pw")

	s.tabTo("button", "Add a user")
	s.press(kb.Enter)
	s.focused("[name=name]", "")
	s.press("ann " + kb.Tab + kb.Tab + "one" + kb.Tab + "other" + kb.Enter)
	s.sees("dialog .notice", "passwords differ")
	s.fill("[name=again]", "one"+kb.Enter)
	s.sees(".notice", "Added the user ann.")
	s.focused("button", "Add a user")

	s.click("button", "Add a role")
	s.fill("[name=name]", "team"+kb.Enter)
	s.sees("dialog .notice", "already exists")
	s.fill("[name=name]", markup)
	s.confirm("Add")
	grant := func(right, scope, start string) {
		s.labelled("Grant a permission: " + markup)
		s.click("[aria-label=Right] button", right)
		s.click("[aria-label=Keys] button", scope)
		s.fill("[name=start]", start)
	}
	grant("read and write", "Prefix", `/bin/\xfe`)
	s.looks("grant")
	s.confirm("Grant")
	grant("read", "Key", "/app/é")
	s.confirm("Grant")
	grant("write", "Range", "m")
	s.fill("[name=end]", "a"+kb.Enter)
	s.sees("dialog .notice", "range is empty")
	s.fill("[name=end]", "p")
	s.confirm("Grant")
	s.hasPermissions(markup, "READ /app/é ", "READWRITE /bin/\xfe /bin/\xff", "WRITE m p")

	s.labelled("Grant a role: ann")
	s.focused("select", "")
	s.press("<")
	s.confirm("Grant")
	s.check(s.cluster.Client(harness.As("ann", "one")).Put(harness.Context(t), "/bin/\xfe1", ""))

	s.fill("[name=key]", "/app/é"+kb.Enter)
	s.sees("[aria-label=Access] tr", "annyes, by "+markup+"no")
	s.sees("[aria-label=Access] tr", "devyes, by teamyes, by team")
	s.sees("[aria-label=Roles]", "from m to just before p")
	s.looks("users")
	s.labelled("Revoke: read from " + markup)
	s.confirm("Revoke")
	s.hasPermissions(markup, "READWRITE /bin/\xfe /bin/\xff", "WRITE m p")
	s.labelled("Revoke: team from dev")
	s.confirm("Revoke")
	s.counts("[aria-label=Access] tbody tr", 1)

	s.labelled("Set the password: ann")
	s.fill("[name=new-password]", " two"+kb.Tab+" two")
	s.confirm("Set")
	s.check(s.etcd.Authenticate(harness.Context(t), "ann", " two"))

	s.click("button", "Add a user")
	s.click("[name=no-password]", "")
	s.fill("[name=name]", "robot")
	s.confirm("Add")
	s.labelled("Set the password: robot")
	s.fill("[name=new-password]", "pw"+kb.Tab+"pw"+kb.Enter)
	s.sees("dialog .notice", "cannot be given one")
	s.dismiss()

	s.sees("button[aria-label='Set the password: root']", "")
	s.counts("[aria-label='Delete: root'], [aria-label='Revoke: root from root']", 0)
	for _, name := range []string{"ann", markup} {
		s.labelled("Delete: " + name)
		s.confirm("Delete")
		s.misses("td:first-child", name)
		s.focused("main *", "")
	}

	for i := range 30 {
		s.check(s.etcd.RoleAdd(harness.Context(t), fmt.Sprint("role-", i)))
	}
	s.sees(".pager", "1 to 20 of 32")
	s.fill("input.filter", "TEAM")
	s.sees("[aria-label=Roles] tr:only-child", "/shared/")
}
