package clients

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/quoinkv/quoin/e2e/harness"
)

func TestClientKubernetesMeetsAQuota(t *testing.T) {
	t.Parallel()
	binary := harness.Need(t, "kube-apiserver")
	c := harness.Start(t, harness.Options{Server: harness.Quoin, TLS: true})
	harness.Eventually(t, "the level to rise", func(context.Context) error {
		if level := c.Members[0].Metric("quoin_cluster_level"); level < 3 {
			return fmt.Errorf("it is %v", level)
		}
		return nil
	})
	const prefix, maps = "/registry/configmaps/team/", "/api/v1/namespaces/team/configmaps"
	for _, full := range []string{prefix + " --bytes=100kB", "c --bytes=1"} { // the second is over the compactor's key
		harness.Quoin.Run(t, append(strings.Fields("quota set "+full), c.ConnectionFlags()...)...).OK(t)
	}
	api := startAPIServer(t, binary, c, "--etcd-compaction-interval=2s")
	create := func(ctx context.Context, name string) error {
		return api.do(ctx, http.MethodPost, maps, fmt.Sprintf(`{"metadata": {"name": %q}, "data": {"v": %q}}`, name, strings.Repeat("v", 60_000)), nil)
	}
	ctx := harness.Context(t)
	harness.Check(t, api.do(ctx, http.MethodPost, "/api/v1/namespaces", `{"metadata": {"name": "team"}}`, nil))
	harness.Check(t, create(ctx, "first"))
	err := create(ctx, "second")
	if t.Log(err); err == nil || !strings.Contains(err.Error(), "quota exceeded") || !strings.Contains(err.Error(), prefix) {
		t.Fatal("want the quota's refusal")
	}
	if tries := c.Members[0].Metric("grpc_server_handled_total", "grpc_method=Txn", "grpc_code=ResourceExhausted"); tries != 1 {
		t.Errorf("the write was tried %v times", tries)
	}
	harness.Check(t, api.do(ctx, http.MethodPost, "/api/v1/namespaces", `{"metadata": {"name": "other"}}`, nil))
	harness.Check(t, api.do(ctx, http.MethodDelete, maps+"/first", "", nil))
	harness.Eventually(t, "the API server's compaction to give the room back", func(ctx context.Context) error { return create(ctx, "second") })
}
