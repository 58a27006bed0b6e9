package workload

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quoinkv/quoin/e2e/harness"
)

// firstWrite is the revision of a new store's first change.
const firstWrite = 2

// event is what is compared of a watch event.
type event struct {
	revision, version    int64 // the version of a delete is 0
	key, value, previous string
}

// reply is a watch response: events, or with none a progress notification.
type reply struct {
	revision int64
	events   []event
}

// watcher records one clientv3 watch of all keys, across its reconnections.
type watcher struct {
	name  string
	start int64

	mu       sync.Mutex
	received []reply
	latest   int64 // of the last event
	err      error
}

func startWatchers(t *testing.T, c *harness.Cluster, options []harness.ClientOption) (watchers []*watcher) {
	// etcd 3.4.16 answers with its own revision, wherever the watch is, and clientv3 then resumes from there.
	asksProgress := !strings.HasPrefix(c.Members[0].Status().Version, "3.4.")
	watch := func(t *testing.T, where string, client *clientv3.Client, start int64) *watcher {
		if asksProgress {
			keepAskingProgress(t, client)
		}
		return watch(t, where, client, start)
	}
	for i, m := range c.Members {
		// The second watch lies in the future during the first faults.
		watchers = append(watchers, watch(t, m.Name, m.Client(options...), firstWrite), watch(t, m.Name, m.Client(options...), int64(150+50*i)))
	}
	return append(watchers, watch(t, "any member", c.Client(options...), firstWrite))
}

func watch(t *testing.T, where string, client *clientv3.Client, start int64) *watcher {
	w := &watcher{name: fmt.Sprintf("the watch from %d on %s", start, where), start: start}
	ctx := t.Context()
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		for from, again := start, true; again; from, again = w.resumeAfterEtcd(client) {
			for r := range client.Watch(ctx, "", clientv3.WithPrefix(), clientv3.WithRev(from), clientv3.WithPrevKV(), clientv3.WithProgressNotify()) {
				w.record(r)
			}
		}
	})
	return w
}

func keepAskingProgress(t *testing.T, client *clientv3.Client) {
	ctx := t.Context()
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		for ctx.Err() == nil {
			time.Sleep(100 * time.Millisecond)
			_ = client.RequestProgress(ctx) // fails while the member is down
		}
	})
}

// resumeAfterEtcd returns where to go on, if the watch has ended in a way that etcd's own restarts bring about. clientv3
// logs in at each reconnection, and gives up when etcd fails that in an election, or has lost the token. It also gives up
// on how 3.4 ends a stream over TLS.
func (w *watcher) resumeAfterEtcd(client *clientv3.Client) (from int64, again bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, cause := range []error{
		rpctypes.ErrLeaderChanged, rpctypes.ErrTimeout, rpctypes.ErrNoLeader, rpctypes.ErrStopped, rpctypes.ErrInvalidAuthToken,
		errors.New("missing HTTP content-type"),
	} {
		if client.Username != "" && w.err != nil && strings.Contains(w.err.Error(), cause.Error()) {
			w.err = nil
			return max(w.start, w.latest+1), true
		}
	}
	return 0, false
}

func (w *watcher) record(response clientv3.WatchResponse) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := response.Err(); err != nil {
		w.err = err
		return
	}
	r := reply{revision: response.Header.Revision}
	for _, e := range response.Events {
		w.latest = e.Kv.ModRevision
		r.events = append(r.events, event{w.latest, e.Kv.Version, string(e.Kv.Key), string(e.Kv.Value), string(e.PrevKv.GetValue())})
	}
	w.received = append(w.received, r)
}

func (w *watcher) replies() []reply {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.received)
}

func (w *watcher) reached(revision int64) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.latest < revision && w.start <= revision {
		return fmt.Errorf("it is at revision %d of %d, and its error is %w", w.latest, revision, w.err)
	}
	return nil
}

// history is the events of each revision from firstWrite on.
type history [][]event

func (h history) last() int64 { return int64(len(h)) + firstWrite - 1 }

// finalHistory reads back all that the healed cluster has done.
func finalHistory(t *testing.T, c *harness.Cluster) history {
	t.Helper()
	last := c.WaitAgreed()
	w := watch(t, "the healed cluster", c.Client(), firstWrite)
	harness.Eventually(t, w.name, func(context.Context) error { return w.reached(last) })
	h := make(history, last-firstWrite+1)
	for _, r := range w.replies() {
		for _, e := range r.events {
			if e.revision <= last { // a call that was given up may still land
				h[e.revision-firstWrite] = append(h[e.revision-firstWrite], e)
			}
		}
	}
	return h
}
