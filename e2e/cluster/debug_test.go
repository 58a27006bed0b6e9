package cluster

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/quoinkv/quoin/e2e/harness"
)

func TestDebugReachesAMemberRestartedWithoutAQuorum(t *testing.T) {
	t.Parallel()
	harness.SkipOnEtcd(t)
	c := harness.Start(t, harness.Options{Size: 3, Flags: []string{"--bcrypt-cost=4"}})
	for _, args := range []string{"user add root:secret", "user add app:secret", "user grant-role root root", "auth enable"} {
		c.Etcdctl(strings.Fields(args)...).OK(t)
	}
	lone := c.Members[0]
	lone.Etcdctl("--user=root:secret", "get", "applied").OK(t)
	c.Stop()
	lone.Launch()

	// A short --dial-timeout, because that is how long the command waits for the member to become ready.
	want := func(args string, code int, text string) {
		t.Helper()
		harness.Eventually(t, args, func(context.Context) error {
			r := harness.Quoin.Run(t, append(strings.Fields("debug --json --dial-timeout=1s "+args), c.ConnectionFlags(lone)...)...)
			if r.Code != code || !strings.Contains(r.Stdout+r.Stderr, text) {
				return errors.New(r.String())
			}
			return nil
		})
	}
	want("bundle --user root:secret", 0, "/goroutines.txt")
	want("log-level debug --member m1 --user root:secret", 0, `"level":"debug"`)
	want("bundle --user app:secret", 1, "needs the root role")
	want("bundle --user root:wrong", 1, "authentication failed")
}
