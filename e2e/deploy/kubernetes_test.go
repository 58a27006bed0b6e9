package deploy

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/quoinkv/quoin/e2e/harness"
)

// controlPlane is a kube-apiserver with its controllers, and no node. Its store is from `quoin init --kubernetes`.
type controlPlane struct {
	t               *testing.T
	dir, url, token string
	client          *http.Client
	helmPath        string
}

func startControlPlane(t *testing.T) *controlPlane {
	apiServer, controllers := harness.Need(t, "kube-apiserver"), harness.Need(t, "kube-controller-manager")
	port := harness.FreePort(t)
	c := &controlPlane{t: t, dir: t.TempDir(), url: fmt.Sprint("https://127.0.0.1:", port), token: rand.Text(), helmPath: harness.Need(t, "helm")}
	var store struct {
		Flags []string `json:"kube_apiserver_flags"`
	}
	member := fmt.Sprintf("store=%s:%d", harness.FreeAddress(t), harness.FreePort(t))
	harness.Check(t, json.Unmarshal([]byte(harness.Quoin.Run(t, "init", c.path("kube"), member, "--kubernetes", "--json").OK(t)), &store))
	files := c.path("kube/members/store") + "/"
	harness.Command{Path: harness.Quoin.Path(t), Args: []string{"--config-file", files + "quoin.yaml"}}.Start(t, "store").WaitLog("ready to serve")

	harness.Check(t, os.WriteFile(c.path("tokens"), []byte(c.token+",admin,1,system:masters\n"), 0o600))
	harness.Check(t, os.WriteFile(c.path("kubeconfig"), fmt.Appendf(nil, `{"apiVersion": "v1", "kind": "Config", "current-context": "test",
		"clusters": [{"name": "test", "cluster": {"server": %q, "certificate-authority": %q}}], "users": [{"name": "test", "user": {"token": %q}}],
		"contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "apps"}}]}`, c.url, files+"client-ca.crt", c.token), 0o600))
	c.client = &http.Client{Transport: &http.Transport{TLSClientConfig: clientTLS(t, files, "client-ca.crt", "server.crt", "server.key")}}
	process := harness.Command{Path: apiServer, Args: append(store.Flags,
		"--etcd-compaction-interval=3s", "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", fmt.Sprint("--secure-port=", port),
		"--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/24", "--authorization-mode=RBAC", "--token-auth-file="+c.path("tokens"),
		"--tls-cert-file="+files+"server.crt", "--tls-private-key-file="+files+"server.key", "--service-account-issuer="+c.url,
		"--service-account-key-file="+files+"peer.crt", "--service-account-signing-key-file="+files+"peer.key",
		"--disable-admission-plugins=StorageObjectInUseProtection",
	)}.Start(t, "kube-apiserver")
	harness.Eventually(t, "kube-apiserver to be ready", func(ctx context.Context) error {
		if !process.Running() {
			t.Fatal("kube-apiserver exited")
		}
		return c.try(ctx, http.MethodGet, "/readyz", "", nil)
	})
	harness.Command{Path: controllers, Args: []string{
		"--kubeconfig=" + c.path("kubeconfig"), "--secure-port=0", "--leader-elect=false", "--controllers=statefulset,job,disruption",
	}}.Start(t, "kube-controller-manager")

	// Pods that lack any part of the strictest security context are refused here.
	c.do(http.MethodPost, "/api/v1/namespaces", `{"metadata": {"name": "apps", "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}`, nil)
	c.do(http.MethodPost, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", `{"metadata": {"name": "servicemonitors.monitoring.coreos.com"},
		"spec": {"group": "monitoring.coreos.com", "scope": "Namespaced", "names": {"plural": "servicemonitors", "kind": "ServiceMonitor"},
			"versions": [{"name": "v1", "served": true, "storage": true,
				"schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}]}}`, nil)
	harness.Eventually(t, "ServiceMonitors to be served", func(ctx context.Context) error {
		return c.try(ctx, http.MethodGet, monitors, "", nil)
	})
	return c
}

const (
	core     = "/api/v1/namespaces/apps/"
	monitors = "/apis/monitoring.coreos.com/v1/namespaces/apps/servicemonitors"
)

func (c *controlPlane) path(name string) string { return filepath.Join(c.dir, name) }

// try decodes the response into reply, unless that is nil.
func (c *controlPlane) try(ctx context.Context, verb, path, body string, reply any) error {
	request, err := http.NewRequestWithContext(ctx, verb, c.url+path, strings.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+c.token)
	if request.Header.Set("Content-Type", "application/json"); verb == http.MethodPatch {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	response, err := c.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	switch {
	case response.StatusCode >= http.StatusMultipleChoices:
		return fmt.Errorf("%s %s: %s: %s", verb, path, response.Status, text)
	case err != nil || reply == nil:
		return err
	}
	return json.Unmarshal(text, reply)
}

func (c *controlPlane) do(verb, path, body string, reply any) {
	c.t.Helper()
	harness.Check(c.t, c.try(harness.Context(c.t), verb, path, body, reply))
}

func (c *controlPlane) secret(name string) map[string][]byte {
	c.t.Helper()
	var s struct{ Data map[string][]byte }
	c.do(http.MethodGet, core+"secrets/"+name, "", &s)
	return s.Data
}

// helmCommand keeps Helm from all settings, plugins and clusters but those in dir.
func helmCommand(t *testing.T, path, dir string, args ...string) harness.Command {
	env := []string{"KUBECONFIG=" + filepath.Join(dir, "kubeconfig"), "HOME=" + dir}
	for _, kind := range []string{"CACHE", "CONFIG", "DATA"} {
		env = append(env, "HELM_"+kind+"_HOME="+filepath.Join(dir, "helm"))
	}
	return harness.Command{Path: path, Args: args, Env: env, Dir: harness.Root(t)}
}

func (c *controlPlane) helm(args ...string) harness.Command {
	return helmCommand(c.t, c.helmPath, c.dir, args...)
}
