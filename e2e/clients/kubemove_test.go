package clients

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/quoinkv/quoin/e2e/harness"
)

const (
	deployments = "/apis/apps/v1/namespaces/test/deployments"
	deployment  = `{
		"metadata": {"name": "web"},
		"spec": {"replicas": 1, "selector": {"matchLabels": {"app": "web"}},
			"template": {"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "web", "image": "web"}]}}}
	}`
)

func TestClientKubernetesMovesWithoutListingAgain(t *testing.T) {
	harness.SkipOnEtcd(t)
	t.Parallel()
	etcd := harness.EtcdPath(t, "3.6")
	c := startAsKubeadm(t, etcd)
	api := startAPIServer(t, harness.Need(t, "kube-apiserver"), c)
	controllers := startControllers(t, c, api)
	harness.Check(t, api.do(harness.Context(t), http.MethodPost, "/api/v1/namespaces", `{"metadata":{"name":"test"}}`, nil))
	harness.Check(t, api.do(harness.Context(t), http.MethodPost, deployments, deployment, nil))
	awaitScaling := keepScaling(t, api)
	awaitScaling()
	before := listCounts(t, api)

	over := func(m *harness.Member) { m.UseQuoin() }
	back := func(m *harness.Member) {
		m.Back().Run(t).OK(t)
		m.UseEtcd(etcd)
	}
	swap := func(m *harness.Member, to func(*harness.Member)) {
		m.Stop()
		to(m)
		m.Start()
		c.AwaitMigrateStatus(m)
		awaitScaling()
	}
	c.RunQuoin([]string{"migrate", "check"}).OK(t)
	swap(c.Members[0], over)
	swap(c.Members[0], back)
	for _, m := range c.Members {
		swap(m, over)
	}
	c.RunQuoin([]string{"upgrade", "finalize"}).OK(t)
	awaitScaling()

	after := listCounts(t, api)
	for name, count := range after {
		if before[name] != count {
			t.Errorf("%s went from %q to %s", name, before[name], count)
		}
	}
	if !controllers.Running() {
		t.Error("kube-controller-manager has exited, as it does when it loses its lease")
	}
}

func startControllers(t *testing.T, c *harness.Cluster, api jsonAPI) *harness.Process {
	config := filepath.Join(t.TempDir(), "kubeconfig")
	harness.Check(t, os.WriteFile(config, fmt.Appendf(nil, `{
		"apiVersion": "v1", "kind": "Config", "current-context": "test",
		"clusters": [{"name": "test", "cluster": {"server": %q, "certificate-authority": %q}}],
		"users": [{"name": "test", "user": {"token": %q}}],
		"contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}]
	}`, api.base, c.CA.CertFile, api.token), 0o600))
	return harness.Command{Path: harness.Need(t, "kube-controller-manager"), Args: []string{
		"--kubeconfig=" + config, "--secure-port=0", "--controllers=deployment-controller,replicaset-controller,serviceaccount-controller",
	}}.Start(t, "kube-controller-manager")
}

// keepScaling changes the deployment's size whenever the controllers have followed the last change. Its result waits for
// them to do so twice more.
func keepScaling(t *testing.T, api jsonAPI) (await func()) {
	var (
		followed atomic.Int64
		running  sync.WaitGroup
	)
	t.Cleanup(running.Wait)
	running.Go(func() {
		for tick := time.Tick(50 * time.Millisecond); t.Context().Err() == nil; <-tick {
			var got struct{ Status struct{ Replicas int64 } }
			want := 1 + followed.Load()%4
			err := api.do(t.Context(), http.MethodPatch, deployments+"/web", fmt.Sprintf(`{"spec":{"replicas":%d}}`, want), &got)
			if err == nil && got.Status.Replicas == want {
				followed.Add(1)
			}
		}
	})
	return func() {
		t.Helper()
		goal := followed.Load() + 2
		harness.Eventually(t, "the controllers to scale the deployment", func(context.Context) error {
			if left := goal - followed.Load(); left > 0 {
				return fmt.Errorf("%d more times", left)
			}
			return nil
		})
	}
}

// listCounts returns how often kube-apiserver has filled each of its caches from the store, and how often the
// controllers' informers have listed or ended a watch. They may list by a new watch.
func listCounts(t *testing.T, api jsonAPI) map[string]string {
	body, err := api.open(harness.Context(t), http.MethodGet, "/metrics", "")
	harness.Check(t, err)
	defer body.Close()
	text, err := io.ReadAll(body)
	harness.Check(t, err)
	counts := map[string]string{}
	for _, pattern := range []string{
		`apiserver_watch_cache_initializations_total\{.*\}`,
		`apiserver_(?:request_total|longrunning_requests)\{.*resource="(?:deployments|replicasets|pods)",scope="cluster".*verb="(?:LIST|WATCH)".*\}`,
	} {
		found := regexp.MustCompile(`(?m)^(`+pattern+`) (.*)$`).FindAllStringSubmatch(string(text), -1)
		if len(found) < 3 {
			t.Fatalf("kube-apiserver has only the metrics %q for %s", found, pattern)
		}
		for _, match := range found {
			counts[match[1]] = match[2]
		}
	}
	return counts
}
