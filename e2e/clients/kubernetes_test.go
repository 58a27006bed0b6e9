package clients

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/quoinkv/quoin/e2e/harness"
)

const (
	configMaps = "/api/v1/namespaces/test/configmaps"
	widgets    = "/apis/test.example/v1/namespaces/test/widgets"

	widgetDefinition = `{
		"metadata": {"name": "widgets.test.example"},
		"spec": {
			"group": "test.example", "scope": "Namespaced", "names": {"plural": "widgets", "kind": "Widget"},
			"versions": [{"name": "v1", "served": true, "storage": true,
				"schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}]
		}
	}`

	writersPerKind   = 4
	objectsPerWriter = 40
	pageSize         = 50
)

type metadata struct{ Name, ResourceVersion, Continue string }

type object struct {
	Metadata metadata
	Data     struct{ Step string }
}

// change is a write to an object, as its writer or a watch saw it.
type change struct {
	Type   string
	Object object
}

// workload creates and patches the objects of one kind, while it watches them.
type workload struct {
	t          *testing.T
	api        jsonAPI
	path, head string

	mu           sync.Mutex
	acknowledged []change
	watched      []change
}

func TestClientKubernetes(t *testing.T) {
	t.Parallel()
	binary := harness.Need(t, "kube-apiserver")
	c := startAsKubeadm(t, "")
	api := startAPIServer(t, binary, c)
	ctx := harness.Context(t)
	harness.Check(t, api.do(ctx, http.MethodPost, "/api/v1/namespaces", `{"metadata":{"name":"test"}}`, nil))
	harness.Check(t, api.do(ctx, http.MethodPost, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", widgetDefinition, nil))

	workloads := []*workload{
		{t: t, api: api, path: configMaps, head: `"apiVersion":"v1","kind":"ConfigMap"`},
		{t: t, api: api, path: widgets, head: `"apiVersion":"test.example/v1","kind":"Widget"`},
	}
	for _, w := range workloads {
		w.watch()
	}
	leader, killed := c.Leader(), make(chan struct{})
	var writers sync.WaitGroup
	t.Cleanup(writers.Wait)
	for _, w := range workloads {
		for writer := range writersPerKind {
			writers.Go(func() { w.write(writer, killed) })
		}
	}
	workloads[0].await("a third of the writes", func(w *workload) bool { return len(w.acknowledged) >= 2*writersPerKind*objectsPerWriter/3 })
	leader.Kill()
	close(killed)
	writers.Wait()

	for _, w := range workloads {
		w.check()
	}
	leader.Start()
	c.WaitAgreed()
}

func (w *workload) watch() {
	var list struct{ Metadata metadata }
	harness.Eventually(w.t, w.path+" to be served", func(ctx context.Context) error {
		return w.api.do(ctx, http.MethodGet, w.path, "", &list)
	})
	stream, err := w.api.open(w.t.Context(), http.MethodGet, w.path+"?watch=true&resourceVersion="+list.Metadata.ResourceVersion, "")
	harness.Check(w.t, err)
	go func() {
		defer stream.Close()
		for decoder := json.NewDecoder(stream); ; {
			var event change
			if decoder.Decode(&event) != nil {
				return
			}
			w.mu.Lock()
			w.watched = append(w.watched, event)
			w.mu.Unlock()
		}
	}()
}

// write has one request in flight at a time, so the kill may cost it one.
// It holds its last objects back until then, so that the kill comes midway.
func (w *workload) write(writer int, killed <-chan struct{}) {
	ctx, failures := w.t.Context(), 0
	send := func(kind, verb, path, body string) bool {
		written := change{Type: kind}
		if err := w.api.do(ctx, verb, path, body, &written.Object); err != nil {
			failures++
			// etcd also loses the writes that its followers had sent to the leader.
			if lostConnection := !strings.Contains(err.Error(), "etcdserver:"); harness.Server() == harness.Quoin && (!lostConnection || failures > 1) {
				w.t.Errorf("failure %d of writer %d: %v", failures, writer, err)
			}
			return false
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		w.acknowledged = append(w.acknowledged, written)
		return true
	}
	for i := range objectsPerWriter {
		if i == objectsPerWriter*3/4 {
			select {
			case <-killed:
			case <-ctx.Done():
				return
			}
		}
		name := fmt.Sprintf("object-%d-%d", writer, i)
		if send("ADDED", http.MethodPost, w.path, fmt.Sprintf(`{%s,"metadata":{"name":%q},"data":{"step":"created"}}`, w.head, name)) {
			send("MODIFIED", http.MethodPatch, w.path+"/"+name, `{"data":{"step":"patched"}}`)
		}
	}
}

func (w *workload) await(what string, done func(*workload) bool) {
	w.t.Helper()
	harness.Eventually(w.t, what, func(context.Context) error {
		w.mu.Lock()
		defer w.mu.Unlock()
		if !done(w) {
			return fmt.Errorf("%s: %d writes acknowledged, %d watched", w.path, len(w.acknowledged), len(w.watched))
		}
		return nil
	})
}

// check requires that the watch saw each change once, and that its changes add up to the list.
func (w *workload) check() {
	listed := w.list()
	w.await("the watch to match the list", func(w *workload) bool {
		replayed := map[string]object{}
		for _, event := range w.watched {
			replayed[event.Object.Metadata.Name] = event.Object
		}
		return maps.Equal(replayed, listed)
	})

	w.mu.Lock()
	defer w.mu.Unlock()
	for _, written := range w.acknowledged {
		if !slices.Contains(w.watched, written) {
			w.t.Errorf("%s: acknowledged and lost: %+v", w.path, written)
		}
	}
	previous, seen := 0, map[string]bool{}
	for _, event := range w.watched {
		version, err := strconv.Atoi(event.Object.Metadata.ResourceVersion)
		id := event.Type + " " + event.Object.Metadata.Name
		if err != nil || version <= previous || seen[id] {
			w.t.Errorf("%s: the watch gave %+v after version %d", w.path, event, previous)
		}
		previous, seen[id] = version, true
	}
}

func (w *workload) list() map[string]object {
	objects := map[string]object{}
	for next := ""; ; {
		var page struct {
			Metadata metadata
			Items    []object
		}
		path := fmt.Sprintf("%s?limit=%d&continue=%s", w.path, pageSize, url.QueryEscape(next))
		harness.Check(w.t, w.api.do(harness.Context(w.t), http.MethodGet, path, "", &page))
		if len(page.Items) > pageSize {
			w.t.Errorf("%s: a page of %d", w.path, len(page.Items))
		}
		for _, item := range page.Items {
			if _, repeated := objects[item.Metadata.Name]; repeated {
				w.t.Errorf("%s: listed twice: %+v", w.path, item)
			}
			objects[item.Metadata.Name] = item
		}
		if next = page.Metadata.Continue; next == "" {
			return objects
		}
	}
}
