package bench

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quoinkv/quoin/e2e/harness"
	"github.com/quoinkv/quoin/internal/cli/bench"
)

// TestRollingMove measures how long clients wait while each member in turn is restarted as etcd, or swapped for Quoin.
func TestRollingMove(t *testing.T) {
	harness.SkipOnEtcd(t)
	programs, txns := []harness.Program{harness.Etcd, harness.Quoin}, max(*keys/bench.TxnKeys, 1)
	if *rounds == 0 {
		programs = []harness.Program{harness.Quoin}
	}
	var results report
	for round := range max(*rounds, 1) {
		for _, server := range programs {
			t.Run(fmt.Sprintf("%s/%d", server, round+1), func(t *testing.T) {
				tr := startTrial(t, harness.Etcd, 3)
				tr.run("load", bench.Sizes{Ops: txns, Keys: txns * bench.TxnKeys})
				tr.roll(server == harness.Quoin)
				results.add("rolling", server, tr.figures)
			})
		}
		slices.Reverse(programs)
	}
	results.print(os.Stdout)
}

// waits is how long one kind of client has gone without an answer, at the longest.
type waits struct {
	name string
	call func(context.Context, *clientv3.Client) error

	mu       sync.Mutex
	longest  time.Duration
	answered int
	failed   int
}

// repeat tries a call that has failed again, and counts the time until one succeeds.
func (w *waits) repeat(ctx context.Context, client *clientv3.Client) {
	for tick := time.Tick(5 * time.Millisecond); ctx.Err() == nil; <-tick {
		began, failed := time.Now(), 0
		for w.call(ctx, client) != nil && ctx.Err() == nil {
			failed++
		}
		w.mu.Lock()
		w.longest, w.answered, w.failed = max(w.longest, time.Since(began)), w.answered+1, w.failed+failed
		w.mu.Unlock()
	}
}

func (w *waits) count() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.answered
}

// roll takes the leader last, as the manuals of both say. Each client knows every member.
func (tr *trial) roll(toQuoin bool) {
	const clientsPerKind, callsPerStep = 4, 400
	kinds := []*waits{
		{name: "put", call: func(ctx context.Context, c *clientv3.Client) error {
			_, err := c.Put(ctx, quietKey, "value")
			return err
		}},
		{name: "read", call: func(ctx context.Context, c *clientv3.Client) error {
			_, err := c.Get(ctx, quietKey)
			return err
		}},
	}
	ctx, stop := context.WithCancel(tr.t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	for _, w := range kinds {
		for range clientsPerKind {
			client := tr.Client()
			running.Go(func() { w.repeat(ctx, client) })
		}
	}
	serve := func() {
		for _, w := range kinds {
			goal := w.count() + callsPerStep
			harness.Eventually(tr.t, "calls to be answered", func(context.Context) error {
				if left := goal - w.count(); left > 0 {
					return fmt.Errorf("%d more", left)
				}
				return nil
			})
		}
	}
	serve()
	leader := tr.Leader()
	for _, m := range append(tr.Except(leader), leader) {
		if m.Stop(); toQuoin {
			m.UseQuoin()
		}
		m.Start()
		tr.AwaitMigrateStatus(m)
		serve()
	}
	if toQuoin {
		tr.RunQuoin([]string{"upgrade", "finalize"}).OK(tr.t)
		serve()
	}
	stop()
	running.Wait()
	failed := 0
	for _, w := range kinds {
		tr.note(measure{name: "longest " + w.name, unit: "ms"}, w.longest.Seconds()*1000)
		failed += w.failed
	}
	tr.note(measure{name: "failed", unit: "calls"}, float64(failed))
}
