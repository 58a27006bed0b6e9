package rolling

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quoinkv/quoin/e2e/harness"
)

func TestClientOverBackAndOverAgain(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string) {
		c := start(t, version, harness.Options{TLS: true, Flags: corruptionChecks(version)})
		c.enableAuth()
		load := c.startLoad(1, asApp)
		load.AddLocks(10 * time.Second)
		load.AwaitWrites()
		c.RunQuoin([]string{"migrate", "check", "--data-dir=" + c.Members[0].DataDir}).OK(t)

		for _, swap := range []func(*harness.Member){c.over, c.back, c.over} {
			for i, m := range c.Members {
				swap(m)
				// Each kind leads in turn, and the member that is swapped next is now a leader and now a follower.
				for _, leader := range []*harness.Member{m, c.Members[(i+1+i%2)%3]} {
					c.lead(leader)
					load.AwaitWrites()
				}
				c.settle()
				c.checkHashes()
			}
		}
		c.finalize()
		load.AwaitWrites()
		m := c.Members[0]
		m.Stop()
		wantFailure(t, m.Back().Run(t), "quoin upgrade finalize", "etcdctl snapshot save")
		m.Start() // with the flag that is left over
		load.Finish()
		c.checkOrdinary()
	})
}

func TestClientEitherKindCatchesUpBySnapshot(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string) {
		c := start(t, version, harness.Options{TLS: true})
		c.enableAuth()
		quoin, etcd, other := c.Members[0], c.Members[1], c.Members[2]
		ctx, client := harness.Context(t), other.Client()
		c.over(quoin)
		lease, err := client.Grant(ctx, 600)
		harness.Check(t, err)
		c.put(other, "leased", "v", clientv3.WithLease(lease.ID))
		gone := c.AddMember(true)
		c.RemoveMember(gone)

		for _, turn := range []struct {
			leader, away *harness.Member
			logged       string
		}{{etcd, quoin, "caught up by snapshot"}, {quoin, etcd, "snapshot"}} {
			c.lead(turn.leader)
			turn.away.Kill()
			user := "missed-by-" + turn.away.Name
			_, err := client.UserAdd(ctx, user, "pw")
			harness.Check(t, err)
			_, err = client.UserGrantRole(ctx, user, "all")
			harness.Check(t, err)
			c.fill(turn.leader, 5300) // etcd keeps 5,000 entries
			deleted, err := client.Delete(ctx, "filler/1", clientv3.WithPrefix())
			harness.Check(t, err)
			_, err = client.Compact(ctx, deleted.Header.Revision, clientv3.WithCompactPhysical())
			harness.Check(t, err)
			c.put(other, "after", "the compaction")
			turn.away.Start()
			turn.away.WaitLog(turn.logged)
			c.checkHashes()

			// What it got must do for a leader, and for a start.
			turn.away.Restart()
			c.lead(turn.away)
			left, err := turn.away.Client(harness.As(user, "pw")).TimeToLive(ctx, lease.ID, clientv3.WithAttachedKeys())
			if err != nil || left.GrantedTTL != 600 || len(left.Keys) != 1 {
				t.Fatalf("the lease on %s: %+v, %v", turn.away.Name, left, err)
			}
			c.settle()
		}
		quoin.WaitLog("sending a snapshot")
		// No compaction follows the last, so the members got its deletions in different ways.
		c.over(etcd)
		c.over(other)
		c.finalize()
		c.checkOrdinary()
	})
}

