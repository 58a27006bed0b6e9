// Package workload keeps a new cluster busy while a test breaks it, and then checks all that its clients were told: the
// calls are linearizable, no acknowledged write is lost or applied twice, and no watch has a gap or a repeat.
package workload

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quoinkv/quoin/e2e/harness"
)

// Workload is clients that put, swap, delete, list and watch a few keys. Nothing may compact the cluster's history.
type Workload struct {
	t        *testing.T
	cluster  *harness.Cluster
	options  []harness.ClientOption
	load     *load
	watchers []*watcher
	locks    *locks
}

// Start runs a Workload until Finish. The seed fixes its calls, but not their timing.
func Start(t *testing.T, c *harness.Cluster, seed uint64, options ...harness.ClientOption) *Workload {
	t.Helper()
	watchers := startWatchers(t, c, options)
	return &Workload{t: t, cluster: c, options: options, watchers: watchers, load: startLoad(t, c, seed, options)}
}

// Elapsed returns how long it has run.
func (w *Workload) Elapsed() time.Duration { return w.load.now().Round(time.Millisecond) }

// AwaitWrites waits for the cluster to serve again.
func (w *Workload) AwaitWrites() {
	w.t.Helper()
	w.load.awaitWrites(w.t)
}

// Finish stops the clients, and checks what they saw. Every member must be running.
func (w *Workload) Finish() {
	t, c := w.t, w.cluster
	t.Helper()
	w.AwaitWrites()
	if w.locks != nil {
		w.locks.finish(t)
	}
	calls := w.load.stop()
	if running := c.Running(); len(running) != len(c.Members) {
		t.Fatalf("only %d members are still running", len(running))
	}
	history := finalHistory(t, c)
	t.Logf("%d calls, %d revisions", len(calls), len(history))
	harness.Check(t, checkLinearizable(withoutLocks(calls, history)))
	for _, watch := range w.watchers {
		harness.Eventually(t, watch.name+" to reach the end", func(context.Context) error { return watch.reached(history.last()) })
		if err := checkWatch(watch.start, watch.replies(), history); err != nil {
			t.Errorf("%s: %v", watch.name, err)
		}
	}
}

// withoutLocks numbers the revisions anew, as if no lock had been taken.
func withoutLocks(calls []call, h history) ([]call, history) {
	var kept history
	renumbered := map[int64]int64{firstWrite - 1: firstWrite - 1}
	for i, events := range h {
		if len(events) == 0 || !strings.HasPrefix(events[0].key, lockName) {
			events = slices.Clone(events)
			for j := range events {
				events[j].revision = kept.last() + 1
			}
			kept = append(kept, events)
		}
		renumbered[int64(i)+firstWrite] = kept.last()
	}
	calls = slices.Clone(calls)
	for i := range calls {
		calls[i].revision = renumbered[calls[i].revision]
	}
	return calls, kept
}
