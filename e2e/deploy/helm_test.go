package deploy

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/quoinkv/quoin/e2e/harness"
)

const (
	chart      = "deploy/helm/quoin"
	ownSecrets = "--set=secrets.server=my-server,secrets.peer=my-peer,secrets.root=my-root,secrets.keys=my-keys"
)

// release is the chart, installed as "quoin".
type release struct{ *node }

// upgrade keeps the node working meanwhile, as Helm may wait for Jobs.
func (r release) upgrade(values string) (code int, output string) {
	r.t.Helper()
	helm := r.helm("upgrade", "quoin", chart, "--reuse-values", "--set="+values).Start(r.t, "helm")
	r.await("helm upgrade", func() error {
		if helm.Running() {
			return errors.New("it still runs")
		}
		return nil
	})
	return helm.Wait(), helm.Log()
}

func (r release) set(values string) {
	r.t.Helper()
	if code, output := r.upgrade(values); code != 0 {
		r.t.Fatalf("%s: %s", values, output)
	}
}

func (r release) wantRefusal(values, words string) {
	r.t.Helper()
	if code, output := r.upgrade(values); code == 0 || !strings.Contains(output, words) {
		r.t.Fatalf("%s: want a refusal with %q, and got: %s", values, words, output)
	}
}

func (r release) secrets() map[string]map[string][]byte {
	all := map[string]map[string][]byte{}
	for _, kind := range []string{"ca", "keys", "server", "peer", "root", "client-app"} {
		all[kind] = r.secret("quoin-" + kind)
	}
	return all
}

func (r release) wantNoFindings(members int) {
	r.t.Helper()
	wantNoFindings(r.t, members, func() harness.Result { return r.exec("quoin-0", "doctor", "--strict") })
}

func (r release) rootTLS() *tls.Config {
	return clientTLS(r.t, r.sandbox.path("quoin-0", "/etc/quoin/root"), "ca.crt", "tls.crt", "tls.key")
}

// write puts numbered keys until the returned function is called, which returns how many were acknowledged.
func (r release) write() (stop func() int64) {
	var endpoints []string
	for _, p := range r.pods {
		endpoints = append(endpoints, strings.Replace(r.portURL(p, "client"), "http", "https", 1))
	}
	client, err := clientv3.New(clientv3.Config{Endpoints: endpoints, TLS: r.rootTLS(), Logger: zap.NewNop()})
	harness.Check(r.t, err)
	ctx, cancel := context.WithCancel(r.t.Context())
	var written, failed atomic.Int64
	var writer sync.WaitGroup
	writer.Go(func() {
		for pace := time.Tick(10 * time.Millisecond); ctx.Err() == nil; <-pace {
			if _, err := client.Put(ctx, fmt.Sprintf("/load/%08d", written.Load()), "v"); err == nil {
				written.Add(1)
			} else if ctx.Err() == nil {
				failed.Add(1)
			}
		}
	})
	return func() int64 {
		before := written.Load()
		r.await("another write", func() error {
			if written.Load() == before {
				return errors.New("there is none")
			}
			return nil
		})
		cancel()
		writer.Wait()
		client.Close()
		r.t.Logf("%d writes were acknowledged, and %d failed", written.Load(), failed.Load())
		return written.Load()
	}
}

func (r release) wantWritten(count int64) {
	r.t.Helper()
	for name := range r.pods {
		keys := r.exec(name, "get", "/load/", "--prefix", "--json").OK(r.t)
		// The last write may have taken effect with no acknowledgement.
		if keys, _, _ = strings.Cut(keys, fmt.Sprintf(`"/load/%08d"`, count)); int64(strings.Count(keys, `"/load/`)) != count {
			r.t.Fatalf("%s has %d of the %d keys", name, strings.Count(keys, `"/load/`), count)
		}
	}
}