func TestClientMembersComeAndGoWhileMixed(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string) {
		c := start(t, version, harness.Options{})
		ctx, first := harness.Context(t), c.Members[0]
		c.fill(first, 50)

		// The trial: a Quoin learner among etcd's voters, which is sent the log from its first entry.
		trial := c.AddMember(true)
		trial.Start()
		c.AwaitMigrateStatus(trial)
		c.lead(first)
		c.promote(trial, c.Members[1])
		c.checkHashes()

		for _, turn := range []struct {
			leader, through *harness.Member
			etcd            bool
		}{{trial, first, true}, {first, trial, true}, {trial, trial, false}} {
			c.lead(turn.leader)
			m := c.NewMember()
			m.SetFlag("initial-cluster", c.InitialCluster())
			m.SetFlag("initial-cluster-state", "existing")
			if turn.etcd {
				m.UseEtcd(c.etcd)
			}
			client := turn.through.Client()
			var id uint64
			harness.Eventually(t, "the addition", func(ctx context.Context) error {
				reply, err := client.MemberAddAsLearner(ctx, []string{m.PeerURL})
				if err == nil {
					id = reply.Member.ID
				}
				return err
			})
			if _, err := client.MemberPromote(ctx, id); !errors.Is(err, rpctypes.ErrMemberLearnerNotReady) {
				t.Errorf("promoting a learner that has not started, through %s under %s: %v", turn.through.Name, turn.leader.Name, err)
			}
			harness.Eventually(t, "every member to list it", func(ctx context.Context) error {
				for _, other := range c.Except(m) {
					if list, err := other.Stubs().Cluster.MemberList(ctx, &pb.MemberListRequest{}); err != nil || len(list.Members) != len(c.Members) {
						return fmt.Errorf("%s has %v, %w", other.Name, list, err)
					}
				}
				return nil
			})
			m.Launch()
			c.promote(m, turn.through)
			m.WaitReady()
			c.put(m, "through", m.Name)
			_, err := client.MemberUpdate(ctx, id, []string{m.PeerURL})
			harness.Check(t, err)
			c.settle()
			c.checkHashes()

			harness.Eventually(t, "the removal", func(ctx context.Context) error {
				_, err := client.MemberRemove(ctx, id)
				return err
			})
			m.Wait() // it hears of it, and stops
			c.Members = c.Except(m)
		}

		c.lead(first)
		c.back(trial)
		c.over(trial)
		c.RemoveMember(trial)
		if trial.Wait(); !strings.Contains(trial.Log(), "permanently removed") {
			t.Error("the Quoin member did not say that it was removed")
		}
		c.put(first, "last", "v")
		c.settle()
	})
}

func (c *mixed) promote(m, through *harness.Member) {
	c.t.Helper()
	client := through.Client()
	harness.Eventually(c.t, "the promotion of "+m.Name, func(ctx context.Context) error {
		list, err := client.MemberList(ctx)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(list.Members, func(listed *pb.Member) bool { return listed.PeerURLs[0] == m.PeerURL })
		if i >= 0 && !list.Members[i].IsLearner {
			return nil
		}
		if i >= 0 {
			_, err = client.MemberPromote(ctx, list.Members[i].ID)
		}
		return cmp.Or(err, errors.New("it has been asked for"))
	})
}

func TestClientPrepareLeavesOnlyTheLogToTakeOver(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string) {
		c := start(t, version, harness.Options{})
		prepare := func(dir, endpoint *harness.Member) harness.Result {
			return c.RunQuoin([]string{"migrate", "prepare", "--data-dir=" + dir.DataDir}, endpoint)
		}
		used, stale := c.Members[0], c.Members[1]
		c.fill(used, 600)
		wantFailure(t, prepare(used, stale), "give the endpoint of the member on this machine")
		for _, m := range []*harness.Member{used, used, stale} {
			prepare(m, m).OK(t)
		}
		c.fill(used, 300)
		c.over(used)
		used.WaitLog(`"prepared":true`)
		wantFailure(t, prepare(used, used), "is Quoin's already")

		c.RemoveMember(c.AddMember(true))
		c.over(stale)
		stale.WaitLog("the members have changed since")
		c.settle()
		c.checkHashes()
		for _, m := range c.Members {
			if _, err := os.Stat(filepath.Join(m.DataDir, "quoin.prepared")); err == nil {
				t.Errorf("%s keeps what was prepared", m.Name)
			}
		}
	})
}
