package clients

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/quoinkv/quoin/e2e/harness"
)

func TestClientKubernetesObjectsAreShownAndUndone(t *testing.T) {
	harness.SkipOnEtcd(t)
	t.Parallel()
	kubectlPath, encryption := harness.Need(t, "kubectl"), filepath.Join(t.TempDir(), "encryption.json")
	harness.Check(t, os.WriteFile(encryption, fmt.Appendf(nil, `{"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration",
		"resources": [{"resources": ["configmaps"], "providers": [{"aesgcm": {"keys": [{"name": "k", "secret": %q}]}}]}]}`,
		base64.StdEncoding.EncodeToString(make([]byte, 32))), 0o600))
	c := harness.Start(t, harness.Options{TLS: true})
	api := startAPIServer(t, harness.Need(t, "kube-apiserver"), c, "--encryption-provider-config="+encryption, "--feature-gates=CBORServingAndStorage=true")
	kubectl := func(args ...string) harness.Command {
		return harness.Command{Path: kubectlPath, Env: []string{"HOME=" + t.TempDir(), "KUBECONFIG="}, Args: append([]string{
			"--server=" + api.base, "--token=" + api.token, "--certificate-authority=" + c.CA.CertFile, "--namespace=test",
		}, args...)}
	}
	shows := func(want, never string, args ...string) {
		t.Helper()
		if got := c.RunQuoin(args).OK(t); !strings.Contains(got, want) || strings.Contains(got, never) {
			t.Errorf("%v should have %q and not %q:\n%s", args, want, never, got)
		}
	}
	post := func(path, body string) {
		t.Helper()
		harness.Eventually(t, path, func(ctx context.Context) error { return api.do(ctx, http.MethodPost, path, body, nil) })
	}

	post("/api/v1/namespaces", `{"metadata":{"name":"test"}}`)
	for _, name := range []string{"web", "api"} {
		kubectl("create", "deployment", name, "--image=app", "--replicas=2").Run(t).OK(t)
	}
	kubectl("scale", "deployment", "web", "--replicas=5").Run(t).OK(t)
	shows("spec.replicas: 2 → 5", `\x`, "history", "/registry/deployments/test/web")

	secret := kubectl("apply", "--filename=-")
	secret.Stdin = strings.NewReader(`{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "data": {"password": "aHVudGVyMg=="}}`)
	secret.Run(t).OK(t)
	shows("password: (hidden)", "aHVudGVyMg", "get", "/registry/secrets/test/db")
	shows("password: aHVudGVyMg==", "(hidden)", "get", "/registry/secrets/test/db", "--show-secrets")
	kubectl("create", "configmap", "settings", "--from-literal=a=b").Run(t).OK(t)
	shows("aesgcm", `\x`, "get", "/registry/configmaps/test/settings")
	post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", widgetDefinition)
	post(widgets, `{"apiVersion": "test.example/v1", "kind": "Widget", "metadata": {"name": "w"}, "size": 3}`)
	shows("\xd9\xd9\xf7", "size: 3", "get", "/registry/test.example/widgets/test/w", "--raw")
	shows("size: 3", `\x`, "get", "/registry/test.example/widgets/test/w")

	list := kubectl("get", "deployments", "--output=jsonpath={range .items[*]}{.metadata.uid} {.metadata.name} {.spec.replicas},{end}")
	before := list.Run(t).OK(t)
	watch := kubectl("get", "deployments", "--watch", "--output-watch-events", `--output=jsonpath={.type} {.object.metadata.name};`).Start(t, "kubectl")
	watch.WaitLog("ADDED api;ADDED web;")
	good := time.Now().Format(time.RFC3339Nano)
	kubectl("delete", "deployments", "--all").Run(t).OK(t)
	watch.WaitLog("DELETED api;DELETED web;")
	shows("delete\t/registry/deployments/test/web", "create", "changes", "--prefix=/registry/deployments/test/", "--since="+good)

	shows("Created 2, updated 0 and deleted 0", "Left alone", "undo", "--prefix=/registry/deployments/test/", "--to-time="+good, "--yes")
	watch.WaitLog("DELETED web;ADDED api;ADDED web;")
	if after := list.Run(t).OK(t); after != before || !strings.Contains(after, "web 5") {
		t.Errorf("kubectl lists %q, and listed %q", after, before)
	}
	kubectl("scale", "deployment", "web", "--replicas=6").Run(t).OK(t)
}
