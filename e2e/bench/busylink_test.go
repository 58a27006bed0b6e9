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
	"go.etcd.io/etcd/client/v3/concurrency"

	"github.com/quoinkv/quoin/e2e/harness"
)

// TestBusyLink measures small calls while large puts fill the links between the members.
func TestBusyLink(t *testing.T) {
	programs, lasts := []harness.Program{harness.Etcd, harness.Quoin}, 15*time.Second/time.Duration(max(*shrink, 1))
	if *servers != "" {
		programs = []harness.Program{harness.Program(*servers)}
	}
	if *rounds == 0 {
		programs, lasts = []harness.Program{harness.Quoin}, time.Second/2
	}
	var results report
	for _, s := range []struct {
		name    string
		writers int // how many members take puts, the leader first
	}{{"puts-at-leader", 1}, {"puts-at-all", 3}} {
		for round := range max(*rounds, 1) {
			for _, server := range programs {
				t.Run(fmt.Sprintf("%s/%s/%d", s.name, server, round+1), func(t *testing.T) {
					tr := &trial{Cluster: harness.StartOnSlowLinks(t, server), t: t, server: server}
					tr.besideLargePuts(s.writers, lasts)
					results.add(s.name, server, tr.figures)
				})
			}
			slices.Reverse(programs)
		}
	}
	results.print(os.Stdout)
}

// smallCall is one kind of call, and the milliseconds that each took. One that fails counts with the time until then.
type smallCall struct {
	name    string
	through []*harness.Member
	call    func(context.Context, *clientv3.Client) error

	mu     sync.Mutex
	millis []float64
	failed int
}

func (s *smallCall) repeat(ctx context.Context, client *clientv3.Client, until time.Time) {
	for tick := time.Tick(quietInterval); time.Now().Before(until); <-tick {
		began := time.Now()
		err := s.call(ctx, client)
		s.mu.Lock()
		if s.millis = append(s.millis, time.Since(began).Seconds()*1000); err != nil {
			s.failed++
		}
		s.mu.Unlock()
	}
}

func (tr *trial) besideLargePuts(writers int, lasts time.Duration) {
	ctx, leader := harness.Context(tr.t), tr.Leader()
	members := append([]*harness.Member{leader}, tr.Except(leader)...)
	var sessions []*concurrency.Session
	for _, m := range members {
		session, err := concurrency.NewSession(m.Client(), concurrency.WithTTL(5))
		harness.Check(tr.t, err)
		sessions = append(sessions, session)
	}
	lease, err := leader.Client().Grant(ctx, 60)
	harness.Check(tr.t, err)
	read := func(ctx context.Context, c *clientv3.Client) error {
		_, err := c.Get(ctx, quietKey)
		return err
	}
	calls := []*smallCall{
		{name: "leader read", through: members[:1], call: read},
		{name: "follower read", through: members[1:], call: read},
		{name: "keep-alive", through: members, call: func(ctx context.Context, c *clientv3.Client) error {
			_, err := c.KeepAliveOnce(ctx, lease.ID)
			return err
		}},
		{name: "small put", through: members, call: func(ctx context.Context, c *clientv3.Client) error {
			_, err := c.Put(ctx, quietKey, "value")
			return err
		}},
	}

	puts, until := harness.StartLargePuts(tr.t, members[:writers]...), time.Now().Add(lasts)
	var running sync.WaitGroup
	for _, s := range calls {
		for _, m := range s.through {
			client := m.Client()
			running.Go(func() { s.repeat(ctx, client, until) })
		}
	}
	time.Sleep(time.Until(until))
	done := puts.Done.Load()
	puts.Stop()
	running.Wait()

	failed, lost := int(puts.Failed.Load()), 0
	for _, s := range calls {
		tr.note(measure{name: s.name + " p50", unit: "ms"}, median(s.millis))
		if len(s.millis) > 0 {
			tr.note(measure{name: s.name + " p99", unit: "ms"}, percentile(s.millis, 0.99))
		}
		failed += s.failed
	}
	for _, session := range sessions {
		select {
		case <-session.Done():
			lost++
		default:
		}
	}
	tr.note(measure{"large puts", "/s", true}, float64(done)/lasts.Seconds())
	tr.note(measure{name: "failed", unit: "calls"}, float64(failed))
	tr.note(measure{name: "lost", unit: "sessions"}, float64(lost))
}