func TestClientHelm(t *testing.T) {
	t.Parallel()
	r := release{&node{controlPlane: startControlPlane(t), sandbox: newSandbox(t), pods: map[string]*pod{}}}
	r.do(http.MethodPost, core+"persistentvolumeclaims",
		`{"metadata": {"name": "backups"}, "spec": {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}}`, nil)
	install := []string{"install", "quoin", chart, "--set=image=quoin,backup.claim=backups,serviceMonitor.enabled=true,tls.clients={app}"}
	r.helm(install...).Run(t).OK(t)
	r.awaitReady(3)
	r.wantNoFindings(3)
	first := r.secrets()
	r.exec("quoin-0", "put", "greeting", "hello", "--user=root:"+string(first["keys"]["root-password"])).OK(t)
	r.exec("quoin-0", "keyring", "list", "--wait").OK(t)
	if bytes.Equal(first["server"]["ca.crt"], first["peer"]["ca.crt"]) {
		t.Error("peers and clients have one authority")
	}
	r.wantBudgetAndMonitor()
	gateway := r.secret("quoin-gateway")
	pair, err := tls.X509KeyPair(gateway["tls.crt"], gateway["tls.key"])
	harness.Check(t, err)
	config := r.rootTLS()
	config.Certificates = []tls.Certificate{pair}
	wantGateway(t, strings.TrimPrefix(r.portURL(r.pods["quoin-0"], "client"), "http://"), config, string(first["keys"]["root-password"]))

	stop, founders := r.write(), maps.Clone(r.pods)
	r.set("replicas=5")
	r.awaitReady(5)
	for name, p := range founders {
		if r.pods[name] != p {
			t.Errorf("the scale-up restarted %s", name)
		}
	}

	old := slices.Collect(maps.Values(r.pods))
	r.fewestReady = 5
	r.set("compaction=12h")
	if r.awaitReady(5, old...); r.fewestReady != 4 {
		t.Errorf("in the rolling restart, as few as %d pods were ready", r.fewestReady)
	}
	r.wantNoFindings(5)

	r.wantRefusal("replicas=3", "quoin leave quoin-3")
	r.exec("quoin-0", "leave", "quoin-4").OK(t)
	r.exec("quoin-0", "leave", "quoin-3").OK(t)
	r.pods["quoin-4"].process.Wait()
	r.pods["quoin-3"].process.Wait()
	r.sync()
	r.set("replicas=3")
	r.awaitReady(3)

	// The first pod loses its volume. It must rejoin, and not found a second cluster.
	lost := r.pods["quoin-0"]
	lost.process.Kill()
	r.do(http.MethodDelete, core+"persistentvolumeclaims/data-quoin-0", "", nil)
	r.do(http.MethodDelete, core+"pods/quoin-0", "", nil)
	r.awaitReady(3, lost)
	written := stop()
	r.wantWritten(written)
	if !reflect.DeepEqual(first, r.secrets()) {
		t.Error("an upgrade has changed a Secret")
	}
	r.wantRenewal(first)

	r.wantRefusal("stopped=true,restore.enabled=true", "wait until the pods are gone")
	r.set("stopped=true")
	r.awaitReady(0)
	r.loseAllVolumes()
	r.set("restore.enabled=true")
	r.set("stopped=false,restore.enabled=false")
	r.awaitReady(3)
	r.wantWritten(written)
	r.wantNoFindings(3)
	r.wantRestored()

	r.wantKeysToOutliveTheRelease(install, written)
	r.wantStoreCompacted()
}

// loseAllVolumes begins and ends with the members stopped. In between they must not found an empty cluster.
func (r release) loseAllVolumes() {
	for i := range 3 {
		r.do(http.MethodDelete, fmt.Sprint(core, "persistentvolumeclaims/data-quoin-", i), "", nil)
	}
	r.set("stopped=false")
	r.await("the empty pods to find the backups", func() error {
		for i := range 3 {
			if p := r.pods[fmt.Sprint("quoin-", i)]; p == nil || !strings.Contains(p.process.Log(), "no new one is founded") {
				return fmt.Errorf("pod %d has not", i)
			}
		}
		return nil
	})
	r.set("stopped=true")
	r.awaitReady(0)
}

func (r release) wantRestored() {
	var status struct{ Members []struct{ Revision int64 } }
	harness.Check(r.t, json.Unmarshal([]byte(r.exec("quoin-0", "status", "--json").OK(r.t)), &status))
	if revision := status.Members[0].Revision; revision < 1e9 {
		r.t.Errorf("the revision is %d, and a restore takes it from the clock", revision)
	}
}

func (r release) wantBudgetAndMonitor() {
	r.await("the budget to allow one eviction", func() error {
		var budget struct {
			Status struct{ DisruptionsAllowed, ExpectedPods int }
		}
		r.do(http.MethodGet, "/apis/policy/v1/namespaces/apps/poddisruptionbudgets/quoin", "", &budget)
		if s := budget.Status; s.DisruptionsAllowed != 1 || s.ExpectedPods != 3 {
			return fmt.Errorf("%+v", s)
		}
		return nil
	})
	var monitor struct {
		Spec struct {
			Selector  struct{ MatchLabels map[string]string }
			Endpoints []struct{ Port, Path string }
		}
	}
	r.do(http.MethodGet, monitors+"/quoin", "", &monitor)
	var labels []string
	for key, value := range monitor.Spec.Selector.MatchLabels {
		labels = append(labels, key+"="+value)
	}
	var services struct {
		Items []struct{ Spec struct{ Ports []reference } }
	}
	r.do(http.MethodGet, core+"services?labelSelector="+url.QueryEscape(strings.Join(labels, ",")), "", &services)
	endpoint := monitor.Spec.Endpoints[0]
	if len(services.Items) != 1 || !slices.Contains(services.Items[0].Spec.Ports, reference{Name: endpoint.Port}) {
		r.t.Fatalf("the ServiceMonitor selects %+v", services.Items)
	}
	harness.Check(r.t, get(harness.Context(r.t), r.portURL(r.pods["quoin-1"], endpoint.Port)+endpoint.Path))
}

