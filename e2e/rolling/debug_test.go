package rolling

import (
	"context"
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/quoinkv/quoin/e2e/harness"
)

func TestClientDebugNamesTheMembersThatRunEtcd(t *testing.T) { eachVersion(t, debugNamesEtcd) }

func debugNamesEtcd(t *testing.T, version string) {
	c := start(t, version, harness.Options{})
	c.over(c.Members[2])
	debug := func(args ...string) harness.Result {
		return harness.Quoin.Run(t, append(append([]string{"debug", "--dial-timeout=30s", "--command-timeout=30s"}, args...), c.ConnectionFlags()...)...)
	}
	harness.Eventually(t, "the links to etcd", func(context.Context) error {
		r := debug("log-level", "debug", "--json")
		if r.Code != 1 || strings.Count(r.Stdout, "it runs etcd") != 2 || !strings.Contains(r.Stdout, `"name":"m3","level":"debug"`) {
			return errors.New(r.String())
		}
		return nil
	})
	out := debug("bundle", filepath.Join(t.TempDir(), "b.tar.gz"), "--json").OK(t)
	if strings.Count(out, "it runs etcd, which") != 2 || strings.Count(out, "/goroutines.txt") != 1 || !strings.Contains(out, `"status.json","facts.json"`) {
		t.Error(out)
	}
}
