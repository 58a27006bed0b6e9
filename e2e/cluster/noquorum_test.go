package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/quoinkv/quoin/e2e/harness"
	"github.com/quoinkv/quoin/internal/net/tlsconf/tlstest"
)

func TestAMemberRestartedWithNoQuorumAnswersItsOperator(t *testing.T) {
	t.Parallel()
	harness.SkipOnEtcd(t)
	c := harness.New(t, harness.Options{Size: 3, TLS: true, Flags: []string{"--bcrypt-cost=4", "--backup-url=" + t.TempDir()}})
	a, probes := c.Members[0], "http://"+harness.FreeAddress(t)
	a.SetFlag("listen-metrics-urls", probes)
	c.Start()
	a.Etcdctl("user", "add", "root:pw").OK(t)
	a.Etcdctl("auth", "enable").OK(t)
	a.Etcdctl("--user=root:pw", "put", "k", "v").OK(t)
	rootCert := c.CA.Issue("root")
	byPassword, byCertificate := []string{"--user=root:pw"}, []string{"--cert=" + rootCert.CertFile, "--key=" + rootCert.KeyFile}
	run := func(login []string, members []*harness.Member, args ...string) harness.Result {
		return harness.Quoin.Run(t, slices.Concat(args, c.ConnectionFlags(members...), login)...)
	}
	await := func(text string, login []string, args ...string) {
		t.Helper()
		harness.Eventually(t, text, func(context.Context) error {
			if result := run(login, c.Members[:1], args...); !strings.Contains(result.Stdout, text) {
				return fmt.Errorf("%v", result)
			}
			return nil
		})
	}
	await("up to revision 2", byPassword, "status")

	c.Members[1].Kill()
	c.Members[2].Kill()
	await("[no-leader]", byPassword, "doctor")
	a.Kill()
	a.Launch()
	for _, login := range [][]string{byPassword, byCertificate} {
		await("[no-leader]", login, "doctor")
		await("up to revision 2", login, "status")
		var saved struct {
			Revision    int64
			Unconfirmed bool
		}
		out := run(login, c.Members, "backup", "save", filepath.Join(t.TempDir(), "survivor.backup"), "--json").OK(t)
		if harness.Check(t, json.Unmarshal([]byte(out), &saved)); saved.Revision != 2 || !saved.Unconfirmed {
			t.Errorf("with %v: %s", login, out)
		}
	}
	for want, login := range map[string][]string{"authentication failed": {"--user=root:wrong"}, "user name is empty": nil} {
		if result := run(login, c.Members[:1], "backup", "save", t.TempDir()); result.Code != 1 || !strings.Contains(result.Stderr, want) {
			t.Errorf("with %v: %v", login, result)
		}
	}
	for path, want := range map[string]int{"/readyz": http.StatusServiceUnavailable, "/health": http.StatusServiceUnavailable, "/livez": http.StatusOK} {
		response, err := http.Get(probes + path)
		harness.Check(t, err)
		if response.Body.Close(); response.StatusCode != want {
			t.Errorf("%s gave %d, want %d", path, response.StatusCode, want)
		}
	}
}

func TestOtherCallersPassOverAMemberThatHasNoQuorum(t *testing.T) {
	t.Parallel()
	harness.SkipOnEtcd(t)
	c := harness.Start(t, harness.Options{Size: 3, TLS: true})
	cut := c.Members[0]
	cut.Kill()
	cut.SetFlag("peer-trusted-ca-file", tlstest.NewCA(t).CertFile)
	cut.Launch()
	c.Leader(c.Except(cut)...)
	harness.Eventually(t, "its own account", func(context.Context) error {
		if result := c.RunQuoin([]string{"doctor", "--dial-timeout=1s"}, cut); !strings.Contains(result.Stdout, "[peer-certificate]") || strings.Contains(result.Stdout, "--force") {
			return fmt.Errorf("%v", result)
		}
		return nil
	})
	// clientv3 never repeats a put that a member has refused.
	client := c.Client()
	for i := range 30 {
		_, err := client.Put(harness.Context(t), "k", fmt.Sprint(i))
		harness.Check(t, err)
	}
	if out := c.RunQuoin([]string{"backup", "save", t.TempDir(), "--json"}).OK(t); !strings.Contains(out, `"revision":31`) || strings.Contains(out, "unconfirmed") {
		t.Errorf("the backup is not from a member that has a leader: %s", out)
	}
}
