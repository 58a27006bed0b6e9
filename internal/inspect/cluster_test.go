package inspect_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quoinkv/quoin"
	"github.com/quoinkv/quoin/internal/inspect/inspectpb"
	"github.com/quoinkv/quoin/quointest"
)

func inspector(m *quointest.Member) inspectpb.InspectClient {
	return inspectpb.NewInspectClient(m.Client().ActiveConnection())
}

func awaitStatus(t *testing.T, m *quointest.Member, what string, holds func(*inspectpb.Cluster) bool) *inspectpb.Cluster {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		c, err := inspector(m).Status(t.Context(), &inspectpb.StatusRequest{})
		if err == nil && holds(c) {
			return c
		} else if time.Now().After(deadline) {
			t.Fatalf("never saw %s: %v, %v", what, c, err)
		}
	}
}

func finds(c *inspectpb.Cluster, code string) bool {
	return slices.ContainsFunc(c.Findings, func(f *inspectpb.Finding) bool { return f.Code == code })
}

func TestBusyClusterFromAnyMember(t *testing.T) {
	backups := t.TempDir()
	cluster := quointest.NewCluster(t, 3, func(c *quoin.Config) { c.BackupURL = backups })
	members := cluster.Members()
	for _, key := range []string{"/cold/a", "/cold/b"} { // larger than all the history of the load
		if _, err := cluster.Client().Put(t.Context(), key, string(make([]byte, 1<<20))); err != nil {
			t.Fatal(err)
		}
	}
	load, stop := context.WithCancel(t.Context())
	var writing sync.WaitGroup
	defer func() { stop(); writing.Wait() }()
	for i := range 2 {
		client := members[1+i].Client()
		writing.Go(func() {
			for load.Err() == nil {
				_, _ = client.Put(load, fmt.Sprint("/hot/", i), "v") // the checks below need only some to succeed
			}
		})
	}

	var index uint64
	for i := range 12 {
		c := awaitStatus(t, members[i%3], "progress", func(c *inspectpb.Cluster) bool { return c.ComparedIndex > index })
		if index = c.ComparedIndex; !c.Agree || len(c.Members) != 3 {
			t.Fatalf("a busy cluster looks inconsistent: %v", c)
		}
	}
	c := awaitStatus(t, members[0], "health and a backup", func(c *inspectpb.Cluster) bool {
		return c.Healthy && c.LastBackup != 0 && c.Members[1].Facts.Requests.GetWrites() > 0
	})
	if c.FailuresTolerated != 1 || finds(c, "no-backup") || c.Members[0].Facts.Recent.GetLeaderChanges() == 0 {
		t.Errorf("got %v", c)
	}

	// The member that is asked has served none of the writes.
	var top *inspectpb.TopResponse
	for milliseconds := uint32(100); top.GetTotal().GetWrites() == 0; milliseconds *= 2 {
		var err error
		top, err = inspector(members[0]).Top(t.Context(), &inspectpb.TopRequest{Depth: 1, Limit: 1, IntervalMs: milliseconds})
		if err != nil || milliseconds > 30000 {
			t.Fatalf("no traffic: %v, %v", top, err)
		}
	}
	if len(top.Prefixes) != 2 || len(top.Clients) != 1 {
		t.Fatalf("got %v", top)
	}
	busiest, largest := top.Prefixes[0], top.Prefixes[1]
	if string(busiest.Name) != "/hot/" || busiest.Writes != top.Total.Writes || string(top.Clients[0].Name) != "127.0.0.1" ||
		string(largest.Name) != "/cold/" || largest.Keys != 2 || largest.SizeBytes < 2000 {
		t.Errorf("got %v", top)
	}
	if stop(); testing.Short() {
		return // the rest waits for elections
	}

	cluster.Stop(members[2])
	c = awaitStatus(t, members[0], "a leader of two", func(c *inspectpb.Cluster) bool { return c.Leader != "" && c.Members[1].Facts != nil })
	if c.Healthy || !c.Agree || c.FailuresTolerated != 0 || c.Members[2].Error == "" || !finds(c, "member-down") {
		t.Errorf("with one stopped: %v", c)
	}
	cluster.Stop(members[1])
	awaitStatus(t, members[0], "no leader", func(c *inspectpb.Cluster) bool { return finds(c, "no-leader") })
	cluster.Start(members[1], members[2])
	awaitStatus(t, members[2], "recovery", (*inspectpb.Cluster).GetHealthy)
}

func TestTopCountsWatchEventsUnderTheirKeys(t *testing.T) {
	member := quointest.NewCluster(t, 1).Members()[0]
	client := member.Client()
	const size = 1000
	put, err := client.Put(t.Context(), "/app/a/1", string(make([]byte, size)))
	if err != nil {
		t.Fatal(err)
	}
	// Replaying the past makes events with no call beside them.
	load, stop := context.WithCancel(t.Context())
	var watching sync.WaitGroup
	defer func() { stop(); watching.Wait() }()
	watching.Go(func() {
		for load.Err() == nil {
			once, cancel := context.WithCancel(load)
			<-client.Watch(once, "/", clientv3.WithPrefix(), clientv3.WithRev(put.Header.Revision))
			cancel()
		}
	})

	var top *inspectpb.TopResponse
	for milliseconds := uint32(50); top.GetTotal().GetEvents() == 0; milliseconds *= 2 {
		top, err = inspector(member).Top(t.Context(), &inspectpb.TopRequest{Depth: 2, IntervalMs: milliseconds})
		if err != nil || milliseconds > 30000 {
			t.Fatalf("no events: %v, %v", top, err)
		}
	}
	if len(top.Prefixes) != 1 || len(top.Clients) != 1 {
		t.Fatalf("got %v", top)
	}
	prefix, watcher, events := top.Prefixes[0], top.Clients[0], top.Total.Events
	if string(prefix.Name) != "/app/a/" || prefix.Events != events || prefix.TrafficBytes/events/100 != size/100 ||
		string(watcher.Name) != "127.0.0.1" || watcher.Events != events || top.Total.Reads+top.Total.Writes != 0 {
		t.Errorf("got %v", top)
	}
}
