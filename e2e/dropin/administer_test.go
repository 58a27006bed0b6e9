package dropin

import (
	"context"
	"errors"
	"regexp"
	"strings"
	"testing"

	"github.com/quoinkv/quoin/e2e/harness"
)

// The commands that replace etcdctl's do the same on both servers, and etcdctl sees what they did.
func TestAdministeringWithoutEtcdctl(t *testing.T) {
	t.Parallel()
	for _, server := range []harness.Program{harness.Quoin, harness.Etcd} {
		t.Run(string(server), func(t *testing.T) {
			t.Parallel()
			c := harness.Start(t, harness.Options{Server: server})
			first := c.Members[0]
			through, etcdctl := first, shell{t, c}
			quoin := func(code int, line, pattern string) string {
				t.Helper()
				args := append(strings.Fields(line), "--endpoints="+through.ClientURL, "--dial-timeout=1m", "--command-timeout=1m")
				result := harness.Quoin.Run(t, args...)
				match := regexp.MustCompile(pattern).FindStringSubmatch(result.Stdout + result.Stderr)
				if result.Code != code || match == nil {
					t.Fatalf("want %d and %q: %s", code, pattern, result)
				}
				return match[len(match)-1]
			}

			lease := quoin(0, "lease grant 1h", `Lease (\w+)`)
			etcdctl.ok("put /app/a 1 --lease "+lease, "OK")
			quoin(0, "lease list", lease)
			quoin(0, "lease keep-alive --once "+lease, "3600s")
			quoin(0, "lease revoke --yes "+lease, "deletes 1 key: /app/a")
			quoin(4, "lease timetolive "+lease, "no lease")
			quoin(0, "compaction 2 --physical --yes", "Revisions 1 to 1 ")
			quoin(0, "compact current --yes", "Revisions 2 to 2 ")
			quoin(0, "compact current", "nothing to discard")
			quoin(0, "alarm disarm", "No alarm")

			second := c.NewMember()
			settings := quoin(0, "member add "+second.Name+" --learner --peer-urls="+second.PeerURL, `(?s).*`)
			for _, setting := range regexp.MustCompile(`(?m)^ETCD_(\w+)="(.*)"$`).FindAllStringSubmatch(settings, -1) {
				second.SetFlag(strings.ToLower(strings.ReplaceAll(setting[1], "_", "-")), setting[2])
			}
			second.Start()
			harness.Eventually(t, "the learner's name to be known", func(context.Context) error {
				if list := harness.Quoin.Run(t, "member", "list", "--endpoints="+first.ClientURL); list.Code != 0 || strings.Contains(list.Stdout, "not started") {
					return errors.New(list.String())
				}
				return nil
			})
			quoin(0, "member promote --yes "+second.Name, "2 voters")
			quoin(0, "move-leader "+second.Name, "Moved leadership")
			if c.Leader() != second {
				t.Error("the new member does not lead")
			}
			quoin(0, "member move-leader "+first.Name, "Moved leadership") // through a follower
			through = second
			c.Leader()
			quoin(0, "member remove --yes "+first.Name, "1 voter,")
			c.Members = c.Except(first)
			quoin(0, "member update --peer-urls="+second.PeerURL+",http://127.0.0.1:1 "+second.Name, "Moved member")
			etcdctl.ok("member list", `\A[^\n]*http://127.0.0.1:1,[^\n]*\n\z`)

			quoin(0, "user add root:r", "Added")
			quoin(0, "user add alice:old", "Added")
			quoin(0, "user add node --no-password", "Added")
			quoin(0, "role add app", "Added")
			quoin(0, "role grant-permission app readwrite /app/ --prefix", "Granted")
			quoin(0, "user grant-role alice app", "Granted")
			quoin(0, "auth enable", "Enabled")
			quoin(0, "user passwd alice --new-user-password new --user root:r", "Set the password")
			quoin(1, "user passwd node --new-user-password new --user root:r", "no-password")
			etcdctl.ok("put /app/b 1 --user alice:new", "OK")
			quoin(0, "user get root --user root:r", "readwrite +every key")
			quoin(0, "role revoke-permission app /app/ --prefix --user root:r", "Revoked")
			quoin(1, "put /app/b 2 --user alice:new", "permission denied")
			quoin(0, "role delete app --yes --user root:r", "lose the role: alice")
			quoin(0, "user delete alice --yes --user root:r", "Deleted")
			quoin(1, "user delete root --yes --user root:r", "while auth is on")
			quoin(0, "auth disable --yes --user root:r", "Disabled")
			etcdctl.ok("user list", `\Anode\nroot\n\z`)
		})
	}
}
