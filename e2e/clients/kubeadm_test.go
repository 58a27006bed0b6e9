package clients

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/quoinkv/quoin/e2e/harness"
)

// startAsKubeadm grows a cluster as kubeadm does: one member, and then each of
// two more as a learner that it promotes. The flags are those of its manifest.
// etcd is the path of that server, or empty for the one under test.
func startAsKubeadm(t *testing.T, etcd string) *harness.Cluster {
	// kubeadm takes an image tag below 3.6.0, such as Quoin's, for an old etcd.
	current := []string{"--feature-gates=InitialCorruptCheck=true", "--watch-progress-notify-interval=5s"}
	old := []string{"--experimental-initial-corrupt-check=true", "--experimental-watch-progress-notify-interval=5s"}
	start := func(m *harness.Member, spelling []string) {
		if harness.Server() == harness.Etcd || etcd != "" {
			spelling = current
		}
		if etcd != "" {
			m.UseEtcd(etcd)
		}
		probes := jsonAPI{base: "http://" + harness.FreeAddress(t), client: &http.Client{}}
		m.RemoveFlags("initial-cluster-token")
		m.Args = append(append(m.Args, "--snapshot-count=10000", "--listen-metrics-urls="+probes.base), spelling...)
		m.Start()
		harness.Check(t, probes.do(harness.Context(t), http.MethodGet, "/livez", "", nil))
		if m.Status().IsLearner {
			return
		}
		harness.Check(t, probes.do(harness.Context(t), http.MethodGet, "/readyz", "", nil))
	}

	c := harness.New(t, harness.Options{TLS: true})
	start(c.Members[0], old)
	for _, spelling := range [][]string{old, current} {
		m := c.AddMember(true)
		start(m, spelling)
		c.Promote(m)
	}
	return c
}

// startAPIServer runs a kube-apiserver on the cluster, and returns an administrator's client.
func startAPIServer(t *testing.T, binary string, c *harness.Cluster, flags ...string) jsonAPI {
	port, token := harness.FreePort(t), rand.Text()
	tokens := filepath.Join(t.TempDir(), "tokens.csv")
	harness.Check(t, os.WriteFile(tokens, []byte(token+",admin,1,system:masters\n"), 0o600))
	serving, client, signing := c.CA.Issue("kube-apiserver", "localhost", "127.0.0.1"), c.CA.Issue("kube-apiserver-etcd-client"), c.CA.Issue("service-accounts")
	api := jsonAPI{
		base:   fmt.Sprint("https://127.0.0.1:", port),
		token:  token,
		client: &http.Client{Transport: &http.Transport{TLSClientConfig: c.CA.ClientConfig(), ForceAttemptHTTP2: true}},
	}

	process := harness.Command{Path: binary, Args: append([]string{
		"--etcd-servers=" + strings.Join(c.Endpoints(), ","),
		"--etcd-cafile=" + c.CA.CertFile,
		"--etcd-certfile=" + client.CertFile,
		"--etcd-keyfile=" + client.KeyFile,
		"--bind-address=127.0.0.1",
		"--advertise-address=127.0.0.1",
		"--endpoint-reconciler-type=none",
		fmt.Sprint("--secure-port=", port),
		"--tls-cert-file=" + serving.CertFile,
		"--tls-private-key-file=" + serving.KeyFile,
		"--token-auth-file=" + tokens,
		"--authorization-mode=RBAC",
		"--service-account-issuer=" + api.base,
		"--service-account-key-file=" + signing.KeyFile,
		"--service-account-signing-key-file=" + signing.KeyFile,
		"--service-cluster-ip-range=10.96.0.0/24",
	}, flags...)}.Start(t, "kube-apiserver")
	harness.Eventually(t, "kube-apiserver to be ready", func(ctx context.Context) error {
		if !process.Running() {
			t.Fatal("kube-apiserver exited")
		}
		return api.do(ctx, http.MethodGet, "/readyz", "", nil)
	})
	return api
}