// wantRenewal has the server's certificate fall due, and requires that it alone changes, with no restart.
func (r release) wantRenewal(first map[string]map[string][]byte) {
	r.do(http.MethodPatch, core+"secrets/quoin-server", `{"metadata": {"annotations": {"quoin/renew-after": "2001-01-01T00:00:00Z"}}}`, nil)
	member := r.pods["quoin-1"]
	r.set("replicas=3")
	for kind, data := range r.secrets() {
		if changed := !reflect.DeepEqual(data, first[kind]); changed != (kind == "server") {
			r.t.Errorf("the Secret %s has changed: %v", kind, changed)
		}
	}
	r.mount(member)
	config := r.rootTLS()
	config.ServerName = "quoin.apps.svc"
	conn, err := tls.Dial("tcp", strings.TrimPrefix(r.portURL(member, "client"), "http://"), config)
	harness.Check(r.t, err)
	defer conn.Close()
	renewed := r.secret("quoin-server")
	pair, err := tls.X509KeyPair(renewed["tls.crt"], renewed["tls.key"])
	if harness.Check(r.t, err); !conn.ConnectionState().PeerCertificates[0].Equal(pair.Leaf) || r.pods["quoin-1"] != member {
		r.t.Error("the renewed certificate is not served by the same process")
	}
}

// wantKeysToOutliveTheRelease ends with the old volumes under a release that is given its Secrets.
func (r release) wantKeysToOutliveTheRelease(install []string, written int64) {
	kept := r.secrets()
	r.helm("uninstall", "quoin").Run(r.t).OK(r.t)
	r.do(http.MethodDelete, core+"pods", "", nil) // in place of the garbage collector
	r.awaitReady(0)
	if !reflect.DeepEqual(kept, r.secrets()) {
		r.t.Error("uninstalling has changed a Secret")
	}
	for _, kind := range []string{"server", "peer", "root", "keys"} {
		body, err := json.Marshal(struct {
			Metadata map[string]string `json:"metadata"`
			Data     map[string][]byte `json:"data"`
		}{map[string]string{"name": "my-" + kind}, kept[kind]})
		harness.Check(r.t, err)
		r.do(http.MethodPost, core+"secrets", string(body), nil)
		r.do(http.MethodDelete, core+"secrets/quoin-"+kind, "", nil)
	}
	if result := r.helm(install...).Run(r.t); !strings.Contains(result.Stderr, "with its encryption key does not") {
		r.t.Fatalf("it made a new key for old volumes: %v", result)
	}
	r.helm("install", "quoin", chart, "--set=image=quoin,backup.claim=backups", ownSecrets).Run(r.t).OK(r.t)
	r.awaitReady(3)
	r.wantWritten(written)
}

// wantStoreCompacted shows that kube-apiserver has the rights that it needs in the store of `quoin init --kubernetes`.
func (r release) wantStoreCompacted() {
	harness.Eventually(r.t, "kube-apiserver to compact its store", func(context.Context) error {
		var status struct{ Members []struct{ Compacted int64 } }
		out := harness.Command{Path: "/bin/sh", Args: []string{"-c", `. kube/clients/root/env; "$0" status --json`, harness.Quoin.Path(r.t)}, Dir: r.dir}.Run(r.t)
		if json.Unmarshal([]byte(out.Stdout), &status) != nil || status.Members[0].Compacted == 0 {
			return errors.New(out.String())
		}
		return nil
	})
}

func TestClientHelmTemplate(t *testing.T) {
	t.Parallel()
	helm, dir := harness.Need(t, "helm"), t.TempDir()
	render := func(args ...string) harness.Result {
		return helmCommand(t, helm, dir, append([]string{"template", "db", chart, "--set=image=quoin"}, args...)...).Run(t)
	}
	bucket := "--set=backup.url=s3://backups/db,backup.credentialsSecret=bucket,compaction=0"
	once := render(ownSecrets, bucket).OK(t)
	if once != render(ownSecrets, bucket).OK(t) || strings.Contains(once, "kind: Secret") {
		t.Error("with Secrets of one's own, the chart must render none, and the same text each time")
	}
	for _, want := range []string{`--backup-url=s3://backups/db`, `secretRef: {name: "bucket"}`, "--auto-compaction-retention=0\n", "db-quoin-2.db-quoin-peers."} {
		if !strings.Contains(once, want) {
			t.Errorf("the rendering lacks %s", want)
		}
	}
	for values, words := range map[string]string{
		"secrets.keys=":                         "each rendering would make new keys",
		"secrets.peer=":                         "each rendering would make new keys",
		"image=":                                "set image",
		"replica=5":                             "replica",
		"replicas=0":                            "replicas",
		"backup.url=/var/backups":               "url",
		"backup.url=s3://key:secret@backups/db": "url",
		"backup.url=s3://backups,backup.claim=db": "not both",
		"restore.enabled=true,backup.claim=db":    "needs stopped=true",
		"restore.args={--to-revision=5}":          "restore.args needs restore.enabled",
	} {
		if r := render(ownSecrets, "--set="+values); r.Code == 0 || !strings.Contains(r.Stderr, words) {
			t.Errorf("%s: want a refusal with %q, and got exit code %d: %s", values, words, r.Code, r.Stderr)
		}
	}
}
