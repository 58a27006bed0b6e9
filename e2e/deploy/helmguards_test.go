package deploy

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/quoinkv/quoin/e2e/harness"
)

// No member runs in this test, and a Job's pod only says that it has succeeded.
func TestClientHelmGuards(t *testing.T) {
	t.Parallel()
	n := &node{controlPlane: startControlPlane(t), sandbox: newSandbox(t)}
	pods := func(query string) []*pod {
		var list struct{ Items []*pod }
		n.do(http.MethodGet, core+"pods?"+query, "", &list)
		return list.Items
	}
	awaitPods := func(count int) {
		harness.Eventually(t, "the members' pods", func(context.Context) error {
			if len(pods("labelSelector=app.kubernetes.io/instance=quoin")) != count {
				return errors.New("there is another number of them")
			}
			return nil
		})
	}
	upgrade := func(args ...string) harness.Command {
		return n.helm(append([]string{"upgrade", "quoin", chart, "--reuse-values"}, args...)...)
	}
	wantRefusal := func(c harness.Command, words string) {
		t.Helper()
		if r := c.Run(t); r.Code == 0 || !strings.Contains(r.Stderr, words) {
			t.Fatalf("want a refusal with %q, and got: %v", words, r)
		}
	}

	// The first release's StatefulSet has this one label, which its Services select and its claims get.
	n.do(http.MethodPost, core+"persistentvolumeclaims", `{"metadata": {"name": "data-old-quoin-0", "labels": {"app.kubernetes.io/name": "quoin"}},
		"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}}`, nil)
	wantRefusal(n.helm("install", "old", chart, "--set=image=quoin", "--dry-run=server"), "cannot adopt")
	n.helm("install", "quoin", chart, "--set=image=quoin,replicas=2,backup.url=s3://backups").Run(t).OK(t)
	if awaitPods(2); len(pods("labelSelector=app.kubernetes.io/name=quoin")) > 0 {
		t.Error("the first release's Service selects the chart's pods")
	}
	if out := upgrade("--dry-run=server").Run(t).OK(t); strings.Contains(out, "kind: Secret") {
		t.Error("a dry run prints the Secrets that exist")
	}
	if out := n.helm("install", "new", chart, "--set=image=quoin", "--dry-run=server", "--hide-secret").Run(t).OK(t); !strings.Contains(out, "root-password: ") {
		t.Error("--hide-secret now covers hooks, so docs/deploying.md should recommend it")
	}

	upgrade("--set=stopped=true").Run(t).OK(t)
	awaitPods(0)
	restore := "--set=restore.enabled=true,restore.args={--to-revision=5}"
	start := []string{"--set=stopped=false,restore.enabled=false", "--set-json=restore.args=[]"}
	// finish has the pods of some Jobs succeed, and those of the others fail.
	finish := func(succeeds string) int {
		helm := upgrade(restore).Start(t, "helm")
		harness.Eventually(t, "the restore to end", func(context.Context) error {
			for _, p := range pods("fieldSelector=status.phase=Pending") {
				n.report(p, map[bool]string{true: "Succeeded", false: "Failed"}[strings.HasPrefix(p.Metadata.Name, succeeds)])
			}
			if helm.Running() {
				return errors.New("it still runs")
			}
			return nil
		})
		return helm.Wait()
	}
	if finish("quoin-restore-0") == 0 {
		t.Fatal("half a restore has succeeded")
	}
	wantRefusal(upgrade(start...), "a restore is unfinished")
	n.helm("rollback", "quoin", "1").Run(t).OK(t)
	awaitPods(2)
	wantRefusal(n.command(pods("fieldSelector=metadata.name=quoin-1")[0]), "a-restore-is-unfinished")

	upgrade("--set=stopped=true").Run(t).OK(t)
	awaitPods(0)
	if finish("quoin-restore-") != 0 {
		t.Fatal("the second restore has failed")
	}
	wantRefusal(upgrade(start[0]), "restore.args needs restore.enabled")
	upgrade(start...).Run(t).OK(t)
	if values := n.helm("get", "values", "quoin").Run(t).OK(t); strings.Contains(values, "--to-revision") {
		t.Errorf("the values are still %s", values)
	}
}
